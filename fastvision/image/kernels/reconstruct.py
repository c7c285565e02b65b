"""From a cut's DCT coefficients to RGB, with the integer arithmetic of libjpeg's defaults, so that every bit agrees.

In between, samples are kept as *strips*: [block of the MCU, row of the block, 8 * MCU number + column of the block].
"""

from typing import Any

import numpy as np
from numba import int16, int32, int64, uint8, uint16, uint32
from numpy.typing import NDArray

from fastvision.image.kernels import simd
from fastvision.image.kernels.allocation import empty, zeros
from fastvision.image.kernels.common import Pixels, clipped
from fastvision.image.kernels.compiling import helper, inlined

GROUP_MCUS = 16  # as in csrc/coefficients.h
BLOCK_STRIDE = 64 * GROUP_MCUS
_PAIR_LANES = 2 * GROUP_MCUS
RGB_LANES = 32
_HALF_LANES = RGB_LANES // 2

# libjpeg-turbo computes parts of the transform in 16 bits. Below this sum of a column's magnitudes they cannot
# overflow; blocks that come from 8-bit samples stay under 2,897 before quantisation.
_MAX_COLUMN_SUM = 2947


@inlined
def _pair(first: int, second: int) -> Any:
    """These two in turn."""
    return simd.reinterpret(simd.filled(int32(first & 0xFFFF | second << 16), GROUP_MCUS), int16)


@inlined
def _dot(pairs: Any, first: int, second: int) -> Any:
    return simd.dot_pairs(pairs, _pair(first, second))


@inlined
def _transform(x04: Any, x15: Any, x26: Any, x37: Any, offset: int) -> Any:
    """The 8-point inverse DCT with libjpeg's 13-bit constants multiplied out, on pairs of inputs, plus `offset`."""
    difference = _dot(x04, 8192, -8192) + offset
    total = difference + _dot(x04, 0, 16384)  # with 8192 twice, LLVM would shift and shuffle instead
    outer, inner = _dot(x26, 10703, 4433), _dot(x26, 4433, -10704)
    even0, even1, even2, even3 = total + outer, difference + inner, difference - inner, total - outer
    odd0 = _dot(x15, 11363, 6437) + _dot(x37, 9633, 2260)
    odd1 = _dot(x15, 9633, -11362) + _dot(x37, -2259, -6436)
    odd2 = _dot(x15, 6437, 2261) + _dot(x37, -11362, 9633)
    odd3 = _dot(x15, 2260, 9633) + _dot(x37, -6436, -11363)
    return (
        even0 + odd0,
        even1 + odd1,
        even2 + odd2,
        even3 + odd3,
        even3 - odd3,
        even2 - odd2,
        even1 - odd1,
        even0 - odd0,
    )


@inlined
def _high_halves(first: Any, second: Any) -> Any:
    """Of each lane of both, as pairs."""
    return simd.reinterpret(simd.reinterpret(simd.reinterpret(first, uint32) >> 16, int32) | second & -(1 << 16), int16)


@inlined
def _dequantised(coefficients: Any, start: int, quantisers: Any, table: int, at: int) -> Any:
    """A pair of coefficients; and the sum of their sizes, which is right or else far too large."""
    values = simd.load(coefficients, start + at * _PAIR_LANES, _PAIR_LANES)
    factors = simd.reinterpret(simd.filled(quantisers[np.uintp(table + at)], GROUP_MCUS), int16)
    sizes = simd.minimum(simd.reinterpret(simd.maximum(values, 0 - values), uint16), 2 * _MAX_COLUMN_SUM)
    return values * factors, simd.dot_pairs(simd.reinterpret(sizes, int16), factors)


@inlined
def _transform_column(coefficients: Any, start: int, quantisers: Any, table: int, column: int) -> Any:
    """Its eight results, and the sum of its sizes."""
    x04, size04 = _dequantised(coefficients, start, quantisers, table, column)
    x15, size15 = _dequantised(coefficients, start, quantisers, table, column + 8)
    x26, size26 = _dequantised(coefficients, start, quantisers, table, column + 16)
    x37, size37 = _dequantised(coefficients, start, quantisers, table, column + 24)
    return _transform(x04, x15, x26, x37, 1 << 10), size04 + size15 + size26 + size37


