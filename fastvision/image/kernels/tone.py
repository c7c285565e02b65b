"""Look-up tables: applying them, and making those that depend on the image.

A table is itself an image, 1 x 256 x (1 or the image's channels), so two are merged by looking one up in the other.
"""

import numpy as np
from numba import intp
from numpy.typing import NDArray

from fastvision.image.kernels import simd
from fastvision.image.kernels.allocation import empty, zeros
from fastvision.image.kernels.common import PILLOW, PIXELS, TENSOR, Pixels, at_least, with_slack
from fastvision.image.kernels.compiling import helper, kernel

_LANES = 32


@helper
def _bit_rule(table: Pixels) -> tuple[int, int]:
    """(last kept level, mask) if the table inverts the levels above the first and applies the second; else mask -1."""
    mask, kept = 0, -1
    for level in range(256):
        mask |= table[0, level, 0]
    while kept < 255 and table[0, kept + 1, 0] == (kept + 1) & mask:
        kept += 1
    for level in range(256):
        for channel in range(table.shape[2]):
            if table[0, level, channel] != (level if level <= kept else 255 - level) & mask:
                return kept, -1
    return kept, mask


@kernel(PIXELS, PIXELS)
def look_up(pixels: Pixels, table: Pixels) -> Pixels:
    """`pixels` with each level replaced by its entry in `table`."""
    height, width, channels = pixels.shape
    out = with_slack(height, width, channels, np.uint8)
    row_bytes = width * channels
    kept, mask = _bit_rule(table)
    if mask >= 0 and row_bytes >= _LANES:  # invert, solarize and posterize, ten times as fast
        for y in range(height):
            for step in range(0, row_bytes, _LANES):
                x = min(step, row_bytes - _LANES)
                levels = simd.load(pixels, y * pixels.strides[0] + x, _LANES)
                changed = 255 - levels if kept < 0 else simd.where(kept < levels, 255 - levels, levels)
                simd.store(out, y * row_bytes + x, changed & mask)
        return out
    tables = empty(3 * 256, np.int32)  # each channel's levels, at its place in a pixel's word
    for at in range(3 * 256):
        tables[at] = table[0, at % 256, min(at // 256, table.shape[2] - 1)] << at // 256 * 8
    for y in range(height):
        source, target = pixels[y], out[y].ravel()
        if channels == 1:
            for x in range(width):
                target[x] = tables[source[x, 0]]
        else:
            for x in range(width):
                word = tables[source[x, 0]] | tables[256 + source[x, 1]] | tables[512 + source[x, 2]]
                simd.store(target, 3 * x, simd.reinterpret(simd.filled(np.int32(word), 1), np.uint8))
    return out


@helper
def _histogram(pixels: Pixels) -> NDArray[np.int64]:
    height, width, channels = pixels.shape
    counts = zeros((2, channels, 256), np.int64)  # two, as neighbours are often equal and would wait for each other
    for y in range(height):
        row = pixels[y]
        paired = width - width % 2 if channels == 3 else 0
        for x in range(0, paired, 2):
            pair = row[x, 0], row[x, 1], row[x, 2], row[x + 1, 0], row[x + 1, 1], row[x + 1, 2]
            for at in range(6):
                counts[at // 3, at % 3, pair[at]] += 1
        for x in range(paired, width):
            for channel in range(channels):
                counts[x & 1, channel, row[x, channel]] += 1
    for channel in range(channels):
        for level in range(256):
            counts[0, channel, level] += counts[1, channel, level]
    return counts[0]


@kernel(PIXELS)
def histogram(pixels: Pixels) -> NDArray[np.int64]:
    """How often `pixels` have each level, as channels x 256."""
    return _histogram(pixels)


@kernel(PIXELS)
def equalizing_table(pixels: Pixels) -> Pixels:
    """The table that flattens the histogram of each channel of `pixels`."""
    counts = _histogram(pixels)
    table = empty((1, 256, len(counts)), np.uint8)
    for channel in range(len(counts)):
        top = 255
        while counts[channel, top] == 0:
            top -= 1
        step = (pixels.shape[0] * pixels.shape[1] - counts[channel, top]) // 255
        below = step // 2
        for level in range(256):
            table[0, level, channel] = int(min(below / step, 255)) if step else level
            below += counts[channel, level]
    return table


@helper
def _stretched(level: int, low: int, high: int, maths: int) -> float:
    if maths == PILLOW:
        return level * (255 / (high - low)) - low * (255 / (high - low))
    above, span = np.float32(level - low), np.float32(high - low)
    if maths == TENSOR:
        return float(above * (np.float32(1) / span * np.float32(255)))
    return float(above / (span * np.float32(1 / 255)))


@kernel(PIXELS, intp)
def stretching_table(pixels: Pixels, maths: int) -> Pixels:
    """The table that takes each channel of `pixels` to the range 0 to 255, with the rounding of `maths`."""
    height, width, channels = pixels.shape
    source = at_least(pixels, 1, _LANES)
    row_bytes = source.shape[1] * channels
    lows, highs = empty(row_bytes, np.uint8), zeros(row_bytes, np.uint8)
    lows.fill(255)
    for y in range(height):
        for step in range(0, row_bytes, _LANES):
            x = min(step, row_bytes - _LANES)
            levels = simd.load(source, y * source.strides[0] + x, _LANES)
            simd.store(lows, x, simd.minimum(simd.load(lows, x, _LANES), levels))
            simd.store(highs, x, simd.maximum(simd.load(highs, x, _LANES), levels))
    table = empty((1, 256, channels), np.uint8)
    for channel in range(channels):
        low, high = 255, 0
        for x in range(channel, width * channels, channels):
            low, high = min(low, lows[x]), max(high, highs[x])
        for level in range(256):
            table[0, level, channel] = (
                int(min(max(_stretched(level, low, high, maths), 0), 255)) if high > low else level
            )
    return table
