"""The seek indexes of all files seen so far, in memory that a job's processes share.

An index private to a process would never be hit: DataLoader's workers last one epoch, and ranks get other files in
each. The arena stops admitting when it is full, because evicting thrashes on shuffled epochs.
"""

import mmap
import os
from contextlib import suppress
from typing import Any

import xxhash

from fastvision import machine
from fastvision.checks import megabytes
from fastvision.image import _native

SIZE_VARIABLE = "FASTVISION_INDEX_MB"
_MAX_DEFAULT_SIZE = 8 << 30  # ImageNet needs 5 GB
_MAX_SIZE = 32 << 30  # the reach of the arena's links


class Arena:
    """Pages are taken as they fill, not up front. A pickled arena reopens the same memory while its owner lives."""

    def __init__(self, memory: mmap.mmap, file: Any = None) -> None:
        self._memory, self._file = memory, file

    @classmethod
    def create(cls, size: int) -> "Arena":
        size = max(size, mmap.PAGESIZE)
        if not hasattr(os, "memfd_create"):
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
        key = xxhash.xxh3_128_digest(data)
        index = _native.arena_find(self._memory, key)
        if index is None:
            index = _native.build_index(data) or b""
            _native.arena_add(self._memory, key, index)
        return index

    def _address(self) -> tuple[str, str] | None:
        with suppress(OSError):
            if self._file:
                path = f"/proc/{os.getpid()}/fd/{self._file.fileno()}"
                return path, os.readlink(path)
        return None

    def __reduce__(self) -> tuple[Any, ...]:
        return _join, (self._address(),)


_shared: Arena | None = None


def shared_arena() -> Arena:
    """This process's arena. A dataset holds it, so that it exists before workers fork, and travels to spawned ones."""
    global _shared
    if _shared is None:
        default = min(machine.memory_limit() // 8, _MAX_DEFAULT_SIZE)
        _shared = Arena.create(megabytes(SIZE_VARIABLE, default, _MAX_SIZE))
    return _shared


def _join(address: tuple[str, str] | None) -> Arena:
    global _shared
    if _shared is None and address:
        path, name = address
        # The random name tells our arena from whatever a later process with the same id has open.
        with suppress(OSError):
            if name.startswith("/memfd:fastvision-index-") and os.readlink(path) == name:
                file = open(path, "r+b", buffering=0)  # noqa: SIM115
                _shared = Arena(mmap.mmap(file.fileno(), 0), file)
    return shared_arena()
