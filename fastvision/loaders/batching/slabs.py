"""Shared memory in which a worker process builds a batch, and from which the loader delivers it without a copy.

A worker makes a slab, and sends its descriptor once. Both sides map it and close the descriptor, so slabs take none.
From then on the slab serves that worker, and any that is forked later.
"""

import ctypes
import math
import mmap
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastvision.loaders.batching import pickling
from fastvision.memory import anonymous_file

_MIN_SHARED_BYTES = 1 << 16  # smaller arrays are sent, so that keeping a batch's labels does not keep its images
_MAX_SLABS = 64  # of one batch
_MAX_KEPT = 32  # further batches that the user keeps are copied out, as a process may have only so many mappings
_ALIGNMENT = 64
# madvise, on Linux: one call instead of a fault for each page. Pages that exist are mapped, and writable, in a third of
# the time by the one for reading.
_POPULATE_READ, _POPULATE_WRITE = 22, 23

_libc = ctypes.CDLL(None, use_errno=True)  # Python's mmap would keep a descriptor
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long
_libc.munmap.argtypes = ctypes.c_void_p, ctypes.c_size_t
_libc.madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int

Pin = Callable[[np.ndarray], Callable[[], None]]  # registers memory with a GPU, and returns how to undo that

_mapped: "weakref.WeakValueDictionary[int, Slab]" = weakref.WeakValueDictionary()


class _Bytes:
    """The base of arrays over a mapping. They keep `owner` alive."""

    def __init__(self, address: int, size: int, owner: object) -> None:
        self.owner = owner
        self.__array_interface__ = {"data": (address, False), "shape": (size,), "typestr": "|u1", "version": 3}


class Slab:
    """One mapping."""

    def __init__(self, number: int, descriptor: int) -> None:
        self.number, self.size = number, os.fstat(descriptor).st_size
        self.address = _libc.mmap(None, self.size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, descriptor, 0)
        if self.address == ctypes.c_void_p(-1).value:
            raise MemoryError(f"Cannot map {self.size >> 20} MiB for a batch. Use fewer workers or smaller batches.")
        self._unpin: list[Callable[[], None]] = []
        weakref.finalize(self, _unmap, self.address, self.size, self._unpin, os.getpid()).atexit = False
        _mapped[number] = self

    def bytes(self, owner: object) -> np.ndarray:
        return np.asarray(_Bytes(self.address, self.size, owner))

    def pin(self, pin: Pin) -> None:
        if not self._unpin:
            self._unpin.append(pin(self.bytes(None)))
            _libc.madvise(self.address, self.size, mmap.MADV_DOFORK)  # which the driver may have turned off


def _unmap(address: int, size: int, unpin: list[Callable[[], None]], pid: int) -> None:
    if unpin and pid == os.getpid():
        unpin[0]()
    _libc.munmap(address, size)


class Contents(NamedTuple):
    """A worker's account of one batch."""

    pickled: bytes
    spans: list[tuple[int, int, int]]  # of the arrays that the pickle lacks: a slab's number, an offset and a size
    new_slabs: list[int]  # whose descriptors come along


@dataclass(eq=False)
class SlabSet:
    """The memory for one batch."""

    slabs: list[Slab]
    worker: "SlabUser"


class SlabUser:
    """A worker, as the pool knows it."""

    def __init__(self, is_forked: bool) -> None:
        self.is_alive = True
        self.inherited = set(_mapped) if is_forked else set()
        self.made: set[int] = set()

    def can_use(self, slabs: Sequence[Slab]) -> bool:
        return all(slab.number in self.inherited or slab.number in self.made for slab in slabs)

    def take_unused(self) -> list[int]:
        """The slabs that the worker has made and can now unmap."""
        unused = [number for number in list(self.made) if number not in _mapped]
        self.made.difference_update(unused)
        return unused


class _Lease:
    """Lives as long as any array of a batch."""

    def __init__(self, slabs: list[Slab]) -> None:
        self.slabs = slabs


class SlabPool:
    """The loader's side. It has no lock: finalizers run at any point of any thread, and a fork could inherit one."""

    def __init__(self) -> None:
        self.forks = 0
        self.prefetched = 0  # how many batches may be on their way
        self._idle: deque[SlabSet] = deque()
        self._lent: set[int] = set()
        _pools.add(self)

    def take(self, worker: SlabUser) -> SlabSet:
        """The worker's own, whose pages it has mapped, or else one of a worker that has ended."""
        idle = list(self._idle)
        own = (each for each in idle if each.worker is worker)
        left = (each for each in idle if not each.worker.is_alive and worker.can_use(each.slabs))
        found = next(own, None) or next(left, None)
        if found is None:
            return SlabSet([], worker)
        with suppress(ValueError):  # another pass of the loader, in another thread, may have been first
            self._idle.remove(found)
            return SlabSet(found.slabs, worker)
        return SlabSet([], worker)

    def give_back(self, used: SlabSet) -> None:
        if used.slabs:
            self._idle.append(used)

    def drop_unusable(self, worker: SlabUser) -> None:
        for each in list(self._idle):
            if not each.worker.is_alive and not worker.can_use(each.slabs):
                with suppress(ValueError):
                    self._idle.remove(each)

    def buffers(
        self, used: SlabSet, contents: Contents, descriptors: Sequence[int], pin: Pin | None
    ) -> list[np.ndarray]:
        """A batch's arrays. `used` is updated to their slabs, and comes back when nothing refers to them any more."""
        new = [Slab(number, each) for number, each in zip(contents.new_slabs, descriptors, strict=True)]
        used.worker.made.update(contents.new_slabs)
        if new:  # those that were passed over are too small
            needed = {number for number, _, _ in contents.spans}
            used.slabs = [slab for slab in used.slabs + new if slab.number in needed]
        for slab in used.slabs if pin else ():
            slab.pin(pin)  # type: ignore[arg-type]
        lease = _Lease(used.slabs)
        memory = {slab.number: slab.bytes(lease) for slab in used.slabs}
        buffers = [memory[number][offset : offset + size] for number, offset, size in contents.spans]
        if len(self._lent) >= _MAX_KEPT + self.prefetched:
            buffers = [buffer.copy() for buffer in buffers]
        self._lent.add(id(used))
        weakref.finalize(lease, _end_lease, weakref.ref(self), used, self.forks).atexit = False
        return buffers

    def end_lease(self, used: SlabSet, forks: int) -> None:
        self._lent.discard(id(used))
        if forks == self.forks:  # or a child may still hold the batch
            self.give_back(used)

    @contextmanager
    def forking_workers(self) -> Iterator[None]:
        """These forks will not read the pool's earlier batches."""
        _forking.pool = self
        try:
            yield
        finally:
            _forking.pool = None


