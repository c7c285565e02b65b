"""The `sampler` and `batch_sampler` of a loader that was given none. They show its next pass, and use up nothing."""

from collections.abc import Iterator
from typing import Any

from fastvision.loaders.sampling.schedule import Schedule


class OwnSampler:
    """This rank's indices."""

    def __init__(self, schedule: Schedule) -> None:
        self.data_source = schedule.options.dataset
        self._schedule = schedule

    def __eq__(self, other: object) -> bool:
        return isinstance(other, OwnSampler) and other._schedule is self._schedule

    def __hash__(self) -> int:
        return id(self._schedule)

    def __len__(self) -> int:
        return self._schedule.sample_count()

    def __iter__(self) -> Iterator[Any]:
        return (index for batch in _batches(self._schedule.with_all_samples()) for index in batch)

    def set_epoch(self, epoch: int) -> None:
        """Where Lightning, and programs written for DistributedSampler, set the loader's epoch."""
        self._schedule.progress.set_epoch(epoch)


class OwnBatchSampler:
    """This rank's batches of indices."""

    def __init__(self, schedule: Schedule, sampler: Any) -> None:
        self.sampler = sampler
        self.batch_size, self.drop_last = schedule.options.batch_size, schedule.options.drop_last
        self._schedule = schedule

    def __len__(self) -> int:
        return self._schedule.step_count()

    def __iter__(self) -> Iterator[list[Any]]:
        return _batches(self._schedule)


def _batches(schedule: Schedule) -> Iterator[list[Any]]:
    return (list(step.indices) for step in schedule.preview() if not step.is_empty)
