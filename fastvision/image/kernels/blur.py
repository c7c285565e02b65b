"""Filters on a pixel's neighbourhood."""

from typing import Any

import numpy as np
from numba import float32, float64, int32, intp, types, uint8, uint32

from fastvision.image.kernels import simd
from fastvision.image.kernels.allocation import empty, zeros
from fastvision.image.kernels.common import PILLOW, PIXELS, TENSOR, Floats, Pixels, at_least, blend, with_slack
from fastvision.image.kernels.compiling import helper, inlined, kernel

BOX_ONE = 1 << 24
_LANES = 32
_WEIGHTS = float32[::1]  # of a symmetric filter, from its middle outwards


@kernel(intp, float64, nogil=False)
def gaussian_weights(size: int, sigma: float) -> Floats:
    """Those of a filter of odd `size` and deviation `sigma`, from its middle outwards.

    The far ones are left out, which together move no 8-bit result by more than a hundredth of a level.
    """
    weights = empty(int(min(size // 2, 4.2 * sigma + 0.5)) + 1, np.float32)
    total = -1.0
    for distance in range(len(weights)):
        weights[distance] = np.exp(-0.5 * (distance / sigma) ** 2)
        total += 2 * weights[distance]
    for distance in range(len(weights)):
        weights[distance] /= total
    return weights


@kernel(float32, nogil=False)
def box_radius(sigma: np.float32) -> np.float32:
    """That of the box that gives `sigma` in three passes (Gwosdek and others, 2011), in single precision as Pillow."""
    one, three = np.float32(1), np.float32(3)
    variance = sigma * sigma / three
    whole = np.float32(np.floor((np.float32(np.sqrt(12.0 * variance + 1)) - 1.0) / 2))
    excess = (whole + whole + one) * (whole * (whole + one) - three * variance)
    return whole + excess / (np.float32(6) * (variance - (whole + one) * (whole + one)))


@kernel(float32, nogil=False)
def box_weights(radius: np.float32) -> Any:
    """Those of a box of `radius`, from its middle outwards. The outermost pixels count for the radius's fraction."""
    full = int(np.float32(BOX_ONE) / (radius + radius + np.float32(1)))
    weights = np.full(int(radius) + 2, full, np.uint32)
    weights[-1] = (BOX_ONE - (2 * int(radius) + 1) * full) // 2
    return weights


@inlined
def _inside(position: int, size: int, reflect: bool) -> int:
    if 0 <= position < size or not reflect or size == 1:
        return min(max(position, 0), size - 1)
    position %= 2 * size - 2
    return min(position, 2 * size - 2 - position)


@inlined
def _floats(source: Any, offset: int) -> Any:
    return simd.convert(simd.load(source, offset, _LANES), float32)


@inlined
def _like(weights: Any, source: Any, offset: int) -> Any:
    return simd.convert(simd.load(source, offset, _LANES), weights.dtype)


def _separable(finish: Any, reflect: bool) -> Any:
    """A filter that sums in its weights' type. Past its edges the image is reflected, or else its edge is repeated."""

    @helper
    def apply(values: Any, across: Any, down: Any) -> Any:
        height, width, channels = values.shape
        source = at_least(values, 1, _LANES)
        row_size, stride = source.shape[1] * channels, source.strides[0] // source.itemsize
        margin = (len(across) - 1) * channels
        row = zeros(row_size + 2 * margin + _LANES, across.dtype)
        starts = empty(2 * len(down), np.intp)
        out = with_slack(height, width, channels, values.dtype)
        for y in range(height):
            for distance in range(len(down)):
                starts[2 * distance] = _inside(y - distance, height, reflect) * stride
                starts[2 * distance + 1] = _inside(y + distance, height, reflect) * stride
            for step in range(0, row_size, _LANES):
                x = min(step, row_size - _LANES)
                total = _like(down, source, y * stride + x) * down[0]
                for distance in range(1, len(down)):
                    above, below = starts[np.uintp(2 * distance)], starts[np.uintp(2 * distance + 1)]
                    pair = _like(down, source, above + x) + _like(down, source, below + x)
                    total = total + pair * down[np.uintp(distance)]
                simd.store(row, margin + x, total)
            for distance in range(1, len(across)):
                for outside in (-distance, width - 1 + distance):
                    target, origin = margin + outside * channels, margin + _inside(outside, width, reflect) * channels
                    for channel in range(channels):
                        row[np.uintp(target + channel)] = row[np.uintp(origin + channel)]
            for x in range(0, width * channels, _LANES):
                total = simd.load(row, margin + x, _LANES) * across[0]
                for distance in range(1, len(across)):
                    left, right = margin + x - distance * channels, margin + x + distance * channels
                    pair = simd.load(row, left, _LANES) + simd.load(row, right, _LANES)
                    total = total + pair * across[np.uintp(distance)]
                simd.store(out, y * width * channels + x, simd.convert(finish(total), out.dtype))
        return out

    return apply


_blur = _separable(inlined(lambda total: total + 0.5), reflect=True)
_blur_floats = _separable(inlined(lambda total: total), reflect=True)
_box_pass = _separable(inlined(lambda total: (total + BOX_ONE // 2) >> 24), reflect=False)


@kernel(PIXELS, _WEIGHTS, _WEIGHTS)
def blur(pixels: Pixels, across: Floats, down: Floats) -> Pixels:
    """Filters `pixels` with the weights `across` and `down`. Past its edges the image is reflected."""
    return _blur(pixels, across, down)


@kernel(types.Array(float32, 3, "C", readonly=True), _WEIGHTS, _WEIGHTS)
def blur_floats(values: Floats, across: Floats, down: Floats) -> Floats:
    """`blur` for `values` of any number of channels, with the weights `across` and `down`, and without rounding."""
    return _blur_floats(values, across, down)


@kernel(PIXELS, uint32[::1], uint32[::1], intp)
def box_blur(pixels: Pixels, across: Any, down: Any, passes: int) -> Pixels:
    """Pillow's box blur, in which each pass along each axis is rounded.

    Args:
        pixels: The image, whose edges are repeated.
        across: From `box_weights`.
        down: Likewise.
        passes: Along each axis.
    """
    unfiltered = np.ones(1, np.uint32)
    for number in range(2 * passes):
        is_across = number < passes
        pixels = _box_pass(pixels, across if is_across else unfiltered, unfiltered if is_across else down)
    return pixels


@kernel(PIXELS, float64, intp)
def sharpen(pixels: Pixels, factor: float, maths: int) -> Pixels:
    """Blends with a 3x3 mean in which the middle counts five times. On the border, that mean is the pixel itself.

    Args:
        pixels: At least 3 x 3.
        factor: 0 gives the mean, and 1 the pixels.
        maths: Whose rounding to follow.
    """
    height, width, channels = pixels.shape
    source = at_least(pixels, 1, _LANES)
    row_bytes, stride = source.shape[1] * channels, source.strides[0]
    size = row_bytes + 2 * _LANES
    middles, columns, smooth = zeros(size, np.float32), zeros(size, np.float32), zeros(size, np.float32)
    out = with_slack(height, width, channels, np.uint8)
    for y in range(height):
        is_inner = 0 < y < height - 1
        for step in range(0, row_bytes, _LANES):
            x = min(step, row_bytes - _LANES)
            middle = _floats(source, y * stride + x)
            simd.store(middles, x, middle)
            if is_inner:
                neighbours = _floats(source, (y - 1) * stride + x) + _floats(source, (y + 1) * stride + x)
                simd.store(columns, channels + x, middle + neighbours)
        for x in range(0, row_bytes if is_inner else 0, _LANES):
            total = _floats(columns, x) + _floats(columns, x + channels) + _floats(columns, x + 2 * channels)
            simd.store(smooth, x, simd.floor((total + _floats(middles, x) * 4) * (1 / 13) + 0.5))
        for channel in range(channels):
            last = (width - 1) * channels + channel
            smooth[channel], smooth[last] = middles[channel], middles[last]
        bases = smooth if is_inner else middles
        for x in range(0, width * channels, _LANES):
            levels = blend(_floats(bases, x), _floats(middles, x), factor, TENSOR if maths == TENSOR else PILLOW)
            simd.store(out, y * width * channels + x, simd.convert(simd.convert(levels, int32), uint8))
    return out
