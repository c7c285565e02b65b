"""Workers in the caller's process."""

import os
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial

from fastvision import cores, randomness
from fastvision.frameworks import loaded
from fastvision.loaders.batching.pool import shared_pool
from fastvision.loaders.workers.building import BatchBuilder, build, deferring, row_groups
from fastvision.loaders.workers.seeding import Seeder
from fastvision.loaders.workers.work import GRACE_SECONDS, Reading, Result, Task, Work


class _SharedBatch:
    """Several threads load its rows, and the last of them finishes it."""

    def __init__(self, builder: BatchBuilder, groups: int, future: Future[Result]) -> None:
        self._builder, self._unfinished, self._future = builder, deque(range(groups)), future
        self._errors: dict[int, BaseException] = {}

    def load(self, rows: range, seeder: Seeder) -> None:
        try:
            self._builder.load_group(rows, seeder)
        except BaseException as error:
            self._errors[rows.start] = error
        if self._unfinished.pop() == 0:
            _settle(self._future, self._finish, seeder)

    def _finish(self, seeder: Seeder) -> Result:
        if self._errors:
            raise self._errors[min(self._errors)]  # the same one whatever the timing
        return self._builder.finish(seeder)


def _settle(future: Future[Result], make: Callable[[Seeder], Result], seeder: Seeder) -> None:
    try:
        future.set_result(make(seeder))
    except BaseException as error:
        future.set_exception(error)


class Threads:
    """Where they can they take a few samples at a time, so that all of them work on the next batch that is due."""

    def __init__(self, work: Work, cpus: Sequence[Sequence[int]]) -> None:
        self._work, self._pool = work, shared_pool()
        self._jobs: queue.SimpleQueue[Callable[[Seeder], None] | None] = queue.SimpleQueue()
        self._stopping = threading.Event()
        self._pid = os.getpid()
        self._threads = [
            threading.Thread(target=self._serve, args=(own,), name=f"fastvision-loader-{number}", daemon=True)
            for number, own in enumerate(cpus)
        ]
        for thread in self._threads:
            thread.start()

    def submit(self, task: Task | Reading, worker: int | None = None) -> Future[Result]:
        assert isinstance(task, Task)
        future: Future[Result] = Future()
        if self._work.builds_whole_batches:
            make = partial(build, self._work, task, self._pool, is_stopping=self._stopping.is_set)
            self._jobs.put(partial(_settle, future, make))
            return future
        size = len(task.step.indices)
        groups = row_groups(self._work, size, len(self._threads))
        batch = _SharedBatch(BatchBuilder(self._work, task, self._pool), len(groups), future)
        for rows in groups:
            self._jobs.put(partial(batch.load, rows))
        return future

    def _serve(self, cpus: Sequence[int]) -> None:
        cores.pin_this_thread(cpus)
        work = self._work
        with ExitStack() as stack:
            seed_thread: Callable[[int], object] = randomness.begin_sample_on_own_generators
            if loaded("torch"):
                from fastvision.loaders.workers.torch_thread import ThreadRandomness, use_one_thread

                use_one_thread()
                if work.uses_globals:
                    seed_thread = stack.enter_context(ThreadRandomness()).begin_sample
            if not work.builds_whole_batches:
                stack.enter_context(deferring(work))
            seeder = Seeder(work.dataset, work.generator_use, work.collate_fn, seed_thread)
            while (job := self._jobs.get()) and not self._stopping.is_set():
                job(seeder)
                del job  # or an idle thread would keep a batch's buffer from being recycled

    def stop(self) -> None:
        """Waits for the samples in hand, but a dataset that hangs must not hang Ctrl-C or the program's exit."""
        if os.getpid() != self._pid:
            return
        self._stopping.set()
        for _ in self._threads:
            self._jobs.put(None)
        deadline = time.monotonic() + GRACE_SECONDS
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(max(deadline - time.monotonic(), 0))
