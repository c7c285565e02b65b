"""What workers are asked to do, and what they answer."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastvision.image import gpu
from fastvision.loaders.batching.formats import BatchFormat
from fastvision.loaders.caching import SampleCache
from fastvision.loaders.options import OnError
from fastvision.loaders.sampling.order import Step
from fastvision.loaders.workers.seeding import GeneratorUse
from fastvision.ranks import RankInfo

GRACE_SECONDS = 5  # for the sample in hand, when a worker is to stop


@dataclass(frozen=True)
class Work:
    """What stays the same for a worker's life."""

    dataset: Any
    is_batched: bool
    reads_batches: bool  # through `__getitems__`
    collate_fn: Callable[[Any], Any] | None
    form: BatchFormat
    generator_use: GeneratorUse
    on_error: OnError
    cache: SampleCache | None
    renders_on_gpu: bool
    gathers: bool = False  # whether its samples are ready in memory, and small
    images_on_gpu: np.ndarray | None = None  # the dataset's own array, of which the GPU has a copy
    source_epoch: int | None = None  # the one that a stream had when the worker copied it

    @property
    def uses_globals(self) -> bool:
        return self.generator_use != "keyed" or self.collate_fn is not None

    @property
    def builds_whole_batches(self) -> bool:
        """Whether one worker has to make all of a batch."""
        return self.reads_batches or self.renders_on_gpu or self.gathers

    @property
    def is_foreign(self) -> bool:
        return self.generator_use == "any"


class Task(NamedTuple):
    """Asks for one batch of a map-style dataset."""

    step: Step
    seed: int  # of the epoch
    spares: Sequence[Any] = ()  # indices that may stand in for a bad one, after the step's own
    on_cpu: bool = False  # even if the work is for the GPU


class Reading(NamedTuple):
    """Asks for the next batch of an iterable dataset. It is the same throughout a pass."""

    pass_id: int
    epoch: int
    source_epoch: int | None  # for the stream's own `set_epoch`
    seed: int
    start: int
    batch_size: int | None
    drop_last: bool
    dealt: RankInfo  # among the ranks that read the same samples
    own_part_of: RankInfo | None  # the rank, if the stream gives only that rank's samples
    readers: int | None  # None: all workers if the stream asks which of them it is in, and otherwise one
    seeds_each_sample: bool  # the global generators alone, as for states of version 1


class Result(NamedTuple):
    batch: Any
    end: int
    skipped: dict[int, str]  # rows of the step, and their errors
    stand_ins: dict[int, Any]  # rows, and the indices that were loaded for them
    lowered: gpu.Lowered | None = None  # what the GPU is to render for the batch's placeholders
    readers: int = 1  # the workers among which a stream divides itself
    has_batch: bool = True  # False if a stream has ended, or every sample was dropped


class Workers(Protocol):
    def submit(self, task: Task | Reading, worker: int | None = None) -> Future[Result]: ...

    def stop(self) -> None: ...


class StoppedError(BaseException):
    """Unwinds a worker between two samples."""
