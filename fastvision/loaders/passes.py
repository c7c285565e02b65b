"""One pass over a loader. Passes are classes, as a generator would end with the first error that the user catches."""

import os
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import count
from typing import Any

from fastvision.loaders.inspection import length_of
from fastvision.loaders.preparing import PassOptions, WorkerGroup, prepare
from fastvision.loaders.queueing import BatchQueue, result_of
from fastvision.loaders.resources import Resources
from fastvision.loaders.sampling.order import Step
from fastvision.loaders.statistics import Recorder
from fastvision.loaders.workers.work import Reading, Result, Task
from fastvision.randomness import derive_seed

_USUAL_SKIPPED_SHARE, _ALWAYS_SKIPPABLE = 0.01, 10

_pass_ids = count()


class Batches(Iterator[Any]):
    """It binds its rank and epoch at the first `next`, as Lightning calls `iter` before `set_epoch`."""

    def __init__(self, options: PassOptions, resources: Resources, recorder: Recorder) -> None:
        self._options, self._resources, self._recorder = options, resources, recorder
        self._pass: _Pass | None = None

    def __len__(self) -> int:
        return self._options.schedule.step_count()

    def __next__(self) -> Any:
        if self._pass is None:
            kind = _StreamPass if self._options.schedule.options.is_iterable else _IndexedPass
            self._pass = kind(self._options, self._resources, self._recorder)
        return self._pass.next_batch()


class _Pass(ABC):
    def __init__(self, options: PassOptions, resources: Resources, recorder: Recorder) -> None:
        recorder.begin_pass()
        self._options, self._recorder, self._pid = options, recorder, os.getpid()
        self._progress = options.schedule.progress
        options.schedule.sharding()  # raises before an epoch is used up
        pipeline = prepare(options)
        self._epoch = options.schedule.begin(options.workers.timeout)
        self._start, self._gpu, self._is_foreign = self._epoch.start, pipeline.gpu, pipeline.work.is_foreign
        self._step_count = pipeline.steps
        self._look_ahead()
        group = WorkerGroup(options, pipeline, resources, self._epoch.seed)
        self._plan = group.plan
        self._queue = BatchQueue(group, pipeline.gpu, options.workers.timeout, recorder.statistics)
        self._has_ended = False
        weakref.finalize(self, _abandon, self._queue, self._pid)

    def _look_ahead(self) -> None:  # noqa: B027
        """What has to happen before workers copy the dataset."""

    def next_batch(self) -> Any:
        if os.getpid() != self._pid:
            raise RuntimeError("This pass began before a fork, and its workers are the parent's. Call iter() again.")
        result = None if self._has_ended else self._next_result()
        if result is None:
            self._end()
            raise StopIteration
        self._recorder.note_batch()
        if self._gpu:
            self._gpu.hand_over(result.batch)
        return result.batch

    @abstractmethod
    def _next_result(self) -> Result | None:
        """None after the last."""

    def _end(self) -> None:
        if not self._has_ended:
            self._has_ended = True
            self._progress.end_pass(self._start)
            self._queue.close(has_ended=True)


def _abandon(queue: BatchQueue, pid: int) -> None:
    if pid == os.getpid():
        queue.close()


class _IndexedPass(_Pass):
    def _look_ahead(self) -> None:
        self._upcoming: Step | None = None
        self._is_exhausted = False
        self._previous = self._draw()  # a sampler may prepare the dataset as it begins
        self._submitted = 0
        self._position = self._start.position

    def _next_result(self) -> Result | None:
        while True:
            self._fill()
            if not self._queue:
                return None
            job = self._queue.pop()
            assert isinstance(job.task, Task)
            step = job.task.step
            self._note_step(step)
            if not self._queue and self._is_exhausted:  # Lightning never asks for the batch after the last
                self._end()
            result = result_of(job)
            self._note_skipped(step, result)
            if result.has_batch:
                return result

    def _draw(self) -> Step | None:
        """The step that is to be submitted next."""
        if self._upcoming is None and not self._is_exhausted:
            self._upcoming = next(self._epoch.steps, None)
            self._is_exhausted = self._upcoming is None
        return self._upcoming

    def _fill(self) -> None:
        """The sampler is read no earlier than needed, as it may follow the training, or change the dataset."""
        while len(self._queue) < self._plan.window and (step := self._draw()):
            self._upcoming = None
            try:
                if self._options.workers.on_error == "skip":
                    self._draw()  # for spares
            finally:  # a sampler's error costs none of the batches before it
                self._submit(step)
        if self._step_count is not None and (self._start.position or self._submitted >= self._step_count):
            self._draw()  # to know the last batch as such

    def _submit(self, step: Step) -> None:
        spares: list[Any] = []
        if self._options.workers.on_error == "skip" and self._previous:
            spares = [*self._previous.indices, *(self._upcoming or step).indices]
        # Users' code may keep something in each worker, so it gets batches in DataLoader's turns.
        worker = self._submitted % self._plan.count if self._is_foreign and self._plan.count else None
        self._queue.submit(Task(step, self._epoch.seed, spares), worker)
        self._previous = step
        self._submitted += 1

    def _note_step(self, step: Step) -> None:
        indices = [] if step.is_empty else list(step.indices)
        dealt, self._position = step.end - self._position, step.end
        is_ours_alone = self._options.schedule.deal == "batches"
        ranks = self._options.schedule.trainer_place if self._options.schedule.deal == "parts" else None
        world_size = (ranks or self._epoch.sharding.dealt).world_size
        self._progress.batch_weight = 1.0 if is_ours_alone else len(indices) * world_size / dealt
        self._progress.batch_indices = indices
        self._progress.note_delivery(self._start, step.end)

    def _note_skipped(self, step: Step, result: Result) -> None:
        if not result.skipped:
            return
        options, skipped = self._options.workers, self._recorder.statistics.skipped
        for row, error in sorted(result.skipped.items()):
            self._recorder.note_skipped(step.indices[row], error, is_replaced=row in result.stand_ins)
        rows = enumerate(self._progress.batch_indices)
        kept = [(row, index) for row, index in rows if row in result.stand_ins or row not in result.skipped]
        self._progress.batch_indices = [result.stand_ins.get(row, index) for row, index in kept]
        if options.max_skipped is None and options.on_error == "drop":
            return
        dataset = self._options.schedule.options.dataset
        samples = (length_of(dataset) or step.end) / self._epoch.sharding.job.world_size
        usual = max(_USUAL_SKIPPED_SHARE * samples, _ALWAYS_SKIPPABLE)
        if len(skipped) > (usual if options.max_skipped is None else options.max_skipped * samples):
            raise OSError(
                f"{len(skipped)} of this process's {samples:.0f} samples have failed to load, the last with {error} "
                "Mend the files, or raise max_skipped."
            )


