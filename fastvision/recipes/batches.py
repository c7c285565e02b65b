"""The batches of one of a run's processes."""

import time
from collections.abc import Iterator
from itertools import repeat
from typing import Any

import numpy as np

from fastvision.loaders import Loader
from fastvision.randomness import derive_seed
from fastvision.recipes import targets
from fastvision.recipes.data import Data, Subset
from fastvision.recipes.engine import Batch, Engine, Feed
from fastvision.recipes.schedule import Schedule


class _SubsetRandomSampler:
    def __init__(self, indices: np.ndarray) -> None:
        self._indices = indices

    def __len__(self) -> int:
        return len(self._indices)

    def __iter__(self) -> Iterator[int]:
        return map(int, np.random.permutation(self._indices))  # the loader seeds this for each epoch


class Batches:
    """Loads this process's share of a run's data, on the engine's GPU if it has one.

    Args:
        engine: Says which share that is, and where batches go.
        schedule: The run's.
        data: The run's.
    """

    def __init__(self, engine: Engine, schedule: Schedule, data: Data) -> None:
        self._engine, self._schedule, self._config, self._data = engine, schedule, schedule.config, data
        self._class_count = len(data.classes)
        self._waited = 0.0
        self._validation: Loader | None = None
        if data.validation and (feed := engine.validation_feed):
            own = data.validation.indices[feed.place.rank :: feed.place.world_size].tolist()
            if own:
                self._validation = self._loader(data.validation, feed, sampler=own, rank=0, world_size=1)

    def training(self, start: int) -> Iterator[Batch]:
        """The micro-batches of all remaining updates. A process that loads no data gets none.

        Args:
            start: How many updates have been made.
        """
        subset, feed = self._data.training, self._engine.training_feed
        if feed is None:
            return
        began = time.perf_counter()
        for batch in self._synthetic(feed) if subset is None else self._loaded(subset, feed, start):
            self._waited += time.perf_counter() - began
            yield batch
            began = time.perf_counter()

    def validation(self) -> Iterator[Batch]:
        """One pass, with one-hot targets."""
        if self._validation is not None:
            for images, labels in self._validation:
                yield images, targets.one_hot(labels, self._class_count)

    def take_waiting_time(self) -> float:
        """The seconds spent waiting for training batches since the last call."""
        waited, self._waited = self._waited, 0.0
        return waited

    def _loader(self, subset: Subset, feed: Feed, **options: Any) -> Loader:
        return Loader(subset.dataset, feed.batch_size, seed=self._config.seed, device=feed.device, **options)

    def _synthetic(self, feed: Feed) -> Iterator[Batch]:
        config = self._config
        random, size = np.random.default_rng(config.seed), feed.batch_size
        images = random.standard_normal((size, config.image_size, config.image_size, 3), np.float32)
        batch = images, targets.one_hot(random.integers(self._class_count, size=size), self._class_count)
        return repeat(self._engine.on_device(batch) if config.synthetic_data == "device" else batch)

    def _loaded(self, subset: Subset, feed: Feed, start: int) -> Iterator[Batch]:
        config, schedule, place = self._config, self._schedule, feed.place
        sampler = _SubsetRandomSampler(subset.indices)
        loader = self._loader(
            subset, feed, sampler=sampler, drop_last=True, rank=place.rank, world_size=place.world_size
        )
        for epoch in range(start // schedule.per_epoch, config.num_epochs):
            done = max(start - epoch * schedule.per_epoch, 0)
            loader.set_epoch(epoch, done * schedule.global_batch)
            numbers = range(done * schedule.accumulation, schedule.per_epoch * schedule.accumulation)
            for number, (images, labels) in zip(numbers, loader, strict=False):
                seed = derive_seed(config.seed, epoch, number, place.rank)
                yield targets.augmented(images, labels, self._class_count, config, seed)
