"""Making one batch, the same way in a thread, in a process or in the caller."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from itertools import chain, islice
from typing import Any, NoReturn

from fastvision.image import arrays
from fastvision.image.deferred import deferral
from fastvision.loaders import inspection
from fastvision.loaders.batching import collate
from fastvision.loaders.batching.columns import Columns, Memory
from fastvision.loaders.batching.gathering import gathered
from fastvision.loaders.batching.gpu_fields import GpuFields, NeedsCpuError
from fastvision.loaders.batching.images import with_images_deferred
from fastvision.loaders.caching import FrozenRandomnessError
from fastvision.loaders.workers.seeding import Seeder
from fastvision.loaders.workers.work import Result, StoppedError, Task, Work
from fastvision.randomness import derive_seed

_MAX_SUBSTITUTES = 100
_MAX_GROUP = 8  # their files still fit in a core's cache
_MAX_PLANNING_SECONDS = 0.002  # slower samples hold decoded pixels, of which there should be few at a time
_NOT_A_BAD_SAMPLE = (MemoryError, FrozenRandomnessError, NeedsCpuError)


def build(
    work: Work, task: Task, memory: Memory, seeder: Seeder, is_stopping: Callable[[], bool], samples: Any = None
) -> Result:
    """The whole batch. A stream passes its `samples`."""
    if work.gathers:
        with suppress(Exception):  # loading them one by one will name the sample, or skip it
            batch = gathered(work.dataset, task.step.indices, work.form)
            return Result(_delivered(batch, work, task), task.step.end, {}, {})
    try:
        builder = BatchBuilder(work, task, memory)
        with deferring(work, task.on_cpu):
            if work.reads_batches:
                samples = builder.read_batch(seeder)
            if samples is not None:
                builder.take(samples)
            else:
                for rows in row_groups(work, len(task.step.indices)):
                    if is_stopping():
                        raise StoppedError
                    builder.load_group(rows, seeder)
        return builder.finish(seeder)
    except NeedsCpuError:
        given = None if work.reads_batches else samples
        return build(work, task._replace(on_cpu=True), memory, seeder, is_stopping, given)
    finally:
        seeder.end_batch()


def _delivered(batch: Any, work: Work, task: Task) -> Any:
    return work.form.pinned(work.form.applied(collate.emptied(batch) if task.step.is_empty else batch))


def row_groups(work: Work, size: int, workers: int = 1) -> list[range]:
    """The parts of a batch that `workers` share. Users' code gets its samples one at a time."""
    step = 1 if work.is_foreign or work.cache else min(_MAX_GROUP, math.ceil(size / workers))
    return [range(first, min(first + step, size)) for first in range(0, size, step)]


def deferring(work: Work, on_cpu: bool = False) -> AbstractContextManager[Any]:
    """Lets transforms leave their last step to the batch, where no code of the user's would see that."""
    if work.collate_fn or not work.is_batched:
        return nullcontext()
    if not work.is_foreign:
        return arrays.deferring()
    return arrays.deferring(stand_ins=True) if _uses_stand_ins(work) and not on_cpu else nullcontext()


def _uses_stand_ins(work: Work) -> bool:
    """They put off a damaged file's error, which users' code may catch, so it must be possible to redo a sample."""
    can_redo = not inspection.is_iterable(work.dataset) or inspection.is_ours(work.dataset)
    return work.is_foreign and work.renders_on_gpu and not work.cache and can_redo


@contextmanager
def _not_deferring() -> Iterator[None]:
    was_on, deferral.is_on = deferral.is_on, False
    try:
        yield
    finally:
        deferral.is_on = was_on


