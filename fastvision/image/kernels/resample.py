"""Antialiased resampling with Pillow's arithmetic: 22-bit weights, and rounding to 8 bits after each pass."""

import math
from typing import Any

import numpy as np
from numba import boolean, int32, intp
from numpy.typing import NDArray
from PIL import Image

from fastvision.image.kernels import simd
from fastvision.image.kernels.allocation import empty, zeros
from fastvision.image.kernels.common import PIXELS, Pixels, at_least, levels, round_up
from fastvision.image.kernels.compiling import helper, inlined, kernel
from fastvision.image.kernels.simd import TILE_COLUMNS, TILE_ROWS

LANCZOS, BILINEAR, BICUBIC, BOX, HAMMING, MKS2013, MKS2021 = range(1, 8)  # Pillow's codes
FILTERS = tuple(code.value for code in Image.Resampling if LANCZOS <= code <= MKS2021)
_SUPPORT = (0.0, 3.0, 1.0, 2.0, 0.5, 1.0, 2.5, 4.5)
PRECISION = 22
_USUAL_TAPS = 5
_STEP = 3 * TILE_ROWS

# One row for each output pixel: the first source pixel that it reads, then the weights from there on.
Taps = NDArray[np.int32]


@inlined
def _sinc(x: float) -> float:
    return math.sin(x * math.pi) / (x * math.pi) if x != 0 else 1.0


@inlined
def _magic_kernel_sharp_2013(x: float) -> float:
    if x < 0.5:
        return 17 / 16 - 7 / 4 * x * x
    if x < 1.5:
        return (1 - x) * (7 / 4 - x)
    return -1 / 8 * (x - 2.5) * (x - 2.5) if x < 2.5 else 0.0


@inlined
def _magic_kernel_sharp_2021(x: float) -> float:
    if x < 0.5:
        return 577 / 576 - 239 / 144 * x * x
    if x < 1.5:
        return 35 / 36 * (x - 1) * (x - 239 / 140)
    if x < 2.5:
        return 1 / 6 * (x - 2) * (65 / 24 - x)
    if x < 3.5:
        return 1 / 36 * (x - 3) * (x - 15 / 4)
    return -1 / 288 * (x - 4.5) * (x - 4.5) if x < 4.5 else 0.0


@inlined
def _response(filter_code: int, offset: float) -> float:
    x = abs(offset)
    if filter_code == BILINEAR:
        return max(1.0 - x, 0.0)
    if filter_code == BICUBIC:
        return (1.5 * x - 2.5) * x * x + 1 if x < 1 else (((x - 5) * x + 8) * x - 4) * -0.5 if x < 2 else 0.0
    if filter_code == BOX:
        return 1.0 if -0.5 < offset <= 0.5 else 0.0
    if filter_code == HAMMING:
        return _sinc(x) * (float(np.float32(0.54)) + float(np.float32(0.46)) * math.cos(x * math.pi)) if x < 1 else 0.0
    if filter_code >= MKS2013:
        return _magic_kernel_sharp_2013(x) if filter_code == MKS2013 else _magic_kernel_sharp_2021(x)
    return _sinc(x) * _sinc(x / 3) if x < 3 else 0.0


@inlined
def _reach(source_size: int, size: int, filter_code: int, position: int) -> tuple[int, int]:
    if source_size == size:
        return position, position + 1
    scale = source_size / size
    centre, support = (position + 0.5) * scale, _SUPPORT[filter_code] * max(scale, 1.0)
    return max(int(centre - support + 0.5), 0), min(int(centre + support + 0.5), source_size)


@kernel(intp, intp, intp, intp, intp, nogil=False)
def source_span(source_size: int, size: int, filter_code: int, start: int, stop: int) -> tuple[int, int]:
    """The source pixels that output pixels `start` to `stop` read, from `source_size` to `size` by `filter_code`."""
    return _reach(source_size, size, filter_code, start)[0], _reach(source_size, size, filter_code, stop - 1)[1]


@kernel(intp, intp, intp, nogil=False)
def torch_weight_bits(source_size: int, size: int, filter_code: int) -> int:
    """The bits that torch keeps after a weight's point, along an axis from `source_size` to `size` by `filter_code`.

    They are as many as let the largest weight fit an int16.
    """
    scale = source_size / size
    shrink, largest = 1.0 / max(scale, 1.0), 0.0
    for position in range(size):
        first, end = _reach(source_size, size, filter_code, position)
        total, peak = 0.0, 0.0
        for tap in range(first, end):
            weight = _response(filter_code, (tap - (position + 0.5) * scale + 0.5) * shrink)
            total, peak = total + weight, max(peak, weight)
        largest = max(largest, peak / total)
    bits = 0
    while bits < PRECISION and int(0.5 + largest * (2 << bits)) < 1 << 15:
        bits += 1
    return bits


@helper
def _taps(source_size: int, size: int, filter_code: int, bits: int, start: int, stop: int) -> Taps:
    """Weights rounded to `bits` bits. Every row gets as many, so that the filter loops are predictable."""
    span_start, span_stop = source_span(source_size, size, filter_code, start, stop)
    count = 0
    for position in range(start, stop):
        first, end = _reach(source_size, size, filter_code, position)
        count = max(count, end - first)
    taps = zeros((stop - start, 1 + count), np.int32)
    weights = empty(count, np.float64)
    scale = source_size / size
    shrink = 1.0 / max(scale, 1.0)
    for position in range(start, stop):
        first, end = _reach(source_size, size, filter_code, position)
        total = 0.0
        for tap in range(end - first):
            weights[tap] = _response(filter_code, (tap + first - (position + 0.5) * scale + 0.5) * shrink)
            total += weights[tap]
        lead = max(first + count - span_stop, 0)
        taps[position - start, 0] = first - lead - span_start
        for tap in range(end - first):
            weight = (weights[tap] / total if total != 0 else weights[tap]) * (1 << bits)
            taps[position - start, 1 + lead + tap] = int(weight + math.copysign(0.5, weight)) << (PRECISION - bits)
    return taps


