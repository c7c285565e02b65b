"""Decodes one box of a JPEG file through the cut.

It is one kernel, which calls the C extension itself, because taking the GIL back between stages can cost a thread as
much time as a stage.
"""

from typing import Any

import numpy as np
from numba import intp, typeof, types, uint8

from fastvision.image.kernels import reconstruct
from fastvision.image.kernels.allocation import empty
from fastvision.image.kernels.common import Pixels, round_up
from fastvision.image.kernels.compiling import kernel
from fastvision.image.kernels.reconstruct import BLOCK_STRIDE, GROUP_MCUS

# An MCU's blocks, its luma blocks across and down, and the quantisers as uint16[component][64].
Layout = tuple[int, int, int, bytes]

_BAND_BLOCKS = 2560  # cut at a time, so that their coefficients stay in the cache
_MIN_BAND_ROWS = 8  # the cut decodes several rows at once
BYTES = typeof(b"")

cut: Any = types.ExternalFunction("fastvision_cut", uint8(*[types.voidptr, intp] * 3, *[intp] * 4))  # csrc/cut.h


@kernel(BYTES, BYTES, intp, intp, intp, BYTES, intp, intp, intp, intp, intp, intp)
def decode_region(
    data: bytes,
    index: bytes,
    blocks: int,
    across: int,
    down: int,
    quantiser_bytes: bytes,
    width: int,
    height: int,
    left: int,
    top: int,
    right: int,
    bottom: int,
) -> Pixels | None:
    """The RGB pixels of a box of a JPEG file. None unless they are surely libjpeg-turbo's.

    Args:
        data: The file.
        index: Its seek index. A progressive file has none.
        blocks: In an MCU. This and the next three are the file's `Layout`.
        across: An MCU's luma blocks across.
        down: Its luma blocks down.
        quantiser_bytes: 64 uint16 for each component.
        width: The image's.
        height: The image's.
        left: The box's first column.
        top: Its first row.
        right: The column after it.
        bottom: The row after it.
    """
    mcu_width, mcu_height = 8 * across, 8 * down
    # Upsampling reads one neighbouring chroma sample.
    first_column, first_row = max(left - across + 1, 0) // mcu_width, max(top - down + 1, 0) // mcu_height
    end_column = (min(right + across - 1, width) - 1) // mcu_width + 1
    end_row = (min(bottom + down - 1, height) - 1) // mcu_height + 1
    columns, rows = end_column - first_column, end_row - first_row

    bands = max(min(rows * columns * blocks // _BAND_BLOCKS + 1, rows // _MIN_BAND_ROWS), 1)
    bands = bands if len(index) else 1  # a progressive file is read from its start each time
    band_rows = round_up((rows - 1) // bands + 1, 4)
    coefficients = empty((band_rows * columns // GROUP_MCUS + 1) * blocks * BLOCK_STRIDE, np.int16)
    # An odd number of cache lines keeps the rows in different cache sets. There is room for a last whole group.
    strips = empty((blocks, 8, 64 * ((rows * columns + GROUP_MCUS) // 8 + 1 | 1)), np.uint8)
    file, checkpoints = np.frombuffer(data, np.uint8), np.frombuffer(index, np.uint8)
    quantisers = np.frombuffer(quantiser_bytes, np.uint16)
    for row in range(first_row, end_row, band_rows):
        end = min(row + band_rows, end_row)
        buffers = file.ctypes, len(data), checkpoints.ctypes, len(index), coefficients.ctypes, coefficients.nbytes
        if cut(*buffers, first_column, row, end_column, end) == 0:
            return None
        first_mcu, mcus = (row - first_row) * columns, (end - row) * columns
        if not reconstruct.inverse_dct(coefficients, quantisers, first_mcu, mcus, strips):
            return None

    x, y = first_column * mcu_width, first_row * mcu_height
    covered_width, covered_height = min(end_column * mcu_width, width) - x, min(end_row * mcu_height, height) - y
    pixels = empty((bottom - top, round_up(covered_width, reconstruct.RGB_LANES), 3), np.uint8)
    reconstruct.to_rgb(strips, across, down, columns, covered_width, covered_height, top - y, pixels)
    return pixels[:, left - x : right - x]
