"""Making one batch, the same way in a thread, in a process or in the caller."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, count, islice
from typing import Any, NamedTuple

from fastvision import randomness
from fastvision.loaders import order
from fastvision.loaders.collate import collate
from fastvision.loaders.columns import Batch, Habits, Memory
from fastvision.loaders.formats import BatchFormat, map_leaves
from fastvision.loaders.order import Step
from fastvision.randomness import begin_sample_on_globals, derive_seed
from fastvision.ranks import Place

_MAX_SUBSTITUTES = 100


class Task(NamedTuple):
    step: Step
    seed: int  # of the epoch
    spares: Sequence[Any] | None = None  # indices that may stand in for a bad one after the step's own; None raises


class Result(NamedTuple):
    batch: Any
    end: int
    skipped: list[tuple[Any, str]]  # an index and its error


@dataclass
class Work:
    """What a loader's workers need."""

    dataset: Any
    collate_fn: Callable[[list[Any]], Any] | None
    capacity: int  # of a full batch
    form: BatchFormat
    uses_globals: bool  # whether foreign code may draw from the global generators
    habits: Habits = field(default_factory=Habits)

    @property
    def begin_sample(self) -> Callable[[int], None]:
        """For a caller that has the global generators to itself."""
        return begin_sample_on_globals if self.uses_globals else randomness.begin_sample

    def run(self, task: Task, memory: Memory) -> Result | None:
        making = Making(self, task, memory, self.begin_sample)
        for row in range(len(task.step.indices)):
            making.load(row)
        return making.finish()


class Making:
    """One batch on its way. Any thread may `load` a row; `finish` follows the last."""

    def __init__(self, work: Work, task: Task, memory: Memory, begin_sample: Callable[[int], None]) -> None:
        self._work, self._task, self._begin_sample = work, task, begin_sample
        self._samples: list[Any] = [None] * len(task.step.indices)
        self._skipped: dict[int, tuple[Any, str]] = {}
        self._batch = (
            None if work.collate_fn else Batch(len(self._samples), work.capacity, memory, work.habits, work.form)
        )

    def load(self, row: int) -> None:
        index = self._task.step.indices[row]
        try:
            self._load(row, index)
        except Exception as error:
            error.add_note(f"While loading sample {index!r}.")
            if isinstance(error, StopIteration):
                raise RuntimeError("The dataset raised StopIteration, which would end the epoch early") from error
            if self._task.spares is None or isinstance(error, MemoryError) or not self._substitute(row):
                raise
            self._skipped[row] = index, f"{type(error).__name__}: {error}"

    def _load(self, row: int, index: Any) -> None:
        step, seed, _ = self._task
        self._begin_sample(derive_seed(seed, step.positions[row]))
        dataset = self._work.dataset
        self._samples[row] = self._batch.load(row, dataset, index) if self._batch else dataset[index]

    def _substitute(self, row: int) -> bool:
        """Only indices that the sampler gave may stand in: any other might belong to the validation set."""
        indices = self._task.step.indices
        for index in islice(chain(indices[row + 1 :], indices[:row], self._task.spares or ()), _MAX_SUBSTITUTES):
            try:
                self._load(row, index)
                return True
            except Exception:
                continue
        return False

    def finish(self) -> Result:
        work, (step, seed, _), samples = self._work, self._task, self._samples
        self._samples, self._batch = [], None
        self._begin_sample(derive_seed(seed, ~step.positions[0]))
        batch = work.collate_fn(samples) if work.collate_fn else collate(samples, work.form)
        if step.is_empty:
            batch = map_leaves(lambda leaf: leaf[:0] if hasattr(leaf, "shape") else leaf, batch)
        skipped = [self._skipped[row] for row in sorted(self._skipped)]
        return Result(work.form.pinned(work.form.applied(batch)), step.end, skipped)


class _Itself:
    def __getitem__(self, sample: Any) -> Any:
        return sample


class Reading(NamedTuple):
    """Asks for the next batch of an iterable dataset."""

    epoch: int
    seed: int
    start: int
    place: Place  # among the ranks that read the same stream


@dataclass
class StreamWork(Work):
    drop_last: bool = False
    _reading: Reading | None = None
    _steps: Iterator[Step] | None = None

    def run(self, reading: Reading, memory: Memory) -> Result | None:  # type: ignore[override]
        """None after the last."""
        if self._steps is None or reading != self._reading:
            samples = self._samples(reading)
            self._steps = order.deal_samples(samples, reading.start, self.capacity, reading.place, self.drop_last, True)
            self._reading = reading
        step = next(self._steps, None)
        work = Work(_Itself(), self.collate_fn, self.capacity, self.form, self.uses_globals)
        return step and work.run(Task(step, reading.seed), memory)

    def _samples(self, reading: Reading) -> Iterator[Any]:
        if hasattr(self.dataset, "set_epoch"):
            self.dataset.set_epoch(reading.epoch)
        self.begin_sample(reading.seed)
        stream = iter(self.dataset)
        for position in count():
            self.begin_sample(derive_seed(reading.seed, position))
            try:
                yield next(stream)
            except StopIteration:
                return
