"""Shared memory in which a worker process builds a batch, and from which the loader delivers it without a copy."""

import math
import mmap
import os
import weakref
from collections import deque
from contextlib import suppress
from itertools import count

import numpy as np

from fastvision.loaders import pickling
from fastvision.memory import anonymous_file

_MIN_SHARED_BYTES = 1 << 16  # smaller arrays are sent, so that keeping a batch's labels does not keep its images
_MAX_LENT = 32  # each takes two descriptors; further batches that the user keeps are copied out
_MAX_IDLE = 64

Span = tuple[int, int]  # offset and size


class Slab:
    """A file in memory, which the worker grows as needed."""

    _numbers = count()

    def __init__(self) -> None:
        self.number = next(self._numbers)
        self.file = anonymous_file()
        self._view = memoryview(b"")
        weakref.finalize(self, self.file.close).atexit = False

    def view(self, size: int) -> memoryview:
        if len(self._view) < size:
            self._view = memoryview(mmap.mmap(self.file.fileno(), size))
        return self._view


class Slabs:
    """The loader's side. Like BufferPool, it has no lock."""

    def __init__(self) -> None:
        self._idle: deque[Slab] = deque(maxlen=_MAX_IDLE)
        self._lent: set[int] = set()
        self._pid = os.getpid()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Slabs, ()

    def take(self) -> Slab:
        if self._pid != os.getpid():  # the parent goes on using these
            self.__init__()  # type: ignore[misc]
        with suppress(IndexError):
            return self._idle.pop()
        return Slab()

    def buffers(self, slab: Slab, spans: list[Span], is_kept: bool) -> list[np.ndarray]:
        """The slab comes back when nothing refers to these any more, unless the worker's dataset has kept a part."""
        lease = np.frombuffer(slab.view(max(map(sum, spans), default=0)), np.uint8)
        buffers = [lease[offset : offset + size] for offset, size in spans]
        if len(self._lent) >= _MAX_LENT or is_kept:
            buffers = [buffer.copy() for buffer in buffers]
        if not is_kept:
            self._lent.add(slab.number)
            weakref.finalize(lease, _give_back, self._lent, self._idle, slab).atexit = False
        return buffers


def _give_back(lent: set[int], idle: deque[Slab], slab: Slab) -> None:
    lent.discard(slab.number)
    idle.append(slab)


class SlabWriter:
    """The worker's side. It keeps its mappings between batches, as a new one costs a page fault for every page."""

    def __init__(self) -> None:
        self._mappings: dict[tuple[int, int, int], np.ndarray] = {}

    def begin(self, number: int, descriptor: int) -> None:
        self._number, self._descriptor, self._end = number, descriptor, 0
        self._regions: list[tuple[int, np.ndarray]] = []

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        size = math.prod(shape) * dtype.itemsize
        key = self._number, self._end, size
        region = self._mappings.pop(key, None)
        if region is None:
            if os.fstat(self._descriptor).st_size < self._end + size:
                os.ftruncate(self._descriptor, self._end + size)
            flags = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)
            region = np.frombuffer(mmap.mmap(self._descriptor, size, flags, offset=self._end), np.uint8)
        self._mappings[key] = region
        if len(self._mappings) > 4 * _MAX_IDLE:
            del self._mappings[next(iter(self._mappings))]
        self._regions.append((self._end, region))
        self._end += -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
        return region.view(dtype).reshape(shape)

    def pickled(self, value: object) -> tuple[bytes, list[Span]]:
        """Large arrays are not in the pickle, but at these places of the slab."""
        spans: list[Span] = []
        strays: list[tuple[int, np.ndarray]] = []

        def is_sent(buffer: memoryview) -> bool:
            content = np.frombuffer(buffer, np.uint8)
            if len(content) < _MIN_SHARED_BYTES:
                return True
            for offset, region in self._regions:
                if np.may_share_memory(content, region):
                    spans.append((offset + content.ctypes.data - region.ctypes.data, len(content)))
                    return False
            strays.append((len(spans), content))
            spans.append((0, 0))
            return False

        content = pickling.dumps(value, is_sent)
        sizes = [-(-len(stray) // 64) * 64 for _, stray in strays]
        if strays:  # in one region of a round size, so that ragged batches still reuse a mapping
            start, at = self._end, 0
            region = self.empty((-(-sum(sizes) >> 22) << 22,), np.dtype(np.uint8))
            for (number, stray), size in zip(strays, sizes, strict=True):
                region[at : at + len(stray)], spans[number] = stray, (start + at, len(stray))
                at += size
        return content, spans
