"""No workers: the caller loads each batch when it asks for it."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager

from fastvision import randomness
from fastvision.loaders.batching.pool import shared_pool
from fastvision.loaders.generators import global_generators, restored
from fastvision.loaders.workers.running import Runner
from fastvision.loaders.workers.work import Reading, Result, Task, Work


class Caller:
    def __init__(self, work: Work, has_timeout: bool, around_batch: Callable[[], AbstractContextManager[None]]) -> None:
        """A timeout needs someone to wait, so then a thread stands in for the caller."""
        self._around_batch = around_batch
        self._work, self._has_timeout, self._pool = work, has_timeout, shared_pool()
        self._stopping = threading.Event()
        self._runner = Runner(work, None, self._stopping.is_set)

    def submit(self, task: Task | Reading, worker: int | None = None) -> Future[Result]:
        future: Future[Result] = Future()
        if self._has_timeout:
            threading.Thread(target=self._run, args=(task, future), name="fastvision-loader", daemon=True).start()
        else:
            self._run(task, future)
        return future

    def _run(self, task: Task | Reading, future: Future[Result]) -> None:
        try:
            borrowed = restored(global_generators() if self._work.uses_globals else ())
            with self._around_batch(), borrowed, randomness.samples():
                result = self._runner.run(task, self._pool)
            future.set_result(result)
        except BaseException as error:
            future.set_exception(error)

    def stop(self) -> None:
        self._stopping.set()
