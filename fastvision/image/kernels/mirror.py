"""Mirroring left to right. OpenCV is slower at it than torch is on planes."""

import numpy as np

from fastvision.image.kernels import simd
from fastvision.image.kernels.allocation import empty
from fastvision.image.kernels.common import PIXELS, Pixels
from fastvision.image.kernels.compiling import kernel

_LANES = 48  # whole pixels, grey or RGB


@kernel(PIXELS)
def mirror(pixels: Pixels) -> Pixels:
    """The pixels with each row reversed."""
    height, width, channels = pixels.shape
    out = empty((height, width, channels), np.uint8)
    row_bytes = width * channels
    for y in range(height):
        if row_bytes < _LANES:
            for x in range(width):
                for channel in range(channels):
                    out[y, x, channel] = pixels[y, width - 1 - x, channel]
            continue
        for step in range(0, row_bytes, _LANES):
            x = min(step, row_bytes - _LANES)  # the last vector overlaps its neighbour
            levels = simd.load(pixels, y * pixels.strides[0] + x, _LANES)
            turned = simd.reversed_triples(levels) if channels == 3 else simd.reversed_lanes(levels)
            simd.store(out, (y + 1) * row_bytes - _LANES - x, turned)
    return out
