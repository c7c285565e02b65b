"""One pass over a loader."""

import logging
import math
import os
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from itertools import count
from typing import TYPE_CHECKING, Any

from fastvision.image.arena import lookups
from fastvision.loaders.arrangement import Arrangement, Workers, arrange, splits_by_rank
from fastvision.loaders.formats import BatchFormat
from fastvision.loaders.order import Step
from fastvision.loaders.processes import Processes
from fastvision.loaders.schedule import Progress
from fastvision.loaders.work import Reading, Result, Task
from fastvision.randomness import derive_seed
from fastvision.ranks import Place

if TYPE_CHECKING:
    from fastvision.loaders.loader import Loader

STALL_SECONDS = 120
_USUAL_SKIPPED_SHARE, _ALWAYS_SKIPPABLE = 0.01, 10

logger = logging.getLogger("fastvision")


@dataclass
class Statistics:
    """Of a loader's latest pass."""

    batches: int = 0
    seconds: float = 0
    waited_seconds: float = 0
    index_hits: int = 0  # of all loaders in this process, during the pass
    index_misses: int = 0
    skipped: dict[Any, str] = field(default_factory=dict)  # an index and its error

    @property
    def waiting_share(self) -> float:
        return self.waited_seconds / self.seconds if self.seconds else 0


class Batches(Iterator[Any]):
    """It binds its rank and epoch at the first `next`, as Lightning calls `iter` before `set_epoch`."""

    def __init__(self, loader: "Loader", form: BatchFormat) -> None:
        self._loader, self._form = loader, form
        self._batches: Iterator[Any] | None = None

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        if self._batches is None:
            self._pid, self._batches = os.getpid(), _Pass(self._loader, self._form).batches()
        if os.getpid() != self._pid:
            raise RuntimeError("This pass began before a fork, and its workers are the parent's. Call iter() again.")
        return next(self._batches)


class _Pass:
    def __init__(self, loader: "Loader", form: BatchFormat) -> None:
        self._began, self._lookups = time.perf_counter(), (lookups.hits, lookups.misses)
        self._loader, self._schedule = loader, loader.sampler
        self._arrangement: Arrangement = arrange(loader, form)
        self._statistics = loader.statistics = Statistics()
        self._stop: Callable[[], Any] = lambda: None
        workers = self._arrangement.count
        # Threads share a batch, so only small batches need a longer queue to keep all of them busy.
        queues = workers if self._arrangement.kind is Processes else math.ceil(4 * workers / (loader.batch_size or 4))
        self._ahead = loader.prefetch_factor * queues

    def batches(self) -> Iterator[Any]:
        try:
            # Through `map`, so that no variable here keeps a batch from being recycled.
            yield from map(self._delivered, self._streamed() if self._loader.is_iterable else self._indexed())
        finally:
            self._stop()

    def _start(self, seed: int) -> Workers:
        workers = self._loader._take_workers() or self._arrangement.start(self._loader, seed)
        self._stop = weakref.finalize(self, workers.stop)
        return workers

    def _end(self, workers: Workers, epoch: int) -> None:
        self._schedule.delivered = Progress(epoch + 1)
        if self._loader.persistent_workers and isinstance(workers, Processes):
            self._stop.detach()  # type: ignore[attr-defined]
            self._loader._keep_workers(workers)
        self._stop()

    def _indexed(self) -> Iterator[Result]:
        epoch, seed, steps = self._schedule.begin_pass()
        upcoming = next(steps, None)
        workers, previous = self._start(seed), upcoming
        jobs: deque[tuple[Future[Result | None], Step]] = deque()
        while upcoming or jobs:
            while upcoming and previous and len(jobs) <= self._ahead:
                step, upcoming = upcoming, next(steps, None)
                spares = [*previous.indices, *(upcoming or step).indices] if self._loader.on_error == "skip" else None
                jobs.append((workers.submit(Task(step, seed, spares)), step))
                previous = step
            self._wait(jobs[0][0], f"the samples {jobs[0][1].indices}")
            self._schedule.note_delivery(epoch, jobs[0][1])
            if len(jobs) == 1 and not upcoming:  # Lightning never asks for the batch after the last
                self._end(workers, epoch)
            yield jobs.popleft()[0].result()  # type: ignore[misc]

    def _streamed(self) -> Iterator[Result]:
        loader, place = self._loader, self._schedule.place
        is_own = loader.shards_itself
        is_own = place.world_size > 1 and splits_by_rank(loader.dataset) if is_own is None else is_own
        epoch, start, seed = self._schedule.begin_stream()
        # Where each worker has a stream of its own, the position counts batches.
        reading = (
            Reading(epoch, derive_seed(seed, place.rank), 0, Place(0, 1))
            if is_own
            else Reading(epoch, seed, start, place)
        )
        workers, readers = self._start(seed), range(max(self._arrangement.count, 1))
        depth = loader.prefetch_factor if self._arrangement.count else 1
        jobs = deque((workers.submit(reading, reader), reader) for _ in range(depth) for reader in readers)
        numbers = count(1)
        while jobs:
            self._wait(jobs[0][0], "the dataset's next samples")
            future, reader = jobs.popleft()
            if result := future.result():
                jobs.append((workers.submit(reading, reader), reader))
                position = next(numbers) if is_own else result.end
                if position > start:
                    self._schedule.delivered = Progress(epoch, position)
                    yield result
        self._end(workers, epoch)

    def _wait(self, future: "Future[Result | None]", content: str) -> None:
        timeout, began = self._loader.timeout, time.perf_counter()
        if not wait([future], timeout or STALL_SECONDS).done:
            if timeout:
                raise TimeoutError(f"No batch within timeout={timeout} s. It holds {content}.")
            forked = " If the dataset uses TensorFlow, CUDA or a thread pool, pass multiprocessing_context='spawn'."
            logger.warning("Still waiting for %s.%s", content, forked * (self._arrangement.kind is Processes))
        future.result()
        self._statistics.waited_seconds += time.perf_counter() - began

    def _delivered(self, result: Result) -> Any:
        statistics, deliver = self._statistics, self._arrangement.deliver
        for index, error in result.skipped:
            self._note_skipped(index, error)
        statistics.batches, statistics.seconds = statistics.batches + 1, time.perf_counter() - self._began
        statistics.index_hits = lookups.hits - self._lookups[0]
        statistics.index_misses = lookups.misses - self._lookups[1]
        return deliver(result.batch) if deliver else result.batch

    def _note_skipped(self, index: Any, error: str) -> None:
        skipped, share = self._statistics.skipped, self._loader.max_skipped
        if index not in skipped:
            logger.warning("Skipped sample %r, and loaded another in its place. %s", index, error)
        skipped[index] = error
        samples = len(self._loader.dataset) / self._schedule.place.world_size
        limit = max(_USUAL_SKIPPED_SHARE * samples, _ALWAYS_SKIPPABLE) if share is None else share * samples
        if len(skipped) > limit:
            raise OSError(
                f"{len(skipped)} of this process's {samples:.0f} samples have failed to load, the last with {error} "
                "Mend the files, or raise max_skipped."
            )