@inlined
def _transform_columns(coefficients: Any, start: int, quantisers: Any, table: int, work: Any) -> bool:
    out_of_range = False
    for column in range(4):
        left, left_size = _transform_column(coefficients, start, quantisers, table, column)
        right, right_size = _transform_column(coefficients, start, quantisers, table, column + 4)
        out_of_range |= simd.any_above(simd.maximum(left_size, right_size), _MAX_COLUMN_SUM)
        for row in range(8):
            simd.store(work, (4 * row + column) * _PAIR_LANES, _high_halves(left[row] << 5, right[row] << 5))
    return out_of_range


@inlined
def _four_samples(a: Any, b: Any, c: Any, d: Any) -> Any:
    return simd.reinterpret(clipped(_high_halves(a, c) >> 2) | clipped(_high_halves(b, d) >> 2) << 8, int32)


@inlined
def _transform_rows(work: Any, strips: Any, start: int, stride: int) -> None:
    for row in range(8):
        at = 4 * row * _PAIR_LANES
        y = _transform(
            simd.load(work, at, _PAIR_LANES),
            simd.load(work, at + _PAIR_LANES, _PAIR_LANES),
            simd.load(work, at + 2 * _PAIR_LANES, _PAIR_LANES),
            simd.load(work, at + 3 * _PAIR_LANES, _PAIR_LANES),
            (128 << 18) + (1 << 17),
        )
        halves = _four_samples(y[0], y[1], y[2], y[3]), _four_samples(y[4], y[5], y[6], y[7])
        simd.store(strips, start + row * stride, simd.reinterpret(simd.interleave(halves), uint8))


@inlined
def component_of(block: int, blocks: int) -> int:
    """That of one `block` of an MCU's `blocks`."""
    return max(block - blocks + 3, 0) if blocks > 1 else 0


