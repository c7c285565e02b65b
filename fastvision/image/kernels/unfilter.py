"""Undoing PNG's row filters.

A byte is predicted from those to its left, above it and above its left, so neither a row nor a column fits a vector.
A diagonal does: each lane holds one of 16 rows, a pixel behind the row above it.
"""

from typing import Any

import numba
import numpy as np

from fastvision.image.kernels import lanes, simd
from fastvision.image.kernels.allocation import empty, zeros
from fastvision.image.kernels.common import PIXELS, round_up, with_slack
from fastvision.image.kernels.compiling import inlined, kernel

_ROWS, _STEPS = simd.TILE_ROWS, simd.TILE_COLUMNS
_MAX_PIXEL_BYTES = 8
_SUB, _UP, _AVERAGE, _PAETH = 1, 2, 3, 4
_BYTES = numba.types.Array(numba.uint8, 1, "C", readonly=True)


@inlined
def _distance(vector: Any) -> Any:
    return simd.maximum(vector, 0 - vector)


@inlined
def _prediction(filters: Any, left: Any, above: Any, corner: Any) -> Any:
    from_left, from_above = _distance(above - corner), _distance(left - corner)
    from_corner = _distance((above - corner) + (left - corner))
    paeth = simd.where(from_corner < from_above, corner, above)
    paeth = simd.where(simd.minimum(from_corner, from_above) < from_left, paeth, left)
    simple = simd.where(filters < _UP, simd.where(filters < _SUB, 0, left), above)
    return simd.where(filters < _PAETH, simd.where(filters < _AVERAGE, simple, (left + above) >> 1), paeth)


@inlined
def _column(columns: Any, step: int) -> Any:
    return simd.convert(simd.load(columns, step * _ROWS, 16), np.int16)


@kernel(_BYTES, numba.intp, numba.intp, numba.intp)
def unfilter(filtered: Any, height: int, row_bytes: int, pixel_bytes: int) -> Any:
    """The rows, each with slack after it; or no rows if a filter is unknown.

    Args:
        filtered: For each of `height` rows, the number of its filter and then `row_bytes` bytes.
        height: The number of rows.
        row_bytes: The bytes of a row's pixels.
        pixel_bytes: How far to the left the filters look, from 1 to 8.
    """
    steps = round_up(row_bytes + (_ROWS - 1) * pixel_bytes, _STEPS)
    # The slack takes what a row writes before its start and after its end. Row 0 is the zeros above the image.
    stride, source_stride = steps + pixel_bytes, row_bytes + 1
    rows = empty((round_up(height, _ROWS) + 1, stride), np.uint8)
    rows[0] = 0
    # Both begin with zeros, for what lies left of the image.
    diagonals = zeros((_MAX_PIXEL_BYTES + steps) * _ROWS, np.uint8)
    aboves = zeros((_MAX_PIXEL_BYTES + steps) * _ROWS, np.int16)
    band_filters, lags = zeros(_ROWS, np.int16), empty(_ROWS, np.int16)
    for row in range(_ROWS):
        lags[row] = row * pixel_bytes
    band_reach = _ROWS * source_stride + steps
    for top in range(0, height, _ROWS):
        band = filtered[top * source_stride :]
        for row in range(min(_ROWS, height - top)):
            band_filters[row] = band[row * source_stride]
            if band_filters[row] > _PAETH:
                return rows[:0]
        skew = source_stride - pixel_bytes
        if len(band) < band_reach:  # the loads would leave it
            padded = zeros(band_reach, np.uint8)
            for at in range(len(band)):
                padded[at] = band[at]
            for step in range(0, steps, _STEPS):
                simd.tile_to_columns(padded, 1 + step, skew, diagonals, _MAX_PIXEL_BYTES + step)
        else:
            for step in range(0, steps, _STEPS):
                simd.tile_to_columns(band, 1 + step, skew, diagonals, _MAX_PIXEL_BYTES + step)
        filters, lag, previous = simd.load(band_filters, 0, 16), simd.load(lags, 0, 16), rows[top]
        value = filters & 0
        for step in range(steps):
            here = _MAX_PIXEL_BYTES + step
            behind = here - pixel_bytes
            left = value if pixel_bytes == 1 else _column(diagonals, behind)  # sooner than through memory
            above = lanes.shifted_up(left, 1, previous[np.uintp(step)])
            simd.store(aboves, here * _ROWS, above)
            value = _column(diagonals, here) + _prediction(filters, left, above, simd.load(aboves, behind * _ROWS, 16))
            has_begun = lag < min(step + 1, _ROWS * _MAX_PIXEL_BYTES)
            value = value & simd.where(has_begun, (lag & 0) + 255, 0)
            simd.store(diagonals, here * _ROWS, simd.convert(value, np.uint8))
        for step in range(0, steps, _STEPS):
            simd.tile_from_columns(rows, (top + 1) * stride + step, steps, diagonals, _MAX_PIXEL_BYTES + step)
    return rows[1 : height + 1]


@kernel(PIXELS, _BYTES)
def expand_to_rgb(samples: Any, palette: Any) -> Any:
    """RGB pixels of RGBA `samples`; or of single ones, each an index of four bytes in a `palette` of 256 colours."""
    height, width, count = samples.shape
    pixels = with_slack(height, width, 3, np.uint8)
    for y in range(height):
        row, start = samples[y], y * width * 3
        for x in range(width):  # the fourth byte spills into the next pixel
            colour = simd.load(row, 4 * x, 4) if count == 4 else simd.load(palette, 4 * np.intp(row[np.uintp(x), 0]), 4)
            simd.store(pixels, start + 3 * x, colour)
    return pixels
