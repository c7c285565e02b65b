"""Summing arrays over one machine's ranks through shared memory. It opens no port."""

import mmap
import os
import socket
from contextlib import ExitStack

import numpy as np

from fastvision.loaders.slabs import anonymous_file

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

    def of(self, values: np.ndarray) -> np.ndarray:
        """Of a flat array. Every rank gets the very same bits, as each part is added up by one of them."""
        *slots, shared = self._memory.view(values.dtype)
        total = np.empty_like(values)
        for start in range(0, len(values), len(shared)):
            piece = values[start : start + len(shared)]
            slots[self.rank][: len(piece)] = piece
            self._meet(values.nbytes)
            own = slice(len(piece) * self.rank // self.size, len(piece) * (self.rank + 1) // self.size)
            shared[own] = slots[0][own]
            for slot in slots[1:]:
                shared[own] += slot[own]
            self._meet(values.nbytes)
            total[start : start + len(piece)] = shared[: len(piece)]
        return total
