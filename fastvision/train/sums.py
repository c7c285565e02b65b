"""Summing arrays over one machine's ranks through shared memory. It opens no port."""

import mmap
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np

from fastvision.memory import aligned_bytes, anonymous_file

_SLOT_BYTES = 4 << 20  # a rank's part of the memory; larger arrays go in pieces


class Sums:
    """Made by the launching process. The ranks get it pickled, and inherit its `descriptors`."""

    def __init__(self, size: int, resources: ExitStack) -> None:
        file = resources.enter_context(anonymous_file())
        file.truncate((size + 1) * _SLOT_BYTES)
        pairs = [[resources.enter_context(end).fileno() for end in socket.socketpair()] for _ in range(size - 1)]
        self.size, self._file, self._pairs = size, file.fileno(), pairs
        self.descriptors = [self._file, *(end for pair in pairs for end in pair)]

    def join(self, rank: int) -> None:
        self.rank = rank
        self._memory = np.frombuffer(mmap.mmap(self._file, 0), np.uint8).reshape(self.size + 1, _SLOT_BYTES)

    def _meet(self, note: int) -> None:
        """Waits for all ranks. They must bring the same note."""
        message = note.to_bytes(8)
        if self.rank:
            os.write(self._pairs[self.rank - 1][1], message)
            os.read(self._pairs[self.rank - 1][1], 1)
            return
        if any(os.read(own, 8) != message for own, _ in self._pairs):
            raise RuntimeError("The processes ran different steps. Each must make the same calls, in the same order.")
        for own, _ in self._pairs:
            os.write(own, b".")

    def of(self, *arrays: np.ndarray) -> list[np.ndarray]:
        """Of arrays of one type, flattened. Every rank gets the same bits, as each part is added up by one of them."""
        *slots, shared = self._memory.view(arrays[0].dtype)
        values = [np.ravel(array) for array in arrays]
        totals = [np.frombuffer(aligned_bytes(array.nbytes), array.dtype) for array in values]
        size = sum(map(len, values))
        for start in range(0, size, len(shared)):
            length = min(len(shared), size - start)
            for in_slot, piece in _pieces(values, start, length):
                slots[self.rank][in_slot] = piece
            self._meet(size * shared.itemsize)
            own = slice(length * self.rank // self.size, length * (self.rank + 1) // self.size)
            np.add(slots[0][own], slots[1][own] if self.size > 1 else 0, out=shared[own])
            for slot in slots[2:]:
                shared[own] += slot[own]
            self._meet(size * shared.itemsize)
            for in_slot, piece in _pieces(totals, start, length):
                piece[:] = shared[in_slot]
        return totals


def _pieces(arrays: list[np.ndarray], start: int, length: int) -> Iterator[tuple[slice, np.ndarray]]:
    """Views of what lies in a window on the arrays, laid end to end, and the place of each in that window."""
    offset = -start
    for array in arrays:
        first, last = max(offset, 0), min(offset + array.size, length)
        if first < last:
            yield slice(first, last), array[first - offset : last - offset]
        offset += array.size