@helper
def inverse_dct(coefficients: NDArray[np.int16], quantisers: Any, first_mcu: int, mcus: int, strips: Any) -> bool:
    """Writes whole groups of MCUs. False if a block is so far out of range that libjpeg-turbo might differ.

    Args:
        coefficients: As csrc/coefficients.h lays them out.
        quantisers: 64 for each component.
        first_mcu: Where in the strips the first goes.
        mcus: How many there are.
        strips: Get the samples.
    """
    blocks = len(strips)
    stride = strips.shape[2]
    work, pairs = empty(BLOCK_STRIDE, int16), empty(3 * 32, int32)
    for at in range(len(pairs)):
        first = at + (at & -32)
        pairs[at] = quantisers[first] | quantisers[first + 32] << 16
    out_of_range = False
    for mcu in range(0, mcus, GROUP_MCUS):
        for block in range(blocks):
            component = component_of(block, blocks)
            start = (mcu // GROUP_MCUS * blocks + block) * BLOCK_STRIDE
            out_of_range |= _transform_columns(coefficients, start, pairs, 32 * component, work)
            _transform_rows(work, strips, 8 * (block * stride + first_mcu + mcu), stride)
    return not out_of_range


@inlined
def _samples(strips: Any, at: int) -> Any:
    return simd.convert(simd.load(strips, at, RGB_LANES), int16)


@inlined
def _high_half(values: Any, factor: int) -> Any:
    """Of the product. In this form it takes one 16-bit multiplication."""
    return simd.convert(simd.convert(values, int32) * np.int16(factor) >> 16, int16)


@inlined
def _store_rgb(out: Pixels, at: int, luma: Any, blue: Any, red: Any) -> None:
    """libjpeg's factors are 91881, -22554, -46802 and 116130, over 65536. Their whole parts are added separately."""
    blue, red = blue - 128, red - 128
    reds = luma + red + (_high_half(red + red, 26345) + 1 >> 1)
    blues = luma + blue + blue + (_high_half(blue + blue, -14942) + 1 >> 1)
    # Both factors are even, so half of each product's low half is exact, and their sum fits.
    low_halves = (simd.reinterpret(red * 18734, uint16) >> 1) + (simd.reinterpret(blue * -22554, uint16) >> 1)
    carry = simd.reinterpret((low_halves >> 14) + 1 >> 1, int16)
    greens = luma - red + _high_half(red, 18734) + _high_half(blue, -22554) + carry
    pairs = simd.interleave((clipped(reds) | clipped(greens) << 8, clipped(blues)))
    simd.store(out, at, simd.first_three_of_four(simd.reinterpret(pairs, uint8)))


@inlined
def _row_start(strips: Any, block: int, blocks_down: int, row: int, columns: int) -> int:
    """Of a component's row; its blocks in an MCU are a square of one or four, starting at `block`."""
    block += (row >> 3 & blocks_down - 1) * blocks_down
    return (8 * block + (row & 7)) * strips.shape[2] + (row >> 2 + blocks_down) * columns * 8


@inlined
def _blend_rows(strips: Any, near: int, far: int, width: int, blended: Any) -> None:
    """Three parts of the nearer row and one of the farther, from element 1 on, with the edges repeated."""
    for x in range(0, width, RGB_LANES):
        simd.store(blended, 1 + x, _samples(strips, near + x) * 3 + _samples(strips, far + x))
    blended[0], blended[width + 1] = blended[1], blended[width]


@inlined
def _upsampled(blended: Any, x: int, even_bias: int, odd_bias: int) -> Any:
    near = simd.load(blended, x + 1, _HALF_LANES) * 3
    even = near + simd.load(blended, x, _HALF_LANES) + even_bias
    odd = near + simd.load(blended, x + 2, _HALF_LANES) + odd_bias
    return simd.interleave((even, odd)) >> 4


@helper
def to_rgb(strips: Any, across: int, down: int, columns: int, width: int, height: int, top: int, out: Pixels) -> None:
    """Fills `out`, whose width is a multiple of RGB_LANES, with the rows from `top` on.

    An MCU has `across` x `down` luma blocks. The strips cover `columns` MCUs a row, and `width` x `height` pixels.
    """
    blocks, plane, chroma_width = len(strips), 8 * strips.shape[2], (width + 1) // 2
    blue_row, red_row = zeros(8 * columns + 2 * RGB_LANES, int16), zeros(8 * columns + 2 * RGB_LANES, int16)
    even_bias, odd_bias = (8, 7) if down == 2 else (4, 8)
    for y in range(top, top + len(out)):
        luma, at = _row_start(strips, 0, down, y, columns), (y - top) * out.strides[0]
        if blocks == 1:
            for x in range(0, width, RGB_LANES):
                grey = simd.load(strips, luma + x, RGB_LANES)
                simd.store(out, at + 3 * x, simd.interleave((grey, grey, grey)))
        elif across == 1:
            for x in range(0, width, RGB_LANES):
                blue, red = _samples(strips, luma + plane + x), _samples(strips, luma + 2 * plane + x)
                _store_rgb(out, at + 3 * x, _samples(strips, luma + x), blue, red)
        else:
            near = far = _row_start(strips, blocks - 2, 1, y >> down - 1, columns)
            if down == 2:
                neighbour = min(max(y // 2 + (1 if y % 2 else -1), 0), (height - 1) // 2)
                far = _row_start(strips, blocks - 2, 1, neighbour, columns)
            _blend_rows(strips, near, far, chroma_width, blue_row)
            _blend_rows(strips, near + plane, far + plane, chroma_width, red_row)
            for x in range(0, chroma_width, _HALF_LANES):
                blocks_left = simd.reinterpret(simd.load(strips, luma + x, _HALF_LANES), int64)
                blocks_right = simd.reinterpret(simd.load(strips, luma + plane + x, _HALF_LANES), int64)
                both = simd.reinterpret(simd.interleave((blocks_left, blocks_right)), uint8)
                blue, red = _upsampled(blue_row, x, even_bias, odd_bias), _upsampled(red_row, x, even_bias, odd_bias)
                _store_rgb(out, at + 6 * x, simd.convert(both, int16), blue, red)
