"""What a loader keeps from pass to pass: warm memory, cached samples, and idle workers."""

import os
from collections.abc import Hashable

from fastvision.image.arena import Arena
from fastvision.loaders.batching.pool import shared_pool
from fastvision.loaders.batching.slabs import SlabPool
from fastvision.loaders.workers.processes import Processes


class Resources:
    """Shared by a loader and its views. A pickled copy starts empty, and so does a forked one but for the cache."""

    def __init__(self) -> None:
        self.buffers = shared_pool()
        self.cache_fingerprint: bytes | None = None  # of the dataset that the cached samples are from
        self._cache: tuple[int, Arena] | None = None
        self._idle: tuple[Processes, Hashable] | None = None
        self._pid, self._slabs = os.getpid(), SlabPool()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Resources, ()

    def slabs(self) -> SlabPool:
        self._notice_fork()
        return self._slabs

    def cache(self, size: int, fingerprint: bytes) -> Arena:
        """An empty one if the dataset has changed."""
        if self._cache is None or self._cache[0] != size or fingerprint != self.cache_fingerprint:
            self._cache, self.cache_fingerprint = (size, Arena.create(size)), fingerprint
        return self._cache[1]

    def keep_workers(self, workers: Processes, key: Hashable) -> None:
        """`key` says what they were started for."""
        self._idle = workers, key

    def take_workers(self, key: Hashable) -> Processes | None:
        self._notice_fork()
        idle, self._idle = self._idle, None
        if idle and idle[1] == key and idle[0].is_whole:
            return idle[0]
        if idle:
            idle[0].stop()
        return None

    def _notice_fork(self) -> None:
        if self._pid != os.getpid():
            self._pid, self._slabs, self._idle = os.getpid(), SlabPool(), None
