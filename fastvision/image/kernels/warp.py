"""Warps. For each output row, one part finds where its pixels lie in the source, and another samples them there.

Positions are 16.16 fixed point, in which the middle of the first pixel is one half. A pixel takes four lanes.
"""

from typing import Any

import numpy as np
from numba import float32, float64, int32, intp, types, uint8
from numpy.typing import NDArray

from fastvision.image.kernels import simd
from fastvision.image.kernels.common import PIXELS, Floats, Pixels, clipped, helper, inlined, kernel, with_slack

NEAREST, BILINEAR, BICUBIC = FILTERS = (0, 2, 3)  # Pillow's codes
MAX_SIDE = 1 << 14  # keeps positions, and offsets of bytes, within 32 bits

# What happens at the source's edge. Pillow cuts it hard. grid_sample fades to black; torchvision then fades that result
# to the fill, if there is one. These two also round where Pillow truncates.
HARD, FADED, FADED_TWICE = range(3)

_LANES = 8
_ONE = 1 << 16
_HALF = _ONE // 2

Positions = NDArray[np.int32]


@helper
def _sampleable(pixels: Pixels) -> Pixels:
    """The same pixels, in at least four bytes, at offsets that are positive and fit 32 bits."""
    height, width, channels = pixels.shape
    if width * channels >= 4 and 0 < pixels.strides[0] * height < 1 << 31:
        return pixels
    copy = with_slack(height, width, channels, np.uint8)
    for y in range(height):
        for x in range(width):
            for channel in range(channels):
                copy[y, x, channel] = pixels[y, x, channel]
    return copy


@inlined
def _words(source: Pixels, offsets: Any) -> Any:
    """The last pixel has no fourth byte to read, so its word starts earlier."""
    height, width, channels = source.shape
    starts = simd.minimum(offsets, max((height - 1) * source.strides[0] + width * channels - 4, 0))
    return simd.gather_words(source, starts) >> ((offsets - starts) << 3)


@inlined
def _levels(source: Pixels, offsets: Any) -> Any:
    return simd.convert(simd.reinterpret(_words(source, offsets), uint8), float32)


@inlined
def _offsets(indices: Any, size: int, stride: int) -> Any:
    return simd.minimum(simd.maximum(indices, 0), size - 1) * stride


@inlined
def _fraction(positions: Any) -> Any:
    return simd.each_four_times(simd.convert(positions & (_ONE - 1), float32) * (1 / _ONE))


@inlined
def _as_words(levels: Any) -> Any:
    return simd.reinterpret(simd.convert(simd.convert(levels, int32), uint8), int32)


@inlined
def _filled(source: Pixels, x: Any, y: Any, words: Any, fill: int) -> Any:
    inside = (simd.convert(x, np.uint32) < source.shape[1] * _ONE) & (simd.convert(y, np.uint32) < len(source) * _ONE)
    return simd.where(inside, words, fill)


@inlined
def _write(out: Pixels, pixel: int, words: Any) -> None:
    if out.shape[2] == 1:
        simd.store(out, pixel, simd.first_of_four(simd.reinterpret(words, uint8)))
    else:
        simd.store(out, 3 * pixel, simd.first_three_of_four(simd.reinterpret(words, uint8)))


@helper
def _nearest_row(source: Pixels, xs: Positions, ys: Positions, fill: int, out: Pixels, row: int) -> None:
    height, width, channels = source.shape
    for at in range(0, out.shape[1], _LANES):
        x, y = simd.load(xs, at, _LANES), simd.load(ys, at, _LANES)
        words = _words(source, _offsets(y >> 16, height, source.strides[0]) + _offsets(x >> 16, width, channels))
        _write(out, row * out.shape[1] + at, _filled(source, x, y, words, fill))


@inlined
def _coverage(positions: Any, size: int) -> Any:
    covered = simd.minimum(positions + _HALF, size * _ONE + _HALF - positions)
    return simd.convert(simd.minimum(simd.maximum(covered, 0), _ONE), float32) * (1 / _ONE)


