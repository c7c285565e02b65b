"""Warps. For each output row, one part finds where its pixels lie in the source, and another samples them there.

Positions are 16.16 fixed point, in which the middle of the first pixel is one half.
"""

from typing import Any

import numpy as np
from numba import float32, float64, int32, intp, types, uint8, uint32, uint64
from numpy.typing import NDArray

from fastvision.image.kernels import simd
from fastvision.image.kernels.allocation import empty, zeros
from fastvision.image.kernels.common import PIXELS, Floats, Pixels, clipped, round_up, with_slack
from fastvision.image.kernels.compiling import helper, inlined, kernel

NEAREST, BILINEAR, BICUBIC = FILTERS = (0, 2, 3)  # Pillow's codes
MAX_SIDE = 1 << 14  # keeps positions, and offsets of bytes, within 32 bits

# What happens at the source's edge. Pillow cuts it hard. grid_sample fades to black; torchvision then fades that result
# to the fill, if there is one. These two also round where Pillow truncates.
HARD, FADED, FADED_TWICE = range(3)

_LANES = 8
_FRAME = 2
_ONE = 1 << 16
_HALF = _ONE // 2

Positions = NDArray[np.int32]


@inlined
def _copy_bytes(source: Any, start: int, target: Any, at: int, count: int) -> None:
    for step in range(0, count if count >= 32 else 0, 32):
        x = min(step, count - 32)
        simd.store(target, at + x, simd.load(source, start + x, 32))
    for x in range(count if count < 32 else 0):
        simd.store(target, at + x, simd.load(source, start + x, 1))


@helper
def _framed(pixels: Pixels, fill: int) -> Pixels:
    """A copy whose edges are repeated _FRAME times, so that taps need no checks. The fill lies just after it."""
    height, width, channels = pixels.shape
    framed = with_slack(height + 2 * _FRAME, width + 2 * _FRAME, channels, np.uint8)
    for y in range(len(framed)):
        line = min(max(y - _FRAME, 0), height - 1)
        _copy_bytes(
            pixels, line * pixels.strides[0], framed, y * framed.strides[0] + _FRAME * channels, width * channels
        )
        for x in range(_FRAME):
            for channel in range(channels):
                framed[y, x, channel] = pixels[line, 0, channel]
                framed[y, _FRAME + width + x, channel] = pixels[line, width - 1, channel]
    word = empty(1, np.int32)
    word[0] = fill
    simd.store(framed, framed.size, simd.reinterpret(simd.load(word, 0, 1), uint8))
    return framed


@inlined
def _is_inside(framed: Pixels, x: Any, y: Any) -> Any:
    width, height = (framed.shape[1] - 2 * _FRAME) * _ONE, (len(framed) - 2 * _FRAME) * _ONE
    return (simd.convert(x, uint32) < width) & (simd.convert(y, uint32) < height)


@inlined
def _offsets(framed: Pixels, x: Any, y: Any) -> Any:
    return ((y >> 16) + _FRAME) * framed.strides[0] + ((x >> 16) + _FRAME) * framed.shape[2]


@helper
def _nearest_row(framed: Pixels, xs: Positions, ys: Positions, offsets: Positions, out: Pixels, row: int) -> None:
    for at in range(0, len(xs), _LANES):
        x, y = simd.load(xs, at, _LANES), simd.load(ys, at, _LANES)
        simd.store(offsets, at, simd.where(_is_inside(framed, x, y), _offsets(framed, x, y), framed.size))
    for at in range(0, len(xs), _LANES):
        _write(out, row, at, simd.convert(simd.gather(framed, 0, offsets, at, _LANES), int32))


@helper
def _locate_taps(framed: Pixels, xs: Positions, ys: Positions, offsets: Positions) -> None:
    """Of the pixel above and to the left of each position."""
    right, bottom = (framed.shape[1] - 2 * _FRAME - 1) * _ONE, (len(framed) - 2 * _FRAME - 1) * _ONE
    for at in range(0, len(xs), _LANES):
        x = simd.minimum(simd.maximum(simd.load(xs, at, _LANES) - _HALF, -_ONE), right)
        y = simd.minimum(simd.maximum(simd.load(ys, at, _LANES) - _HALF, -_ONE), bottom)
        simd.store(offsets, at, _offsets(framed, x, y))


