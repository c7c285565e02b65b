"""What a loader keeps from pass to pass: warm memory, cached samples, and idle workers."""

import os
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

from fastvision.image.arena import Arena
from fastvision.loaders.batching.pool import shared_pool
from fastvision.loaders.batching.slabs import SlabPool
from fastvision.loaders.fingerprint import fingerprint
from fastvision.loaders.workers.processes import Processes


class Resources:
    """Shared by a loader and its views. A pickled copy starts empty, and so does a forked one but for the cache."""

    def __init__(self) -> None:
        self.buffers = shared_pool()
        self._cached_dataset: bytes | None = None  # its fingerprint
        self._cache: tuple[int, Arena] | None = None
        self._idle: tuple[Processes, Hashable] | None = None
        self._pid, self._slabs = os.getpid(), SlabPool()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Resources, ()

    def slabs(self) -> SlabPool:
        self._notice_fork()
        return self._slabs

    def cache(self, size: int, dataset_fingerprint: bytes) -> Arena:
        """An empty one if the dataset has changed."""
        if self._cache is None or self._cache[0] != size or dataset_fingerprint != self._cached_dataset:
            self._cache, self._cached_dataset = (size, Arena.create(size)), dataset_fingerprint
        return self._cache[1]

    @contextmanager
    def reading(self, dataset: Any) -> Iterator[None]:
        """What a dataset changes in itself meanwhile, such as a counter, does not empty the cache."""
        is_as_cached = fingerprint(dataset) == self._cached_dataset
        try:
            yield
        finally:
            self._cached_dataset = fingerprint(dataset) if is_as_cached else None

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
