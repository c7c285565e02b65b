"""The batches that a pass has asked for, in the order in which they are due."""

import logging
import time
from collections import deque
from concurrent.futures import Future, wait
from dataclasses import dataclass
from itertools import islice

from fastvision.loaders.outputs.cuda import BATCHES_AHEAD, DamagedFileError, GpuFeeder, GpuOutput
from fastvision.loaders.preparing import WorkerGroup
from fastvision.loaders.statistics import Statistics
from fastvision.loaders.workers.work import Reading, Result, Task

STALL_SECONDS = 120

logger = logging.getLogger("fastvision")


class BatchTimeoutError(TimeoutError, RuntimeError):
    """DataLoader's is a RuntimeError."""


@dataclass
class Job:
    task: Task | Reading
    worker: int | None
    future: Future[Result]
    is_fed: bool = False  # to the GPU

    def content(self) -> str:
        if isinstance(self.task, Reading):
            return "the dataset's next samples"
        indices = self.task.step.indices
        return f"the samples {list(indices[:256])}" + (" and more" if len(indices) > 256 else "")


class BatchQueue:
    def __init__(self, group: WorkerGroup, gpu: GpuOutput | None, timeout: float, statistics: Statistics) -> None:
        self._group, self._timeout, self._statistics = group, timeout, statistics
        self._feeder = GpuFeeder(gpu) if gpu else None
        self._jobs: deque[Job] = deque()
        self._is_stuck = self._is_closed = False

    def __len__(self) -> int:
        return len(self._jobs)

    def submit(self, task: Task | Reading, worker: int | None) -> None:
        began = time.perf_counter()
        self._jobs.append(Job(task, worker, self._group.workers.submit(task, worker)))
        self._statistics.waited_seconds += time.perf_counter() - began  # without workers, the loading itself

    def pop(self) -> Job:
        """The first job, when it is done. After a timeout or Ctrl-C it is still the first."""
        job = self._jobs[0]
        self._wait(job)
        if isinstance(job.future.exception(), DamagedFileError) and isinstance(job.task, Task):
            # The CPU then raises, skips or drops exactly as it would have.
            job.future, job.is_fed = self._group.workers.submit(job.task._replace(on_cpu=True), job.worker), False
            self._wait(job)
        self._jobs.popleft()
        self._feed()
        return job

    def _feed(self) -> None:
        if self._feeder:
            for job in islice(self._jobs, BATCHES_AHEAD):
                if not job.is_fed:
                    job.future, job.is_fed = self._feeder.feed(job.future), True

    def _wait(self, job: Job) -> None:
        self._feed()
        if job.future.done():
            return
        began, self._is_stuck = time.perf_counter(), True
        if not wait([job.future], self._timeout or STALL_SECONDS).done:
            if self._timeout:
                raise BatchTimeoutError(f"No batch within timeout={self._timeout} s. It holds {job.content()}.")
            hint = " If the dataset uses TensorFlow, CUDA or a thread pool, pass multiprocessing_context='spawn'."
            logger.warning(
                "Still waiting for %s.%s", job.content(), hint if self._group.plan.kind == "processes" else ""
            )
            wait([job.future])
        self._is_stuck = False
        self._statistics.waited_seconds += time.perf_counter() - began

    def close(self, has_ended: bool = False) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._jobs.clear()
            if self._feeder:
                self._feeder.stop()
            self._group.dismiss(has_ended, self._is_stuck)


def result_of(job: Job) -> Result:
    """Raises the job's error. The job is emptied, or that error's traceback would keep it alive in a cycle."""
    error = job.future.exception()
    if error is None:
        return job.future.result()
    job.future = Future()
    try:
        raise (error.__cause__ or error) if isinstance(error, DamagedFileError) else error
    finally:
        del error
