"""Worker threads. They take single samples, so all of them work on the next batch that is due."""

import os
import queue
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from fastvision import cores, randomness
from fastvision.loaders.collate import Collator, CustomCollator
from fastvision.loaders.order import Step


class Job:
    """One batch in the making."""

    def __init__(self, dataset: Any, step: Step, epoch_seed: int, collator: Collator | CustomCollator) -> None:
        self.step = step
        self._dataset, self._seed, self._collator = dataset, epoch_seed, collator
        self._unfinished = deque(range(len(step.indices)))
        self._errors: dict[int, BaseException] = {}
        self._batch: Any = None
        self._done = threading.Event()

    def load(self, row: int) -> None:
        index = self.step.indices[row]
        try:
            randomness.begin_sample(randomness.derive_seed(self._seed, self.step.positions[row]))
            self._collator.load(row, self._dataset, index)
        except BaseException as error:
            error.add_note(f"While loading sample {index!r}.")
            self._errors[row] = error
        if self._unfinished.pop() == 0:
            self._finish()
        randomness.end_sample()

    def _finish(self) -> None:
        try:
            if not self._errors:
                randomness.begin_sample(randomness.derive_seed(self._seed, ~self.step.positions[0]))
                self._batch = self._collator.finish()
        except BaseException as error:
            self._errors[0] = error
        self._done.set()

    def result(self, timeout: float) -> Any:
        if not self._done.wait(timeout or None):
            raise TimeoutError(f"No batch within timeout={timeout} s. It holds the samples {self.step.indices}.")
        if self._errors:
            error = self._errors[min(self._errors)]  # the same one whatever the timing
            if isinstance(error, StopIteration):
                raise RuntimeError("The dataset raised StopIteration, which would end the epoch early") from error
            raise error
        batch, self._batch = self._batch, None
        return batch


def _sample_randomness() -> AbstractContextManager[Any]:
    if "torch" not in sys.modules:
        return nullcontext()
    from fastvision.loaders.torch_thread import SampleRandomness

    return SampleRandomness()


class Threads:
    """Loads jobs in order. With no threads, `submit` does the work."""

    def __init__(self, cpus: Sequence[Sequence[int]], worker_init_fn: Callable[[int], None] | None) -> None:
        self._rows: queue.SimpleQueue[tuple[Job, int] | None] = queue.SimpleQueue()
        self._stopping = False
        self._pid = os.getpid()
        self._threads = [
            threading.Thread(target=self._work, args=(own,), name=f"fastvision-loader-{number}", daemon=True)
            for number, own in enumerate(cpus)
        ]
        for number in range(len(cpus) if worker_init_fn else 0):
            worker_init_fn(number)  # type: ignore[misc]
        for thread in self._threads:
            thread.start()

    def submit(self, job: Job) -> None:
        rows = range(len(job.step.indices))
        if self._threads:
            for row in rows:
                self._rows.put((job, row))
        else:
            with _sample_randomness():
                for row in rows:
                    job.load(row)

    def _work(self, cpus: Sequence[int]) -> None:
        cores.pin_this_thread(cpus)
        if "torch" in sys.modules:
            from fastvision.loaders.torch_thread import use_one_thread

            use_one_thread()
        with _sample_randomness():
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
