"""Writing a progressive JPEG's coefficients as one baseline scan (ITU T.81, annex F)."""

from typing import Any, TypeAlias

import numba
import numpy as np

from fastvision.image.kernels.allocation import empty, zeros
from fastvision.image.kernels.compiling import helper, kernel
from fastvision.image.kernels.reconstruct import BLOCK_STRIDE, GROUP_MCUS, component_of
from fastvision.image.kernels.region import BYTES, cut

_TABLES = numba.types.Array(numba.int32, 2, "C", readonly=True)
_Word: TypeAlias = Any  # an int or an np.intp, which are one type to Numba
_MAX_BLOCK_BYTES = 64 * 4  # a code and a value of 16 bits each
# Each coefficient's place in its block, in the file's order: along the diagonals, up and down in turn.
_ZIGZAG = np.array(sorted(range(64), key=lambda at: (at // 8 + at % 8, at if (at // 8 + at % 8) % 2 else -at)))
_OFFSETS = _ZIGZAG % 32 * 2 * GROUP_MCUS + _ZIGZAG // 32  # as in csrc/coefficients.h


@helper
def _write(output: Any, position: _Word, codes: Any, run: _Word, value: _Word) -> _Word:
    """Appends the code for `run` zeros before `value`, and then the value's bits."""
    count = 0
    while count < 15 and abs(value) >> count:
        count += 1
    entry = np.intp(codes[run << 4 | count])
    length = (entry >> 16) + count
    bits = (entry & 0xFFFF) << count | ((value if value >= 0 else value - 1) & ((1 << count) - 1))
    window = bits << (40 - length - (position & 7))
    for place in range(5):
        output[(position >> 3) + place] |= window >> (32 - 8 * place) & 0xFF
    return position + length


@kernel(BYTES, numba.intp, numba.intp, numba.intp, _TABLES)
def baseline_scan(data: bytes, blocks: int, columns: int, rows: int, codes: Any) -> Any:
    """A baseline scan, without stuffing. None unless the file can be cut.

    Args:
        data: A progressive file.
        blocks: In an MCU.
        columns: Of MCUs.
        rows: Likewise.
        codes: For each component a row for DC and one for AC, of a code's length << 16 | its bits, by symbol.
    """
    coefficients = empty((rows * columns // GROUP_MCUS + 1) * blocks * BLOCK_STRIDE, np.int16)
    file = np.frombuffer(data, np.uint8)
    if cut(file.ctypes, len(data), file.ctypes, 0, coefficients.ctypes, coefficients.nbytes, 0, 0, columns, rows) == 0:
        return None
    output = zeros(1 << 16, np.uint8)
    position: _Word = np.intp(0)
    predictions = zeros(len(codes), np.intp)
    for number in range(rows * columns * blocks):
        if (position >> 3) + 2 * _MAX_BLOCK_BYTES > len(output):
            longer = zeros(2 * len(output), np.uint8)
            for at in range(len(output)):
                longer[at] = output[at]
            output = longer
        mcu, component = number // blocks, component_of(number % blocks, blocks)
        block = coefficients[(mcu // GROUP_MCUS * blocks + number % blocks) * BLOCK_STRIDE + mcu % GROUP_MCUS * 2 :]
        position = _write(output, position, codes[2 * component], np.intp(0), block[0] - predictions[component])
        predictions[component] = block[0]
        ac_codes, run = codes[2 * component + 1], np.intp(0)
        for index in range(1, 64):
            value = np.intp(block[_OFFSETS[index]])
            if value == 0:
                run += 1
                continue
            for _ in range(run >> 4):
                position = _write(output, position, ac_codes, np.intp(15), np.intp(0))  # sixteen zeros
            position, run = _write(output, position, ac_codes, run & 15, value), np.intp(0)
        if run:
            position = _write(output, position, ac_codes, np.intp(0), np.intp(0))
    if position & 7:
        output[position >> 3] |= 0xFF >> (position & 7)
    return output[: (position + 7) >> 3]
