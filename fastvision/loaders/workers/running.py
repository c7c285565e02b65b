"""One worker's answers to tasks, where it has the global generators to itself."""

from collections.abc import Callable

from fastvision.loaders.batching.columns import Memory
from fastvision.loaders.workers.building import build
from fastvision.loaders.workers.seeding import Seeder
from fastvision.loaders.workers.streams import StreamReader
from fastvision.loaders.workers.work import Reading, Result, Task, Work


class Runner:
    def __init__(self, work: Work, worker: int | None, is_stopping: Callable[[], bool]) -> None:
        """`worker` is None in the caller."""
        self._work, self._worker, self._is_stopping = work, worker, is_stopping
        self._seeder = Seeder(work.dataset, work.generator_use, work.collate_fn)
        self._reader: StreamReader | None = None

    def run(self, task: Task | Reading, memory: Memory) -> Result:
        if isinstance(task, Task):
            return build(self._work, task, memory, self._seeder, self._is_stopping)
        if self._reader is None or self._reader.reading.pass_id != task.pass_id:
            self._reader = StreamReader(self._work, task, self._worker, self._is_stopping)
        return self._reader.next_batch(memory)
