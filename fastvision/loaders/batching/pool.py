"""Memory for batches. Writing to fresh pages costs more than a resize, so buffers are recycled."""

import math
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np

from fastvision.memory import aligned_bytes

_MAX_IDLE = 32  # enough for several batches of multi-crop samples


class BufferPool:
    """A buffer comes back only when nothing refers to its array, or to any view of it, any more.

    There is no lock, as finalizers run at any point of any thread, and a fork could inherit one held.
    """

    def __init__(self) -> None:
        self._idle: deque[memoryview] = deque(maxlen=_MAX_IDLE)

    def __reduce__(self) -> tuple[Any, ...]:
        return shared_pool, ()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        size = math.prod(shape) * dtype.itemsize
        buffer = self._take(size) or aligned_bytes(size)
        # Over a memoryview, the array is the `base` of all its views; over another array it would not be.
        lease = np.frombuffer(buffer, dtype, math.prod(shape))
        weakref.finalize(lease, self._idle.append, buffer).atexit = False
        return lease.reshape(shape)

    def _take(self, size: int) -> memoryview | None:
        with suppress(IndexError):
            for _ in range(len(self._idle)):
                buffer = self._idle.pop()
                if size <= len(buffer) < 2 * size:
                    return buffer
                self._idle.appendleft(buffer)
        return None


_pools: weakref.WeakSet[BufferPool] = weakref.WeakSet()


def shared_pool() -> BufferPool:
    """Training and validation loaders take turns, so they share buffers. These are freed with the last loader."""
    pool = next(iter(_pools), None) or BufferPool()
    _pools.add(pool)
    return pool