@helper
def _bilinear_row(source: Pixels, xs: Positions, ys: Positions, fill: int, edge: int, out: Pixels, row: int) -> None:
    height, width, channels = source.shape
    for at in range(0, out.shape[1], _LANES):
        x, y = simd.load(xs, at, _LANES), simd.load(ys, at, _LANES)
        column, line = (x - _HALF) >> 16, (y - _HALF) >> 16
        left, right = _offsets(column, width, channels), _offsets(column + 1, width, channels)
        top, bottom = _offsets(line, height, source.strides[0]), _offsets(line + 1, height, source.strides[0])
        across = _fraction(x - _HALF)
        upper, lower = _levels(source, top + left), _levels(source, bottom + left)
        upper = upper + (_levels(source, top + right) - upper) * across
        lower = lower + (_levels(source, bottom + right) - lower) * across
        levels = upper + (lower - upper) * _fraction(y - _HALF)
        if edge == HARD:
            words = _filled(source, x, y, _as_words(levels), fill)
        else:
            coverage = simd.each_four_times(_coverage(x, width) * _coverage(y, height))
            background = simd.convert(simd.reinterpret((x & 0) + fill, uint8), float32)
            levels = levels * coverage if edge == FADED_TWICE else levels
            words = _as_words(background + (levels - background) * coverage + 0.5)
        _write(out, row * out.shape[1] + at, words)


@inlined
def _cubic(a: Any, b: Any, c: Any, d: Any, at: Any) -> Any:
    """Between `b` and `c`."""
    return b + at * (c - a + at * ((a - b) * 2 + c - d + at * (b - a - c + d)))


@inlined
def _cubic_line(source: Pixels, line: Any, columns: Any, at: Any) -> Any:
    start = _offsets(line, len(source), source.strides[0])
    a, b = _levels(source, start + columns[0]), _levels(source, start + columns[1])
    return _cubic(a, b, _levels(source, start + columns[2]), _levels(source, start + columns[3]), at)


@helper
def _bicubic_row(source: Pixels, xs: Positions, ys: Positions, fill: int, out: Pixels, row: int) -> None:
    _, width, channels = source.shape
    for at in range(0, out.shape[1], _LANES):
        x, y = simd.load(xs, at, _LANES), simd.load(ys, at, _LANES)
        column, line, across = (x - _HALF) >> 16, (y - _HALF) >> 16, _fraction(x - _HALF)
        columns = (
            _offsets(column - 1, width, channels),
            _offsets(column, width, channels),
            _offsets(column + 1, width, channels),
            _offsets(column + 2, width, channels),
        )
        a = b = c = d = across
        for step in range(-1, 3):
            a, b, c, d = b, c, d, _cubic_line(source, line + step, columns, across)
        words = _as_words(clipped(_cubic(a, b, c, d, _fraction(y - _HALF))))
        _write(out, row * out.shape[1] + at, _filled(source, x, y, words, fill))


@inlined
def _fixed(positions: Any) -> Any:
    """From doubles. Whatever is far outside, or not a number, ends up just outside."""
    near = simd.minimum(simd.maximum(positions, -2), MAX_SIDE + 2)
    return simd.convert(simd.floor(near * _ONE), int32)


@helper
def _project_row(matrix: Any, middles: Any, row: int, xs: Positions, ys: Positions) -> None:
    a, b, c, d, e, f, g, h = matrix
    y = row + 0.5
    for at in range(0, len(xs), _LANES):
        x = simd.load(middles, at, _LANES)
        across, down = x * a + b * y + c, x * d + e * y + f
        if g != 0 or h != 0:
            depth = x * g + h * y + 1
            across, down = across / depth, down / depth
        simd.store(xs, at, _fixed(across))
        simd.store(ys, at, _fixed(down))


