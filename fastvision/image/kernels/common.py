"""What all kernels share."""

from typing import Any, TypeAlias

import numba
import numpy as np
from numpy.typing import NDArray

from fastvision.image.kernels import simd
from fastvision.image.kernels.allocation import empty, zeros
from fastvision.image.kernels.compiling import helper, inlined

# Height x width x channels (1 or 3). Each row's bytes are adjacent; the rows may lie at any stride.
Pixels: TypeAlias = NDArray[np.uint8]

Floats: TypeAlias = NDArray[np.float32]

PIXELS = numba.types.Array(numba.uint8, 3, "A", readonly=True)

# Whose arithmetic a step follows. torchvision rounds differently for PIL images, for tensors, and for tensors in v2.
PILLOW, TENSOR, TENSOR_V2 = range(3)


@inlined
def round_up(value: int, step: int) -> int:
    """The first multiple of `step` from `value` up."""
    return (value + step - 1) // step * step


@inlined
def clipped(vector: Any) -> Any:
    """The lanes of `vector`, within 0 to 255."""
    return simd.minimum(simd.maximum(vector, 0), 255)


@inlined
def levels(vector: Any) -> Any:
    """The whole numbers of `vector` as bytes, clipped."""
    return simd.convert(clipped(vector), np.uint8)


@inlined
def blend(base: Any, value: Any, factor: float, maths: int) -> Any:
    """`factor` of the way from `base` to `value`, as whole levels in floats, with the rounding of `maths`."""
    if maths == PILLOW:
        return simd.floor(clipped(base + (value - base) * factor))
    return simd.floor(clipped(value * factor + base * np.float32(1 - factor)))


@helper
def with_slack(height: int, width: int, channels: int, dtype: Any) -> Any:
    """An empty image of `height` x `width` x `channels` and `dtype`, with room after it.

    Its rows may be written in whole vectors, from the top down: each spills into the next.
    """
    size = height * width * channels
    return empty(size + 64, dtype)[:size].reshape((height, width, channels))


@helper
def at_least(pixels: Pixels, rows: int, row_bytes: int) -> Pixels:
    """`pixels`, copied into an array of `rows` and `row_bytes` if smaller, so that vector loads stay inside."""
    height, width, channels = pixels.shape
    if height >= rows and width * channels >= row_bytes:
        return pixels
    padded = zeros((max(height, rows), max(width, (row_bytes - 1) // channels + 1), channels), pixels.dtype)
    for y in range(height):
        for x in range(width):
            for channel in range(channels):
                padded[y, x, channel] = pixels[y, x, channel]
    return padded
