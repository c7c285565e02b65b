"""A barrier in shared memory, for the ranks that one caller has started. gloo's goes through loopback TCP."""

import fcntl
import mmap
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import numpy as np
from torch import distributed

from fastvision.train.launch import Rank

HEADER_BYTES = 1 << 16  # of the file, and a multiple of any page size

_RECORD = np.dtype([("arrivals", np.int64), ("notes", np.int64, (2, 2)), ("has_left", np.int64)])
_EAGER_SECONDS, _SHORT_NAP, _LONG_NAP = 0.02, 1e-5, 5e-4
_REMEDY = "Make all ranks take the same steps."


class Meeting:
    """Each rank counts its arrivals, and waits until all have as many.

    A rank that fails is the launcher's business: it ends the others, and interrupts the caller.

    Args:
        descriptor: A file that all ranks have inherited, with HEADER_BYTES of zeros.
        rank: This one.
        timeout: For each wait. By default torch's.
    """

    def __init__(self, descriptor: int, rank: Rank, timeout: timedelta | None = None) -> None:
        self._descriptor, self._index = descriptor, rank.index
        self._seconds = (timeout or distributed.default_pg_timeout).total_seconds()
        self._records = np.frombuffer(mmap.mmap(descriptor, HEADER_BYTES), _RECORD, rank.world_size)
        self._arrivals = 0
        rank.on_failure(lambda: self._records["has_left"].fill(True))

    @staticmethod
    def prepare(descriptor: int) -> None:
        """For the caller, on an empty file."""
        os.ftruncate(descriptor, HEADER_BYTES)

    def meet(self, *flags: bool, subject: int = 0) -> list[bool]:
        """Waits for all ranks, and tells for each flag whether some rank has set it.

        Args:
            flags: This rank's.
            subject: What they meet for, such as the size of a bucket. Ranks that differ in it raise.
        """
        self._arrivals += 1
        turn = self._arrivals % 2  # a quick rank may be at the next meeting before a slow one has read this one's notes
        with self._in_order():
            self._records["notes"][self._index, turn] = subject, sum(flag << bit for bit, flag in enumerate(flags))
            self._records["arrivals"][self._index] = self._arrivals
        self._wait()
        with self._in_order():
            subjects, words = self._records["notes"][:, turn].T.tolist()
        if len(set(subjects)) > 1:
            raise RuntimeError(f"The ranks are out of step, as after a backward pass that only some made. {_REMEDY}")
        return [any(word >> bit & 1 for word in words) for bit in range(len(flags))]

    def leave(self) -> None:
        """For a rank whose work is done. Any other that still waits for it raises."""
        with self._in_order():
            self._records["has_left"][self._index] = True

    def _wait(self) -> None:
        began = time.monotonic()
        while self._records["arrivals"].min() < self._arrivals:
            waited = time.monotonic() - began
            if waited > _EAGER_SECONDS:
                self._check(waited)
            time.sleep(_LONG_NAP if waited > _EAGER_SECONDS else _SHORT_NAP)

    def _check(self, waited: float) -> None:
        with self._in_order():
            records = self._records.copy()
        for rank in np.flatnonzero(records["arrivals"] < self._arrivals):
            if records["has_left"][rank] or waited > self._seconds:
                what = "has ended" if records["has_left"][rank] else f"has not come in {self._seconds:.0f} s"
                raise RuntimeError(f"Rank {rank} {what}, while rank {self._index} waits. {_REMEDY}")

    @contextmanager
    def _in_order(self) -> Iterator[None]:
        """The lock also makes a rank's earlier writes to shared memory visible, on any CPU."""
        fcntl.lockf(self._descriptor, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN)