@inlined
def _rounded(position: float) -> int:
    return int(np.floor(position * _ONE + 0.5))


@inlined
def _step_row(start: float, across: float, down: float, row: int, positions: Positions) -> None:
    first, step = _rounded(start + across * 0.5 + down * 0.5) + row * _rounded(down), np.int32(_rounded(across))
    for at in range(len(positions)):
        positions[at] = np.int32(first) + np.int32(at) * step


@inlined
def _pixel_at(position: float) -> int:
    return int(np.floor(min(max(position, -1.0), MAX_SIDE))) * _ONE


@helper
def _stays_near(matrix: Any, width: int, height: int) -> bool:
    a, b, c, d, e, f, _, _ = matrix
    across = max(abs(c), abs(a * width + c), abs(b * height + c), abs(a * width + b * height + c))
    return max(across, abs(f), abs(d * width + f), abs(e * height + f), abs(d * width + e * height + f)) < 32768


@kernel(PIXELS, types.UniTuple(float64, 8), types.boolean, intp, intp, intp, intp, intp)
def project(
    pixels: Pixels, matrix: Any, is_affine: bool, width: int, height: int, filter_code: int, fill: int, edge: int
) -> Pixels:
    """`matrix` takes output positions to the source, as in `Image.transform`. `fill` holds a byte for each channel."""
    source, out = _sampleable(pixels), with_slack(height, width, pixels.shape[2], np.uint8)
    count = (width + _LANES - 1) // _LANES * _LANES
    xs, ys, middles = np.empty(count, np.int32), np.empty(count, np.int32), np.empty(count)
    a, b, c, d, e, f, _, _ = matrix
    # Which of two pixels is nearest may hang on the last bit, so these add up their positions as Pillow does.
    adds_up = is_affine and filter_code == NEAREST and edge == HARD
    only_scales, in_fixed_point = adds_up and b == 0 and d == 0, adds_up and _stays_near(matrix, width, height)
    x, y = c + a * 0.5, f + e * 0.5
    for at in range(count):
        middles[at], xs[at] = at + 0.5, _pixel_at(x) if only_scales else 0
        x += a
    for row in range(height):
        if only_scales:
            ys[:] = _pixel_at(y)
            y += e
        elif in_fixed_point:
            _step_row(c, a, b, row, xs)
            _step_row(f, d, e, row, ys)
        else:
            _project_row(matrix, middles, row, xs, ys)
        if filter_code == NEAREST:
            _nearest_row(source, xs, ys, fill, out, row)
        elif filter_code == BILINEAR:
            _bilinear_row(source, xs, ys, fill, edge, out, row)
        else:
            _bicubic_row(source, xs, ys, fill, out, row)
    return out


@kernel(PIXELS, types.Array(float32, 3, "A", readonly=True), intp, intp, intp)
def displace(pixels: Pixels, field: Floats, filter_code: int, fill: int, edge: int) -> Pixels:
    """`field` is height x width x 2: how far right and down each pixel is read, with 2 for the whole side."""
    height, width, channels = pixels.shape
    source, out = _sampleable(pixels), with_slack(height, width, channels, np.uint8)
    xs, ys = np.empty(width + _LANES, np.int32), np.empty(width + _LANES, np.int32)
    across, down = np.zeros(width + _LANES), np.zeros(width + _LANES)
    for row in range(height):
        for at in range(width):
            across[at] = at + 0.5 + field[row, at, 0] * (width / 2)
            down[at] = row + 0.5 + field[row, at, 1] * (height / 2)
        for at in range(0, width, _LANES):
            simd.store(xs, at, _fixed(simd.load(across, at, _LANES)))
            simd.store(ys, at, _fixed(simd.load(down, at, _LANES)))
        if filter_code == NEAREST:
            _nearest_row(source, xs, ys, fill, out, row)
        else:
            _bilinear_row(source, xs, ys, fill, edge, out, row)
    return out
