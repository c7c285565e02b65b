"""The seek indexes of all files seen so far, in memory that a job's processes share.

An index private to a process would never be hit: DataLoader's workers last one epoch, and ranks get other files in
each. The arena stops admitting when it is full, because evicting thrashes on shuffled epochs.
"""

import mmap
import os
import resource
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xxhash

from fastvision import machine
from fastvision.checks import megabytes
from fastvision.image import _native

SIZE_VARIABLE = "FASTVISION_INDEX_MB"
_PIECE = 60_000
_MAX_DEFAULT_SIZE = 8 << 30  # ImageNet needs 5 GB
MAX_SIZE = 32 << 30  # the reach of the arena's links


@dataclass
class Lookups:
    hits: int = 0
    misses: int = 0


lookups = Lookups()  # in this process


class Arena:
    """Pages are taken as they fill, not up front. A pickled arena reopens the same memory while its owner lives."""

    def __init__(self, memory: mmap.mmap, file: Any = None) -> None:
        self._memory, self._file = memory, file

    @classmethod
    def create(cls, size: int) -> "Arena":
        """It is smaller where `ulimit -v` leaves little room, as all of it is mapped at once."""
        size = max(min(size, _address_space_left() // 8), mmap.PAGESIZE)
        largest_file = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
        if not hasattr(os, "memfd_create") or 0 <= largest_file < size:
            return cls(mmap.mmap(-1, size))  # shared with forked processes only
        file = os.fdopen(os.memfd_create(f"fastvision-index-{os.urandom(8).hex()}"), "r+b", buffering=0)
        file.truncate(size)
        return cls(mmap.mmap(file.fileno(), size), file)

    @property
    def used_bytes(self) -> int:
        return _native.arena_used(self._memory)

    def index_of(self, data: bytes) -> bytes:
        """The file's seek index, built on first sight; empty if the file cannot be cut.

        The key is a digest of the content, so an index is never used with bytes other than its own.
        """
        key = digest(data)
        index = _native.arena_find(self._memory, key)
        if index is not None:
            lookups.hits += 1
            return index
        lookups.misses += 1
        self.add(key, index := _native.build_index(data) or b"")
        return index

    def find(self, key: bytes) -> bytes | None:
        return _native.arena_find(self._memory, key)

    def add(self, key: bytes, value: bytes) -> bool:
        """Returns whether there was room."""
        return _native.arena_add(self._memory, key, value)

    def _address(self) -> tuple[str, str] | None:
        with suppress(OSError):
            if self._file:
                path = f"/proc/{os.getpid()}/fd/{self._file.fileno()}"
                return path, os.readlink(path)
        return None

    def __reduce__(self) -> tuple[Any, ...]:
        return _join, (self._address(), self is _shared)


def _address_space_left() -> int:
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    if limit == resource.RLIM_INFINITY:
        return sys.maxsize
    with suppress(OSError):
        limit -= int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
    return limit


def digest(data: bytes) -> bytes:
    """The key of the file whose content is `data`."""
    # xxhash gives up the GIL for 64 KB or more, and getting it back can take ten times as long as a small file.
    if not _PIECE < len(data) < 8 * _PIECE:
        return xxhash.xxh3_128_digest(data)
    hasher, content = xxhash.xxh3_128(), memoryview(data)
    for start in range(0, len(data), _PIECE):
        hasher.update(content[start : start + _PIECE])
    return hasher.digest()


_shared: Arena | None = None


def shared_arena() -> Arena:
    """This process's arena. Forked processes share it, and so do spawned ones that are sent a holder of it."""
    global _shared
    if _shared is None:
        default = min(machine.memory_limit() // 8, _MAX_DEFAULT_SIZE)
        _shared = Arena.create(megabytes(SIZE_VARIABLE, default, MAX_SIZE))
    return _shared


def _before_fork() -> None:
    """With a user's own dataset, only the workers may ever open an image. Each would then start an arena of its own."""
    with suppress(ValueError, OSError):  # they will raise it where it can be seen
        shared_arena()


os.register_at_fork(before=_before_fork)


def _reopen(address: tuple[str, str] | None) -> Arena | None:
    # The random name tells our arena from whatever a later process with the same id has open.
    with suppress(OSError):
        if address and address[1].startswith("/memfd:fastvision-index-") and os.readlink(address[0]) == address[1]:
            file = open(address[0], "r+b", buffering=0)  # noqa: SIM115
            return Arena(mmap.mmap(file.fileno(), 0), file)
    return None


def _join(address: tuple[str, str] | None, is_shared: bool) -> Arena:
    global _shared
    if not is_shared:
        return _reopen(address) or Arena.create(0)
    _shared = _shared or _reopen(address)
    return shared_arena()