class _StreamPass(_Pass):
    """Where one sequence of samples is dealt, the position counts them. Otherwise it counts this rank's batches."""

    def _look_ahead(self) -> None:
        self._readers: int | None = None
        self._ended: set[int] = set()
        self._batches_read = self._batches_delivered = 0
        self._reading: Reading | None = None
        self._is_due: list[int] = []

    def _next_result(self) -> Result | None:
        result = self._next_own_result()
        if self._epoch.sharding.is_already_divided:
            result = self._in_step_with_other_ranks(result)
        if result is not None:
            self._batches_delivered += 1
            self._progress.note_delivery(self._start, self._position_after(result))
        return result

    def _next_own_result(self) -> Result | None:
        if self._reading is None:
            self._reading = self._first_reading()
            self._is_due = [0]
        while True:
            for worker in self._is_due:
                self._queue.submit(self._reading, worker)
            self._is_due = []
            if not self._queue:
                return None
            job = self._queue.pop()
            worker = job.worker or 0
            if worker in self._ended:
                continue
            self._is_due = [worker]
            result = result_of(job)
            if self._readers is None:
                self._learn_readers(result.readers)
            if not result.has_batch:
                self._ended.add(worker)
                self._is_due = [each for each in self._is_due if each != worker]
                continue
            self._batches_read += 1
            if self._position_after(result) > self._start.position:
                return result

    def _first_reading(self) -> Reading:
        options, start, shards = self._options.schedule.options, self._start, self._epoch.sharding
        workers = max(self._plan.count, 1)
        readers = start.readers if start.position else None
        if start.position and not readers and not options.shards_itself:
            readers = 1
        if readers and readers not in (1, workers):
            raise ValueError(
                f"The state is from the middle of a stream that {readers} workers divided among themselves. "
                f"Pass num_workers={readers}, or start the epoch afresh with set_epoch({start.epoch}, 0)."
            )
        if not readers and (workers == 1 or self._options.workers.worker_init_fn):
            readers = workers  # worker_init_fn may divide the stream without asking
        is_keyed_by_rank = start.seeds_each_sample and options.shards_itself  # as version 1 had it
        counts_samples = readers == 1 and not options.shards_itself
        return Reading(
            pass_id=next(_pass_ids),
            epoch=start.epoch,
            source_epoch=self._progress.link.known_epoch,
            seed=derive_seed(self._epoch.seed, shards.job.rank) if is_keyed_by_rank else self._epoch.seed,
            start=start.position if counts_samples else 0,
            batch_size=options.batch_size,
            drop_last=options.drop_last,
            dealt=shards.dealt,
            own_part_of=shards.job if shards.is_already_divided else None,
            readers=readers,
            seeds_each_sample=bool(start.seeds_each_sample),
        )

    def _learn_readers(self, readers: int) -> None:
        """From the first worker's first batch. The others then join, and all take turns as under DataLoader."""
        assert self._reading
        self._readers, self._reading = readers, self._reading._replace(readers=readers)
        self._start = self._start._replace(readers=readers)
        depth = self._options.workers.prefetch_factor if self._plan.count else 1
        self._is_due = [*range(1, readers), 0] * depth

    def _position_after(self, result: Result) -> int:
        is_one_sequence = self._readers == 1 and not self._options.schedule.options.shards_itself
        return result.end if is_one_sequence else self._batches_read

    def _in_step_with_other_ranks(self, result: Result | None) -> Result | None:
        """The first batch needs no vote, so that one rank may look at it alone."""
        ranks, (rank, world_size) = self._epoch.ranks, self._epoch.sharding.job
        if ranks is None:
            return result
        if not self._batches_delivered and not self._start.position:
            if result is None:
                raise ValueError(f"The stream of rank {rank} has no batch, so the others would wait for it for ever.")
            return result
        with_batch = ranks.count_with_batch(result is not None)
        if with_batch in (0, world_size) or self._options.schedule.options.drop_last:
            return result if with_batch == world_size else None
        self._end()
        raise ValueError(
            f"The ranks' streams differ in length: after {self._batches_delivered} batches, {world_size - with_batch} "
            f"of {world_size} have ended. Give them equal parts, or pass drop_last=True to end with the shortest. "
            "If the ranks need not stay in step, pass rank=0, world_size=1."
        )
