"""Reading a progressive JPEG's scans into coefficients, and writing those as one baseline scan (ITU T.81, G and F).

Damaged input gives wrong coefficients, but no access outside the arrays. The caller compares the pixels afterwards.
"""

from typing import Any, TypeAlias

import numba
import numpy as np

from fastvision.image.kernels.allocation import zeros
from fastvision.image.kernels.compiling import helper, inlined, kernel

_BYTES = numba.types.Array(numba.uint8, 1, "C", readonly=True)
_TABLES = numba.types.Array(numba.int32, 2, "C", readonly=True)
_INDICES = numba.types.Array(numba.intp, 1, "C", readonly=True)
_COEFFICIENTS = numba.int16[:, ::1]
_Word: TypeAlias = Any  # an int or an np.intp, which are one type to Numba
_MAX_BLOCK_BYTES = 64 * 4  # a code and a value of 16 bits each


@inlined
def _peek(data: Any, position: _Word) -> _Word:
    """The 16 bits at `position`. `data` ends in three spare bytes."""
    at = min(position >> 3, len(data) - 3)
    window = np.intp(data[at]) << 16 | np.intp(data[at + 1]) << 8 | np.intp(data[at + 2])
    return window >> (8 - (position & 7)) & 0xFFFF


@inlined
def _bits(data: Any, position: _Word, count: _Word) -> tuple[_Word, _Word]:
    """Like the other readers, it returns the new position last."""
    return _peek(data, position) >> (16 - count), position + count


@inlined
def _symbol(data: Any, position: _Word, table: Any) -> tuple[_Word, _Word, _Word]:
    """Its run of zeros, and its value's number of bits."""
    entry = np.intp(table[_peek(data, position)])
    return entry >> 4 & 15, entry & 15, position + (entry >> 8)


@inlined
def _signed(data: Any, position: int, count: int) -> tuple[int, int]:
    value, position = _bits(data, position, count)
    return (value if value >= (1 << count) >> 1 else value - (1 << count) + 1), position


@helper
def _first_ac(data: Any, position: int, table: Any, block: Any, first: int, last: int, shift: int) -> tuple[int, int]:
    """Returns the number of empty blocks that follow."""
    index = first
    while index <= last:
        run, count, position = _symbol(data, position, table)
        if count == 0 and run < 15:
            extra, position = _bits(data, position, run)
            return (1 << run) + extra - 1, position
        value, position = _signed(data, position, count)
        index += run
        if count and index <= last:
            block[index] = value << shift
        index += 1
    return 0, position


@helper
def _correct(data: Any, position: int, block: Any, index: int, last: int, skipped: int, shift: int) -> tuple[int, int]:
    """Adds a bit to each coefficient that is not zero, past `skipped` that are. Returns the index of the next zero."""
    while index <= last:
        if block[index]:
            bit, position = _bits(data, position, 1)
            block[index] += (bit if block[index] > 0 else -bit) << shift
        elif skipped == 0:
            break
        else:
            skipped -= 1
        index += 1
    return index, position


@helper
def _refine_ac(data: Any, position: int, table: Any, block: Any, first: int, last: int, shift: int) -> tuple[int, int]:
    """Returns the number of blocks that follow with corrections only."""
    index = first
    while index <= last:
        run, count, position = _symbol(data, position, table)
        if count == 0 and run < 15:
            extra, position = _bits(data, position, run)
            return (1 << run) + extra - 1, _correct(data, position, block, index, last, 64, shift)[1]
        value, position = _signed(data, position, min(count, 1))
        index, position = _correct(data, position, block, index, last, run, shift)
        if index <= last:
            block[index] = value << shift
        index += 1
    return 0, position


@kernel(_BYTES, _TABLES, _INDICES, _INDICES, _COEFFICIENTS, numba.intp, numba.types.UniTuple(numba.intp, 4))
def read_scan(
    data: Any, tables: Any, components: Any, blocks: Any, coefficients: Any, interval: int, progression: Any
) -> None:
    """Adds what one scan holds to `coefficients`.

    Args:
        data: The scan without stuffing and restart markers, and then three spare bytes.
        tables: For each component of the scan, a code's length << 8 | its symbol, by the next 16 bits.
        components: For each block of the scan's MCU, its row of `tables`.
        blocks: The rows of `coefficients`, in the scan's order.
        coefficients: A row in zigzag order for each block.
        interval: The MCUs between restarts, or 0.
        progression: The first and last coefficient, at most 63; the previous scan's shift; and this one's.
    """
    first, last, previous_shift, shift = progression
    predictions = zeros(len(tables), np.intp)
    position: _Word = np.intp(0)
    ended_blocks: _Word = np.intp(0)
    for number in range(len(blocks)):
        if interval and number % (interval * len(components)) == 0:
            position, ended_blocks = (position + 7) & ~7, 0
            predictions[:] = 0
        block, component = coefficients[blocks[number]], components[number % len(components)]
        if first == 0 and previous_shift:
            bit, position = _bits(data, position, 1)
            block[0] |= bit << shift
        elif first == 0:
            _, count, position = _symbol(data, position, tables[component])
            difference, position = _signed(data, position, count)
            predictions[component] += difference
            block[0] = predictions[component] << shift
        elif ended_blocks:
            ended_blocks -= 1
            if previous_shift:
                position = _correct(data, position, block, first, last, 64, shift)[1]
        elif previous_shift:
            ended_blocks, position = _refine_ac(data, position, tables[component], block, first, last, shift)
        else:
            ended_blocks, position = _first_ac(data, position, tables[component], block, first, last, shift)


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


@kernel(_COEFFICIENTS, _TABLES, _INDICES)
def write_scan(coefficients: Any, codes: Any, components: Any) -> Any:
    """A baseline scan, without stuffing.

    Args:
        coefficients: A row in zigzag order for each block, in the scan's order.
        codes: For each component a row for DC and one for AC, of a code's length << 16 | its bits, by symbol.
        components: For each block of an MCU, its component.
    """
    output = zeros(1 << 16, np.uint8)
    position: _Word = np.intp(0)
    predictions = zeros(len(codes), np.intp)
    for number in range(len(coefficients)):
        if (position >> 3) + 2 * _MAX_BLOCK_BYTES > len(output):
            longer = zeros(2 * len(output), np.uint8)
            for at in range(len(output)):
                longer[at] = output[at]
            output = longer
        block, component = coefficients[number], components[number % len(components)]
        position = _write(output, position, codes[2 * component], np.intp(0), block[0] - predictions[component])
        predictions[component] = block[0]
        ac_codes, run = codes[2 * component + 1], np.intp(0)
        for index in range(1, 64):
            if block[index] == 0:
                run += 1
                continue
            for _ in range(run >> 4):
                position = _write(output, position, ac_codes, np.intp(15), np.intp(0))  # sixteen zeros
            position, run = _write(output, position, ac_codes, run & 15, np.intp(block[index])), np.intp(0)
        if run:
            position = _write(output, position, ac_codes, np.intp(0), np.intp(0))
    if position & 7:
        output[position >> 3] |= 0xFF >> (position & 7)
    return output[: (position + 7) >> 3]
