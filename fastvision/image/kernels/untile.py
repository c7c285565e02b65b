"""Decoding a pack's tiles. docs/pack-format.md specifies them."""

from typing import Any

import numba
import numpy as np

from fastvision.image.kernels import lanes, simd
from fastvision.image.kernels.allocation import empty
from fastvision.image.kernels.compiling import inlined, kernel

SIDE = 32
HEADER_BYTES = 8
ROW_REACH = 2 + 3 * 32  # the most that a row takes, which is also the most that reading one touches
_BYTES = numba.types.Array(numba.uint8, 1, "C", readonly=True)


@inlined
def _differences(data: Any, at: int, bit_count: int) -> Any:
    """How each of a row's 32 values differs from the one above it."""
    folded = simd.load(data, at, 32) & 0
    for bit in range(8):  # all eight and then a mask, as a loop that varies would be mispredicted
        folded = simd.where(lanes.bits_of(simd.load(data, at + 4 * bit, 4)), folded | (1 << bit), folded)
    folded = folded & ((1 << bit_count) - 1)
    sums = simd.where((folded & 1) < 1, folded >> 1, 255 - (folded >> 1))
    sums = sums + lanes.shifted_up(sums, 1, 0)
    sums = sums + lanes.shifted_up(sums, 2, 0)
    sums = sums + lanes.shifted_up(sums, 4, 0)
    sums = sums + lanes.shifted_up(sums, 8, 0)
    return sums + lanes.shifted_up(sums, 16, 0)


@kernel(_BYTES, numba.intp, numba.intp, numba.intp, numba.intp, numba.intp)
def untile(data: Any, tiles_across: int, left: int, top: int, right: int, bottom: int) -> Any:
    """The pixels from the corner of the box's first tile to its last row and tile; or none if a tile leaves `data`.

    Args:
        data: The whole image. The caller has checked that it holds the header and every tile's offset.
        tiles_across: The number of tiles in a row of them.
        left: The box's first column, inside the image as its other sides are.
        top: Its first row.
        right: The column after its last.
        bottom: The row after its last.
    """
    first_column, first_row = left // SIDE, top // SIDE
    columns = (right + SIDE - 1) // SIDE - first_column
    pixels = empty((bottom - first_row * SIDE, columns * SIDE, 3), np.uint8)
    stride = columns * SIDE * 3
    for y in range(0, len(pixels), SIDE):
        for column in range(columns):
            entry = HEADER_BYTES + 4 * ((first_row + y // SIDE) * tiles_across + first_column + column)
            at = np.intp(0)
            for place in range(4):
                at |= np.intp(data[entry + place]) << (8 * place)
            green = red = blue = simd.load(data, 0, 32) & 0
            for row in range(y, min(y + SIDE, len(pixels))):
                if at + ROW_REACH > len(data):
                    return pixels[:0]
                counts: Any = np.intp(data[np.uintp(at)]) | np.intp(data[np.uintp(at + 1)]) << 8
                green_bits, red_bits, blue_bits = min(counts & 15, 8), min(counts >> 4 & 15, 8), min(counts >> 8, 8)
                green = green + _differences(data, at + 2, green_bits)
                red = red + _differences(data, at + 2 + 4 * green_bits, red_bits)
                blue = blue + _differences(data, at + 2 + 4 * (green_bits + red_bits), blue_bits)
                at += 2 + 4 * (green_bits + red_bits + blue_bits)
                simd.store(
                    pixels, row * stride + column * SIDE * 3, simd.interleave((red + green, green, blue + green))
                )
    return pixels