class BatchBuilder:
    """One batch on its way. Unless it is for the GPU, any thread may load a group. `finish` follows the last."""

    def __init__(self, work: Work, task: Task, memory: Memory) -> None:
        self._work, self._task = work, task
        size = len(task.step.indices)
        self._samples: Any = [None] * size
        self._skipped: dict[int, str] = {}
        self._stand_ins: dict[int, Any] = {}
        is_ours_to_collate = work.is_batched and not work.collate_fn
        is_for_gpu = work.renders_on_gpu and not (task.on_cpu or task.step.is_empty)
        self._columns = Columns(size, memory, work.form) if is_ours_to_collate else None
        self._gpu_fields = GpuFields(size, memory, work.form, work.images_on_gpu) if is_for_gpu else None

    def load_group(self, rows: range, seeder: Seeder) -> None:
        """Plans all the rows and then renders them, so that each of the two finds its code in the CPU's caches."""
        if len(rows) == 1:
            self._load_or_recover(rows.start, seeder)
            return
        planned: dict[int, Any] = {}
        deadline = time.perf_counter() + _MAX_PLANNING_SECONDS
        with suppress(Exception):  # loading that row alone will meet the error again
            for row in rows:
                planned[row] = self._fetched(row, self._task.step.indices[row], seeder)
                if time.perf_counter() > deadline:
                    break
        for row in rows:
            if row in planned:
                with suppress(Exception):
                    self._samples[row] = self._placed(planned.pop(row), row)
                    continue
            self._load_or_recover(row, seeder)

    def _load_or_recover(self, row: int, seeder: Seeder) -> None:
        index = self._task.step.indices[row]
        try:
            self._load(row, index, seeder)
        except Exception as error:
            self._recover(row, error, lambda spare: self._load(row, spare, seeder))

    def _fetched(self, row: int, index: Any, seeder: Seeder) -> Any:
        work = self._work
        seeder.begin_sample(derive_seed(self._task.seed, self._task.step.positions[row]), index)
        return work.cache.get(index, work.dataset.__getitem__) if work.cache else work.dataset[index]

    def _load(self, row: int, index: Any, seeder: Seeder) -> None:
        sample = self._fetched(row, index, seeder)
        try:
            self._samples[row] = self._placed(sample, row)
        except OSError:
            if not (self._work.is_foreign and deferral.is_on):
                raise
        else:
            return
        with _not_deferring():  # so that the error arises where the dataset may catch it
            self._load(row, index, seeder)

    def _placed(self, sample: Any, row: int) -> Any:
        form = self._work.form
        if self._gpu_fields and not form.normalize and (placed := self._gpu_fields.add_labelled(sample)):
            return placed
        if form.converts_images:
            sample = with_images_deferred(sample, form)
        if self._columns is None:
            return sample
        if self._gpu_fields is None:
            return self._columns.place(sample, row)
        sample, images = self._gpu_fields.split(sample)
        sample = self._columns.place(sample, row)
        self._gpu_fields.add(images)
        return sample

    def read_batch(self, seeder: Seeder) -> Any:
        """Through `__getitems__`. If that fails, single samples show which are bad."""
        work, indices = self._work, list(self._task.step.indices)

        def read(wanted: list[Any]) -> Any:
            seeder.begin_batch_read(derive_seed(self._task.seed, self._task.step.positions[0]))
            return (
                work.cache.get(wanted, work.dataset.__getitems__) if work.cache else work.dataset.__getitems__(wanted)
            )

        try:
            return read(indices)
        except Exception as error:
            if work.on_error == "raise" or isinstance(error, _NOT_A_BAD_SAMPLE):
                _reraise(error, f"While loading the samples {indices!r}.")
        for row, index in enumerate(indices):
            try:
                read([index])
            except Exception as error:
                self._recover(row, error, lambda spare: read([spare]))
        kept = [self._stand_ins.get(row, indices[row]) for row in self._kept_rows()]
        return read(kept) if kept else []

    def take(self, samples: Any) -> None:
        """Samples that were loaded elsewhere. A `collate_fn` gets them as they are, as they may be anything."""
        if self._work.collate_fn or not isinstance(samples, Sequence) or len(samples) != len(self._kept_rows()):
            self._samples, self._columns, self._gpu_fields = samples, None, None
            return
        try:
            self._samples = [self._placed(sample, row) for sample, row in zip(samples, self._kept_rows(), strict=True)]
        except OSError:
            if self._work.is_foreign and deferral.is_on:
                raise NeedsCpuError from None  # where the dataset may catch it
            raise

    def _recover(self, row: int, error: Exception, load: Callable[[Any], Any]) -> None:
        """Raises, drops the row, or loads another. Any index but the sampler's might belong to the validation set."""
        indices, on_error = self._task.step.indices, self._work.on_error
        if on_error != "raise" and not isinstance(error, (*_NOT_A_BAD_SAMPLE, StopIteration)):
            self._skipped[row] = f"{type(error).__name__}: {error}"
            if on_error == "drop":
                return
            for spare in islice(chain(indices[row + 1 :], indices[:row], self._task.spares), _MAX_SUBSTITUTES):
                try:
                    load(spare)
                except _NOT_A_BAD_SAMPLE:
                    raise
                except Exception:
                    continue
                self._stand_ins[row] = spare
                return
        _reraise(error, f"While loading sample {indices[row]!r}.")

    def _kept_rows(self) -> Sequence[int]:
        rows = range(len(self._task.step.indices))
        return [row for row in rows if row not in self._skipped or row in self._stand_ins] if self._skipped else rows

    def finish(self, seeder: Seeder) -> Result:
        work, step, kept = self._work, self._task.step, self._kept_rows()
        samples, columns, gpu_fields = self._samples, self._columns, self._gpu_fields
        self._samples = self._columns = self._gpu_fields = None  # so that only the batch keeps its memory
        if not kept:
            return Result(None, step.end, self._skipped, {}, has_batch=False)
        if len(kept) < len(step.indices):
            samples = samples if work.reads_batches else [samples[row] for row in kept]
            if columns:
                columns.keep(kept)
        seeder.begin_collation(derive_seed(self._task.seed, ~step.positions[0]))
        batch = _delivered(self._collated(samples), work, self._task)
        return Result(batch, step.end, self._skipped, self._stand_ins, gpu_fields.finish() if gpu_fields else None)

    def _collated(self, samples: Any) -> Any:
        work = self._work
        if not work.collate_fn:
            return collate.collate(samples, work.form) if work.is_batched else collate.convert(samples[0], work.form)
        try:
            return work.collate_fn(samples if work.is_batched else samples[0])
        except StopIteration as error:
            _reraise(error, "In collate_fn.")


def _reraise(error: Exception, note: str) -> NoReturn:
    error.add_note(note)
    if isinstance(error, StopIteration):
        raise RuntimeError("Loading raised StopIteration, which would end the epoch early") from error
    raise error
