"""The `sampler` and `batch_sampler` of a loader that was given none. They show its next pass, and use up nothing."""

from collections.abc import Iterator
from typing import Any

from fastvision.checks import check_whole
from fastvision.loaders.sampling.schedule import Schedule


class OwnSampler:
    """This rank's indices."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule

    @property
    def data_source(self) -> Any:
        """The dataset."""
        return self._schedule.options.dataset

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
    """This rank's batches of indices. As with torch's, `batch_size` and `drop_last` may be set between passes."""

    def __init__(self, schedule: Schedule, sampler: Any) -> None:
        self._schedule, self._sampler = schedule, sampler

    @property
    def sampler(self) -> Any:
        """The loader's."""
        return self._sampler

    @property
    def batch_size(self) -> int | None:
        """Of the next pass."""
        return self._schedule.options.batch_size

    @batch_size.setter
    def batch_size(self, size: int) -> None:
        check_whole("batch_size", size, 1)
        self._schedule.options.batch_size = size

    @property
    def drop_last(self) -> bool:
        """Of the next pass."""
        return self._schedule.options.drop_last

    @drop_last.setter
    def drop_last(self, drops: bool) -> None:
        self._schedule.options.drop_last = drops

    def __len__(self) -> int:
        return self._schedule.step_count()

    def __iter__(self) -> Iterator[list[Any]]:
        return _batches(self._schedule)


def _batches(schedule: Schedule) -> Iterator[list[Any]]:
    return (list(step.indices) for step in schedule.preview() if not step.is_empty)