def _end_lease(pool: "weakref.ref[SlabPool]", used: SlabSet, forks: int) -> None:
    if alive := pool():
        alive.end_lease(used, forks)


class _Forking(threading.local):
    pool: SlabPool | None = None


def _count_fork() -> None:
    for pool in list(_pools):
        if pool is not _forking.pool:
            pool.forks += 1


_pools: weakref.WeakSet[SlabPool] = weakref.WeakSet()
_forking = _Forking()
os.register_at_fork(before=_count_fork)


class SlabWriter:
    """The worker's side."""

    def __init__(self) -> None:
        self._known = dict(_mapped)
        self._populated: set[int] = set()
        self.begin([], [])

    def begin(self, numbers: Sequence[int], unused: Sequence[int]) -> None:
        """Starts a batch in these slabs."""
        for number in unused:
            self._known.pop(number, None)
            self._populated.discard(number)
        self._free = sorted((self._known[number] for number in numbers), key=lambda slab: slab.size)
        self._taken: list[Slab] = []
        self._new: dict[int, Any] = {}

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        size = math.prod(shape) * dtype.itemsize
        slab = self._slab(size) if size >= _MIN_SHARED_BYTES else None
        return np.empty(shape, dtype) if slab is None else slab.bytes(slab)[:size].view(dtype).reshape(shape)

    def _slab(self, size: int) -> Slab | None:
        slab = next((slab for slab in self._free if slab.size >= size), None)
        if slab:
            self._free.remove(slab)
        elif len(self._taken) >= _MAX_SLABS or (slab := self._new_slab(size)) is None:
            return None
        self._taken.append(slab)
        if slab.number not in self._populated:
            self._populated.add(slab.number)
            _libc.madvise(slab.address, size, _POPULATE_WRITE if slab.number in self._new else _POPULATE_READ)
        return slab

    def _new_slab(self, size: int) -> Slab | None:
        """None where `ulimit -f` forbids it. The batch is then sent."""
        step = 1 << (size.bit_length() - 4)  # a round size, so that ragged batches fit it again
        file = anonymous_file()
        try:
            file.truncate(-(-size // step) * step)
        except OSError:
            file.close()
            return None
        slab = Slab(int.from_bytes(os.urandom(8)), file.fileno())
        self._known[slab.number], self._new[slab.number] = slab, file
        return slab

    def without_arrays(self, pickled: bytes) -> Contents:
        return Contents(pickled, [], list(self._new))

    def contents(self, value: object) -> Contents:
        """Large arrays are not in the pickle, but in the slabs: where they were built, or copied into one more."""
        spans: list[tuple[int, int, int]] = []
        strays: dict[int, np.ndarray] = {}

        def is_sent(buffer: memoryview) -> bool:
            content = np.frombuffer(buffer, np.uint8)
            address = content.ctypes.data
            home = next((slab for slab in self._taken if 0 <= address - slab.address < slab.size), None)
            if home is None and len(content) < _MIN_SHARED_BYTES:
                return True
            if home is None:
                strays[len(spans)] = content
            spans.append((home.number, address - home.address, len(content)) if home else (0, 0, 0))
            return False

        pickled = pickling.dumps(value, is_sent)
        if strays:
            offsets = np.cumsum([0, *(-(-len(stray) // _ALIGNMENT) * _ALIGNMENT for stray in strays.values())]).tolist()
            slab = self._slab(offsets[-1])
            if slab is None:
                return self.without_arrays(pickling.dumps(value))
            for (number, stray), offset in zip(strays.items(), offsets, strict=False):
                slab.bytes(slab)[offset : offset + len(stray)] = stray
                spans[number] = slab.number, offset, len(stray)
        return Contents(pickled, spans, list(self._new))

    @contextmanager
    def new_descriptors(self) -> Iterator[list[int]]:
        """Of the slabs that were made for this batch. They are closed afterwards."""
        try:
            yield [file.fileno() for file in self._new.values()]
        finally:
            for file in self._new.values():
                file.close()