@inlined
def _neighbours(framed: Pixels, start: int, offsets: Positions, at: int) -> Any:
    """Two pixels side by side, each with a channel in each of its low bytes."""
    both = simd.gather(framed, start, offsets, at, _LANES)
    return simd.convert(both, int32), simd.convert(simd.convert(both, uint64) >> 8 * framed.shape[2], int32)


@inlined
def _channel(words: Any, shift: int) -> Any:
    return simd.convert(words >> shift & 255, float32)


@inlined
def _fraction(positions: Any) -> Any:
    return simd.convert(positions - _HALF & _ONE - 1, float32) * (1 / _ONE)


@inlined
def _write(out: Pixels, row: int, at: int, words: Any) -> None:
    if out.shape[2] == 1:
        simd.store(out, row * out.strides[0] + at, simd.first_of_four(simd.reinterpret(words, uint8)))
    else:
        simd.store(out, row * out.strides[0] + 3 * at, simd.first_three_of_four(simd.reinterpret(words, uint8)))


@inlined
def _coverage(positions: Any, framed_size: int) -> Any:
    covered = simd.minimum(positions + _HALF, (framed_size - 2 * _FRAME) * _ONE + _HALF - positions)
    return simd.convert(simd.minimum(simd.maximum(covered, 0), _ONE), float32) * (1 / _ONE)


@inlined
def _linear(pair: Any, shift: int, at: Any) -> Any:
    left = _channel(pair[0], shift)
    return left + (_channel(pair[1], shift) - left) * at


@inlined
def _bilinear(upper: Any, lower: Any, shift: int, across: Any, down: Any) -> Any:
    top = _linear(upper, shift, across)
    return top + (_linear(lower, shift, across) - top) * down


@inlined
def _faded(levels: Any, coverage: Any, background: int, edge: int) -> Any:
    levels = levels * coverage if edge == FADED_TWICE else levels
    return (levels - (background & 255)) * coverage + ((background & 255) + 0.5)


@helper
def _bilinear_row(
    framed: Pixels, xs: Positions, ys: Positions, offsets: Positions, fill: int, edge: int, out: Pixels, row: int
) -> None:
    _locate_taps(framed, xs, ys, offsets)
    for at in range(0, len(xs), _LANES):
        x, y = simd.load(xs, at, _LANES), simd.load(ys, at, _LANES)
        upper, lower = _neighbours(framed, 0, offsets, at), _neighbours(framed, framed.strides[0], offsets, at)
        across, down = _fraction(x), _fraction(y)
        red, green = _bilinear(upper, lower, 0, across, down), _bilinear(upper, lower, 8, across, down)
        blue = _bilinear(upper, lower, 16, across, down)
        if edge != HARD:
            coverage = _coverage(x, framed.shape[1]) * _coverage(y, len(framed))
            red, green = _faded(red, coverage, fill, edge), _faded(green, coverage, fill >> 8, edge)
            blue = _faded(blue, coverage, fill >> 16, edge)
        words = simd.convert(red, int32) | simd.convert(green, int32) << 8 | simd.convert(blue, int32) << 16
        _write(out, row, at, simd.where(_is_inside(framed, x, y), words, fill) if edge == HARD else words)


@inlined
def _cubic(a: Any, b: Any, c: Any, d: Any, at: Any) -> Any:
    """Between `b` and `c`."""
    falling, bend = a - b, d - c - (a - b)
    return b + at * (c - a + at * (falling - bend + at * bend))


