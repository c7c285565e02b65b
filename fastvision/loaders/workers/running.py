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
        self._source_epoch = work.source_epoch

    def run(self, task: Task | Reading, memory: Memory) -> Result:
        if isinstance(task, Task):
            return build(self._work, task, memory, self._seeder, self._is_stopping)
        if self._reader is None or self._reader.reading.pass_id != task.pass_id:
            self._pass_on_epoch(task.source_epoch)
            self._reader = StreamReader(self._work, task, self._worker, self._is_stopping)
        return self._reader.next_batch(memory)

    def _pass_on_epoch(self, epoch: int | None) -> None:
        """To a persistent worker's copy. Only a change is passed on, as a stream may count its own passes."""
        if epoch != self._source_epoch:
            self._source_epoch = epoch
            self._work.dataset.set_epoch(epoch)
