"""Workers in the caller's process."""

import os
import queue
import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import ExitStack, nullcontext
from typing import Any

from fastvision import cores, randomness
from fastvision.frameworks import loaded
from fastvision.loaders.pool import shared_pool
from fastvision.loaders.work import Making, Result, Work
from fastvision.randomness import borrowed_globals


class Caller:
    """No workers: `submit` does the work."""

    def __init__(self, work: Work) -> None:
        self._work, self._pool = work, shared_pool()

    def submit(self, task: Any, worker: int | None = None) -> "Future[Result | None]":
        future: Future[Result | None] = Future()
        with borrowed_globals(0) if self._work.uses_globals else nullcontext(), randomness.samples():
            future.set_result(self._work.run(task, self._pool))
        return future

    def stop(self) -> None:
        pass


class _Job:
    def __init__(self, making: Making, size: int) -> None:
        self._making, self._unfinished = making, deque(range(size))
        self._errors: dict[int, BaseException] = {}
        self.future: Future[Result | None] = Future()

    def load(self, row: int) -> None:
        try:
            self._making.load(row)
        except BaseException as error:
            self._errors[row] = error
        if self._unfinished.pop() == 0:
            try:
                if self._errors:
                    raise self._errors[min(self._errors)]  # the same one whatever the timing
                self.future.set_result(self._making.finish())
            except BaseException as error:
                self.future.set_exception(error)


class Threads:
    """They take single samples, so all of them work on the next batch that is due."""

    def __init__(self, work: Work, cpus: Sequence[Sequence[int]]) -> None:
        self._work, self._pool = work, shared_pool()
        self._rows: queue.SimpleQueue[tuple[_Job, int] | None] = queue.SimpleQueue()
        self._stopping = False
        self._pid = os.getpid()
        self._threads = [
            threading.Thread(target=self._serve, args=(own,), name=f"fastvision-loader-{number}", daemon=True)
            for number, own in enumerate(cpus)
        ]
        for thread in self._threads:
            thread.start()

    def submit(self, task: Any, worker: int | None = None) -> "Future[Result | None]":
        size = len(task.step.indices)
        job = _Job(Making(self._work, task, self._pool, randomness.begin_sample), size)
        for row in range(size):
            self._rows.put((job, row))
        return job.future

    def _serve(self, cpus: Sequence[int]) -> None:
        cores.pin_this_thread(cpus)
        with ExitStack() as stack:
            if loaded("torch"):
                from fastvision.loaders.torch_thread import SampleRandomness, use_one_thread

                use_one_thread()
                if self._work.uses_globals:
                    stack.enter_context(SampleRandomness())
            while (task := self._rows.get()) and not self._stopping:
                task[0].load(task[1])
                del task  # or an idle thread would keep a batch's buffer from being recycled

    def stop(self) -> None:
        """Waits briefly for the samples in hand: a dataset that hangs must not hang Ctrl-C or the program's exit."""
        self._stopping = True
        if os.getpid() != self._pid:
            return
        for _ in self._threads:
            self._rows.put(None)
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(1 / len(self._threads))
