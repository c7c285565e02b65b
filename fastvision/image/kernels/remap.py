"""Moving pixels by a table of where each comes from."""

import numpy as np
from numba import int32, intp, types
from numpy.typing import NDArray

from fastvision.image.kernels.allocation import empty
from fastvision.image.kernels.common import PIXELS, Pixels
from fastvision.image.kernels.compiling import kernel

OUTSIDE = -1


@kernel(PIXELS, types.Array(int32, 2, "C", readonly=True), intp)
def remap(pixels: Pixels, sources: NDArray[np.int32], colour: int) -> Pixels:
    """Copies each pixel from its place in `sources`, which is 65536 * row + column, or OUTSIDE for `colour`'s bytes."""
    height, width = sources.shape
    channels = pixels.shape[2]
    out = empty((height, width, channels), np.uint8)
    for y in range(height):
        for x in range(width):
            source = sources[y, x]
            row, column = np.uintp(source >> 16), np.uintp(source & 0xFFFF)
            if source == OUTSIDE:
                for channel in range(channels):
                    out[y, x, channel] = (colour >> 8 * channel) & 255
            elif channels == 1:
                out[y, x, 0] = pixels[row, column, 0]
            else:
                red, green, blue = pixels[row, column, 0], pixels[row, column, 1], pixels[row, column, 2]
                out[y, x, 0], out[y, x, 1], out[y, x, 2] = red, green, blue
    return out
