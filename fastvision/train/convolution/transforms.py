"""The transforms (Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks").

A *tile* is 2x2 outputs and the 4x4 inputs that they read; tiles are numbered through the whole batch. Transformed, each
of the 16 positions of a tile is a matrix product of its own, with its own *plane* in each buffer. A *panel* is COLUMNS
output channels. Images are batch x height x width x channels, with channels that are a multiple of COLUMNS.
"""

from typing import Any

from numba import float32, intp, types

from fastvision.image.kernels import simd
from fastvision.image.kernels.allocation import empty
from fastvision.image.kernels.common import Floats, round_up
from fastvision.image.kernels.compiling import helper, inlined, kernel
from fastvision.train.convolution.blocks import COLUMNS, ROWS, multiply_block

LANES = 16
POSITIONS = 16


@inlined
def plane_size(size: int) -> int:
    """For `size` values. An odd number of cache lines keeps the planes in different cache sets."""
    return (size // LANES | 1) * LANES


@inlined
def _corner(outputs: Floats, tile: int) -> tuple[int, int, int]:
    """The image, row and column of the tile's first output."""
    across, down = (outputs.shape[2] + 1) // 2, (outputs.shape[1] + 1) // 2
    return tile // (across * down), tile // across % down * 2, tile % across * 2


@inlined
def _offset(images: Floats, image: int, y: int, x: int) -> int:
    """Of a pixel; -1 outside."""
    count, height, width, channels = images.shape
    is_inside = (image < count) & (y >= 0) & (y < height) & (x >= 0) & (x < width)
    return ((image * height + y) * width + x) * channels if is_inside else -1


@inlined
def _read(images: Floats, offset: int, channel: int) -> Any:
    return simd.load(images, offset + channel, LANES) if offset >= 0 else simd.filled(float32(0), LANES)


@inlined
def _store_column(planes: Floats, plane: int, at: int, column: int, values: Any) -> None:
    for row in range(4):
        simd.store(planes, (4 * row + column) * plane + at, values[row])


@inlined
def _load_row(planes: Floats, plane: int, at: int, row: int) -> Any:
    at += 4 * row * plane
    return (
        simd.load(planes, at, LANES),
        simd.load(planes, at + plane, LANES),
        simd.load(planes, at + 2 * plane, LANES),
        simd.load(planes, at + 3 * plane, LANES),
    )


# Along one axis: the three transforms, and the transposes of the last two, which gradients take.


@inlined
def _from_inputs(a: Any, b: Any, c: Any, d: Any) -> Any:
    return a - c, b + c, c - b, b - d


@inlined
def _from_weights(a: Any, b: Any, c: Any) -> Any:
    return a, (a + c + b) * 0.5, (a + c - b) * 0.5, c


@inlined
def _to_outputs(values: Any) -> Any:
    a, b, c, d = values
    return a + b + c, b - c - d


@inlined
def _to_weights(values: Any) -> Any:
    a, b, c, d = values
    return a + (b + c) * 0.5, (b - c) * 0.5, d + (b + c) * 0.5


@inlined
def _from_outputs(a: Any, b: Any) -> Any:
    return a, a + b, a - b, 0 - b


@inlined
def _input_row(images: Floats, offsets: Any, row: int, channel: int) -> Any:
    return _from_inputs(
        _read(images, offsets[row, 0], channel),
        _read(images, offsets[row, 1], channel),
        _read(images, offsets[row, 2], channel),
        _read(images, offsets[row, 3], channel),
    )


@helper
def transform_inputs(images: Floats, outputs: Floats, padding: int, first: int, count: int, planes: Floats) -> None:
    """Each plane becomes [LANES channels][tile][channel], for `count` tiles from the `first`."""
    plane, offsets = len(planes) // POSITIONS, empty((4, 4), intp)
    for tile in range(count):
        image, top, left = _corner(outputs, first + tile)
        for y in range(4):
            for x in range(4):
                offsets[y, x] = _offset(images, image, top + y - padding, left + x - padding)
        for channel in range(0, images.shape[3], LANES):
            a, b = _input_row(images, offsets, 0, channel), _input_row(images, offsets, 1, channel)
            c, d = _input_row(images, offsets, 2, channel), _input_row(images, offsets, 3, channel)
            for x in range(4):
                _store_column(planes, plane, channel * count + tile * LANES, x, _from_inputs(a[x], b[x], c[x], d[x]))


@inlined
def _weight_row(taps: Floats, at: int) -> Any:
    return _from_weights(
        simd.load(taps, at, LANES), simd.load(taps, at + LANES, LANES), simd.load(taps, at + 2 * LANES, LANES)
    )


@helper
def transform_weights(weights: Floats, panel: int, planes: Floats) -> None:
    """Each plane becomes [input channel][output channel of the panel]."""
    plane, taps = len(planes) // POSITIONS, empty((LANES, 3, 3, LANES), float32)
    for first_input in range(0, weights.shape[1], LANES):
        for column in range(0, COLUMNS, LANES):
            for lane in range(LANES):
                for channel in range(LANES):
                    for tap in range(9):
                        weight = weights[panel * COLUMNS + column + lane, first_input + channel, tap // 3, tap % 3]
                        taps[channel, tap // 3, tap % 3, lane] = weight
            for channel in range(LANES):
                start, at = channel * 9 * LANES, (first_input + channel) * COLUMNS + column
                a, b = _weight_row(taps, start), _weight_row(taps, start + 3 * LANES)
                c = _weight_row(taps, start + 6 * LANES)
                for x in range(4):
                    _store_column(planes, plane, at, x, _from_weights(a[x], b[x], c[x]))


@helper
def write_outputs(planes: Floats, bias: Floats, panel: int, first: int, count: int, outputs: Floats) -> None:
    """Each plane is [tile][output channel of the panel]."""
    plane = len(planes) // POSITIONS
    for tile in range(count):
        image, top, left = _corner(outputs, first + tile)
        for column in range(0, COLUMNS, LANES):
            at, channel = tile * COLUMNS + column, panel * COLUMNS + column
            a, b = _to_outputs(_load_row(planes, plane, at, 0)), _to_outputs(_load_row(planes, plane, at, 1))
            c, d = _to_outputs(_load_row(planes, plane, at, 2)), _to_outputs(_load_row(planes, plane, at, 3))
            for x in range(2):
                values = _to_outputs((a[x], b[x], c[x], d[x]))
                for y in range(2):
                    offset = _offset(outputs, image, top + y, left + x)
                    if offset >= 0:
                        simd.store(outputs, offset + channel, values[y] + simd.load(bias, channel, LANES))


@helper
def transform_gradients(gradients: Floats, panel: int, first: int, count: int, planes: Floats) -> None:
    """The transpose of `write_outputs`."""
    plane = len(planes) // POSITIONS
    for tile in range(count):
        image, y, x = _corner(gradients, first + tile)
        upper = _offset(gradients, image, y, x), _offset(gradients, image, y, x + 1)
        lower = _offset(gradients, image, y + 1, x), _offset(gradients, image, y + 1, x + 1)
        for column in range(0, COLUMNS, LANES):
            channel = panel * COLUMNS + column
            a = _from_outputs(_read(gradients, upper[0], channel), _read(gradients, upper[1], channel))
            b = _from_outputs(_read(gradients, lower[0], channel), _read(gradients, lower[1], channel))
            for at in range(4):
                _store_column(planes, plane, tile * COLUMNS + column, at, _from_outputs(a[at], b[at]))


@helper
def write_weights(planes: Floats, panel: int, weights: Floats, adds: bool) -> None:
    """The transpose of `transform_weights`, which `adds` to the `weights` or overwrites them."""
    plane, taps = len(planes) // POSITIONS, empty((LANES, 3, 3, LANES), float32)
    for first_input in range(0, weights.shape[1], LANES):
        for column in range(0, COLUMNS, LANES):
            for channel in range(LANES):
                at = (first_input + channel) * COLUMNS + column
                a, b = _to_weights(_load_row(planes, plane, at, 0)), _to_weights(_load_row(planes, plane, at, 1))
                c, d = _to_weights(_load_row(planes, plane, at, 2)), _to_weights(_load_row(planes, plane, at, 3))
                for x in range(3):
                    values = _to_weights((a[x], b[x], c[x], d[x]))
                    for y in range(3):
                        simd.store(taps, (channel * 9 + 3 * y + x) * LANES, values[y])
            for lane in range(LANES):
                for channel in range(LANES):
                    for tap in range(9):
                        place = panel * COLUMNS + column + lane, first_input + channel, tap // 3, tap % 3
                        weight = taps[channel, tap // 3, tap % 3, lane]
                        weights[place] = weights[place] + weight if adds else weight