@inlined
def _with_tap(sums: Any, source: Pixels, offset: int, weight: int) -> Any:
    """Three vectors, as LLVM takes apart one of 48 lanes that lives across a loop."""
    return (
        sums[0] + simd.convert(simd.load(source, offset, TILE_ROWS), int32) * weight,
        sums[1] + simd.convert(simd.load(source, offset + TILE_ROWS, TILE_ROWS), int32) * weight,
        sums[2] + simd.convert(simd.load(source, offset + 2 * TILE_ROWS, TILE_ROWS), int32) * weight,
    )


@inlined
def _filter(source: Pixels, offset: int, stride: int, taps: Taps, row: int, out: Pixels, at: int) -> None:
    """Filters _STEP adjacent bytes."""
    own, half = taps[np.uintp(row)], simd.filled(int32(1 << (PRECISION - 1)), TILE_ROWS)
    offset += own[0] * stride
    sums = half, half, half
    for tap in range(_USUAL_TAPS):  # which LLVM unrolls, sparing them a loop's set-up
        if tap + 1 < len(own):
            sums = _with_tap(sums, source, offset + tap * stride, own[tap + 1])
    for tap in range(_USUAL_TAPS, len(own) - 1):
        sums = _with_tap(sums, source, offset + tap * stride, own[np.uintp(tap + 1)])
    for part in range(3):
        simd.store(out, at + part * TILE_ROWS, levels(sums[part] >> PRECISION))


@helper
def _resample_down(pixels: Pixels, taps: Taps) -> Pixels:
    width, channels = pixels.shape[1:]
    source = at_least(pixels, 1, _STEP)
    result = empty((len(taps), source.shape[1], channels), np.uint8)
    row_bytes = result.strides[0]
    for y in range(len(taps)):
        for step in range(0, row_bytes, _STEP):
            x = min(step, row_bytes - _STEP)  # the last vector overlaps its neighbour
            _filter(source, x, source.strides[0], taps, y, result, y * row_bytes + x)
    return result[:, :width]


@helper
def _resample_across(pixels: Pixels, taps: Taps, mirrored: bool) -> Pixels:
    """Transposes a strip of rows, so that a column is a vector, filters it, and transposes it back."""
    height, _, channels = pixels.shape
    source = at_least(pixels, TILE_ROWS, TILE_COLUMNS)
    rows, source_bytes, stride = source.shape[0], source.shape[1] * channels, source.strides[0]
    result = empty((rows, max(len(taps), round_up(TILE_COLUMNS, channels) // channels), channels), np.uint8)
    row_bytes = result.strides[0]
    # A grey column is a third of _STEP: the rest spills into the next columns, or into the slack.
    pixel_bytes = channels * TILE_ROWS
    columns = empty(source_bytes * TILE_ROWS + _STEP, np.uint8)
    filtered = empty(row_bytes * TILE_ROWS + _STEP, np.uint8)
    for strip in range(0, rows, TILE_ROWS):
        y = min(strip, rows - TILE_ROWS)
        for step in range(0, source_bytes, TILE_COLUMNS):
            x = min(step, source_bytes - TILE_COLUMNS)
            simd.tile_to_columns(source, y * stride + x, stride, columns, x)
        for x in range(len(taps)):
            _filter(columns, 0, pixel_bytes, taps, len(taps) - 1 - x if mirrored else x, filtered, x * pixel_bytes)
        for step in range(0, row_bytes, TILE_COLUMNS):
            x = min(step, row_bytes - TILE_COLUMNS)
            simd.tile_from_columns(result, y * row_bytes + x, row_bytes, filtered, x)
    return result[:height, : len(taps)]


@kernel(PIXELS, intp, intp, intp, intp, intp, intp, intp, intp, intp, boolean, boolean, intp, intp)
def resample(
    pixels: Pixels,
    source_width: int,
    source_height: int,
    width: int,
    height: int,
    filter_code: int,
    left: int,
    top: int,
    right: int,
    bottom: int,
    mirrored: bool,
    down_first: bool,
    bits_across: int,
    bits_down: int,
) -> Pixels:
    """One box of a resized image.

    Args:
        pixels: The part of the source that `source_span` names.
        source_width: Of the whole source.
        source_height: Likewise.
        width: Of the whole result.
        height: Likewise.
        filter_code: Pillow's.
        left: The box's first column.
        top: Its first row.
        right: The column after it.
        bottom: The row after it.
        mirrored: Whether the box is mirrored, which is free. The width must then change.
        down_first: Whether the pass down comes first.
        bits_across: After the point of the weights across.
        bits_down: Likewise, down.
    """
    if down_first:
        pixels = _resample_down(pixels, _taps(source_height, height, filter_code, bits_down, top, bottom))
    if source_width != width:
        pixels = _resample_across(pixels, _taps(source_width, width, filter_code, bits_across, left, right), mirrored)
    if source_height != height and not down_first:
        pixels = _resample_down(pixels, _taps(source_height, height, filter_code, bits_down, top, bottom))
    return pixels
