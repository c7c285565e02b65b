"""From 8-bit pixels to what a model reads. The float arithmetic is torchvision's, operation for operation."""

from typing import Any

import numpy as np
from numba import boolean, float32, types

from fastvision.image.kernels import simd
from fastvision.image.kernels.allocation import empty
from fastvision.image.kernels.common import PIXELS, Floats, Pixels
from fastvision.image.kernels.compiling import inlined, kernel

_LANES = 16
_RGB_LANES = 3 * _LANES
# For all 256 levels, level * _HIGH + level * _LOW rounds to level / 255, and is faster.
_HIGH = 257 / 65536
_LOW = 1 / 255 - _HIGH
_PER_CHANNEL = types.Array(float32, 1, "C", readonly=True)


@inlined
def _factors(multiplies: bool) -> tuple[np.float32, np.float32]:
    """torchvision's v1 divides by 255. Its v2 multiplies by the reciprocal, which rounds differently."""
    return np.float32(1 / 255 if multiplies else _HIGH), np.float32(0 if multiplies else _LOW)


@inlined
def _scaled(levels: Any, factors: Any, mean: Any, std: Any) -> Any:
    floats = simd.convert(levels, float32)
    return (floats * factors[0] + floats * factors[1] - mean) / std


@inlined
def _write(out: Floats, at: int, values: Any, streaming: bool) -> None:
    """A batch is not read soon, and caching it would evict the decoder and the interpreter after every sample."""
    if streaming:
        simd.stream(out, at, values)
    else:
        simd.store(out, at, values)


@inlined
def _scaled_one(level: int, factors: Any, mean: np.float32, std: np.float32) -> np.float32:
    return (np.float32(level) * factors[0] + np.float32(level) * factors[1] - mean) / std


@kernel(PIXELS, _PER_CHANNEL, _PER_CHANNEL, float32[:, :, ::1], boolean, boolean)
def to_float_planes(pixels: Pixels, mean: Floats, std: Floats, out: Floats, read_later: bool, multiplies: bool) -> None:
    """Converts to floats, as (level / 255 - mean) / std.

    Args:
        pixels: The levels.
        mean: One for each channel.
        std: Likewise.
        out: Gets the result, as channels x height x width.
        read_later: Whether to write past the caches.
        multiplies: Whether to multiply by 1 / 255, as v2 does, instead of dividing.
    """
    height, width, channels = pixels.shape
    stride, plane = pixels.strides[0], height * width
    factors = _factors(multiplies)
    streaming = read_later and out.ctypes.data % 64 == 0 and width % _LANES == 0
    for y in range(height):
        if width < _LANES:
            for x in range(width):
                for channel in range(channels):
                    out[channel, y, x] = _scaled_one(pixels[y, x, channel], factors, mean[channel], std[channel])
            continue
        for step in range(0, width, _LANES):
            x = min(step, width - _LANES)
            at = y * width + x
            if channels == 3:
                red, green, blue = simd.split3(simd.load(pixels, y * stride + 3 * x, _RGB_LANES))
                _write(out, at, _scaled(red, factors, mean[0], std[0]), streaming)
                _write(out, at + plane, _scaled(green, factors, mean[1], std[1]), streaming)
                _write(out, at + 2 * plane, _scaled(blue, factors, mean[2], std[2]), streaming)
            else:
                grey = simd.load(pixels, y * stride + x, _LANES)
                _write(out, at, _scaled(grey, factors, mean[0], std[0]), streaming)
    simd.end_streaming()


@kernel(PIXELS, _PER_CHANNEL, _PER_CHANNEL, float32[:, :, ::1], boolean, boolean)
def to_float_pixels(pixels: Pixels, mean: Floats, std: Floats, out: Floats, read_later: bool, multiplies: bool) -> None:
    """Converts to floats, as (level / 255 - mean) / std.

    Args:
        pixels: The levels.
        mean: One for each channel.
        std: Likewise.
        out: Gets the result, as height x width x channels.
        read_later: Whether to write past the caches.
        multiplies: Whether to multiply by 1 / 255, as v2 does, instead of dividing.
    """
    height, width, channels = pixels.shape
    stride, row_size = pixels.strides[0], width * channels
    factors = _factors(multiplies)
    streaming = read_later and out.ctypes.data % 64 == 0 and row_size % _LANES == 0
    # A vector that starts at channel c finds its lanes' statistics from element c on.
    means, stds = empty(_LANES + channels, np.float32), empty(_LANES + channels, np.float32)
    for lane in range(len(means)):
        means[lane], stds[lane] = mean[lane % channels], std[lane % channels]
    for y in range(height):
        if row_size < _LANES:
            for x in range(width):
                for channel in range(channels):
                    out[y, x, channel] = _scaled_one(pixels[y, x, channel], factors, mean[channel], std[channel])
            continue
        for step in range(0, row_size, _LANES):
            x = min(step, row_size - _LANES)
            levels, channel = simd.load(pixels, y * stride + x, _LANES), x % 3 if channels == 3 else 0
            scaled = _scaled(levels, factors, simd.load(means, channel, _LANES), simd.load(stds, channel, _LANES))
            _write(out, y * row_size + x, scaled, streaming)
    simd.end_streaming()


@kernel(types.Array(float32, 3, "C", readonly=True), _PER_CHANNEL, _PER_CHANNEL, float32[:, :, ::1])
def normalize_planes(planes: Floats, mean: Floats, std: Floats, out: Floats) -> None:
    """Fills `out` with (`planes` - `mean`) / `std`, which have one value for each plane."""
    size = planes.shape[1] * planes.shape[2]
    for channel in range(len(planes)):
        source, target = planes[channel].ravel(), out[channel].ravel()
        for at in range(0, size - _LANES + 1, _LANES):
            simd.store(target, at, (simd.load(source, at, _LANES) - mean[channel]) / std[channel])
        for at in range(size - size % _LANES, size):
            target[at] = (source[at] - mean[channel]) / std[channel]


@kernel(PIXELS, float32, float32[:, :, ::1])
def add_weighted(pixels: Pixels, weight: float, total: Floats) -> None:
    """Adds `pixels` times `weight` to `total`, which has their shape."""
    height, width, channels = pixels.shape
    row_size = width * channels
    for y in range(height):
        row = total[y].ravel()
        for x in range(0, row_size - _LANES + 1, _LANES):
            levels = simd.convert(simd.load(pixels, y * pixels.strides[0] + x, _LANES), float32)
            simd.store(row, x, simd.load(row, x, _LANES) + levels * weight)
        for x in range(row_size - row_size % _LANES, row_size):
            row[x] += np.float32(pixels[y, x // channels, x % channels]) * weight