@helper
def _bicubic_row(
    framed: Pixels, xs: Positions, ys: Positions, offsets: Positions, fill: int, out: Pixels, row: int
) -> None:
    _locate_taps(framed, xs, ys, offsets)
    channels = framed.shape[2]
    lines = empty(3 * 4 * _LANES, np.float32)  # [channel][line][lane]
    for at in range(0, len(xs), _LANES):
        x, y = simd.load(xs, at, _LANES), simd.load(ys, at, _LANES)
        across, down = _fraction(x), _fraction(y)
        for line in range(4):
            a, b = _neighbours(framed, (line - 1) * framed.strides[0] - channels, offsets, at)
            c, d = _neighbours(framed, (line - 1) * framed.strides[0] + channels, offsets, at)
            for shift in range(0, 24, 8):
                taps = _channel(a, shift), _channel(b, shift), _channel(c, shift), _channel(d, shift)
                simd.store(lines, (shift // 2 + line) * _LANES, _cubic(taps[0], taps[1], taps[2], taps[3], across))
        words = x & 0
        for shift in range(0, 24, 8):
            start = shift // 2 * _LANES
            first, second = simd.load(lines, start, _LANES), simd.load(lines, start + _LANES, _LANES)
            third, fourth = simd.load(lines, start + 2 * _LANES, _LANES), simd.load(lines, start + 3 * _LANES, _LANES)
            words = words | simd.convert(clipped(_cubic(first, second, third, fourth, down)), int32) << shift
        _write(out, row, at, simd.where(_is_inside(framed, x, y), words, fill))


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
def _step_row(start: float, across: float, down: float, row: int, middles: Any, positions: Positions) -> None:
    first, step = _rounded(start + across * 0.5 + down * 0.5) + row * _rounded(down), _rounded(across)
    vector = simd.convert(simd.load(middles, 0, _LANES), int32) * step + first
    for at in range(0, len(positions), _LANES):
        simd.store(positions, at, vector)
        vector = vector + step * _LANES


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
    """An affine or perspective warp.

    Args:
        pixels: The source.
        matrix: Takes output positions to the source, as in `Image.transform`.
        is_affine: Whether it was given as six numbers, which changes how Pillow adds up positions.
        width: Of the result.
        height: Likewise.
        filter_code: One of FILTERS.
        fill: A byte for each channel, the first one lowest.
        edge: HARD, FADED or FADED_TWICE.
    """
    source, out = _framed(pixels, fill), with_slack(height, width, pixels.shape[2], np.uint8)
    count = round_up(width, _LANES)
    xs, ys, offsets = empty(count, np.int32), empty(count, np.int32), empty(count, np.int32)
    middles = empty(count, np.float64)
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
            ys.fill(_pixel_at(y))
            y += e
        elif in_fixed_point:
            _step_row(c, a, b, row, middles, xs)
            _step_row(f, d, e, row, middles, ys)
        else:
            _project_row(matrix, middles, row, xs, ys)
        if filter_code == NEAREST:
            _nearest_row(source, xs, ys, offsets, out, row)
        elif filter_code == BILINEAR:
            _bilinear_row(source, xs, ys, offsets, fill, edge, out, row)
        else:
            _bicubic_row(source, xs, ys, offsets, fill, out, row)
    return out


@kernel(PIXELS, types.Array(float32, 3, "A", readonly=True), intp, intp, intp)
def displace(pixels: Pixels, field: Floats, filter_code: int, fill: int, edge: int) -> Pixels:
    """Reads each pixel from somewhere near it.

    Args:
        pixels: The source.
        field: Height x width x 2: how far right and down each pixel is read, with 2 for the whole side.
        filter_code: NEAREST or BILINEAR.
        fill: As for `project`.
        edge: As for `project`.
    """
    height, width, channels = pixels.shape
    source, out = _framed(pixels, fill), with_slack(height, width, channels, np.uint8)
    count = round_up(width, _LANES)
    xs, ys, offsets = empty(count, np.int32), empty(count, np.int32), empty(count, np.int32)
    across, down = zeros(count, np.float64), zeros(count, np.float64)
    for row in range(height):
        for at in range(width):
            across[at] = at + 0.5 + field[row, at, 0] * (width / 2)
            down[at] = row + 0.5 + field[row, at, 1] * (height / 2)
        for at in range(0, width, _LANES):
            simd.store(xs, at, _fixed(simd.load(across, at, _LANES)))
            simd.store(ys, at, _fixed(simd.load(down, at, _LANES)))
        if filter_code == NEAREST:
            _nearest_row(source, xs, ys, offsets, out, row)
        else:
            _bilinear_row(source, xs, ys, offsets, fill, edge, out, row)
    return out
