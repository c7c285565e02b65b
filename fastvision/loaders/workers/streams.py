"""Reading an iterable dataset in one worker."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

from fastvision import randomness
from fastvision.loaders.batching.columns import Memory
from fastvision.loaders.generators import PrivateStates, global_generators
from fastvision.loaders.sampling.order import SampleDealer, Step
from fastvision.loaders.workers import worker_info
from fastvision.loaders.workers.building import build, deferring
from fastvision.loaders.workers.seeding import HeldGenerators, Seeder, generators_in
from fastvision.loaders.workers.work import Reading, Result, StoppedError, Task, Work
from fastvision.randomness import derive_seed

_ONLY_AUGMENTS = "albumentations."
# Hugging Face draws from copies of its generators, so that `shuffle(seed)` and then `take` and `skip` split a stream.
_SEEDS_BY_EPOCH = "datasets.iterable_dataset"


class StreamReader:
    """One pass. Generators are seeded once and then run on, as the stream may draw its order from them as it goes."""

    def __init__(self, work: Work, reading: Reading, worker: int | None, is_stopping: Callable[[], bool]) -> None:
        """`worker` is None in the caller."""
        self.reading = reading
        self._work, self._is_stopping, self._worker = work, is_stopping, worker
        self._seed = derive_seed(reading.seed, worker) if worker else reading.seed
        self._readers = 1 if worker is None else reading.readers
        self._seeder = Seeder(work.dataset, "keyed", work.collate_fn)
        self._steps: Iterator[Step] | None = None
        self._stream: Iterator[Any] = iter(())
        self._globals = PrivateStates(global_generators())
        found = [] if reading.seeds_each_sample else generators_in(work.dataset)
        found = [(each, holder) for each, holder in found if not _is_from(holder, _SEEDS_BY_EPOCH)]
        self._augmenting = HeldGenerators([each for each, holder in found if _is_from(holder, _ONLY_AUGMENTS)])
        self._others = HeldGenerators([each for each, holder in found if not _is_from(holder, _ONLY_AUGMENTS)])

    def next_batch(self, memory: Memory) -> Result:
        step = self._next_step()
        self._readers = self._readers or worker_info.settle_readers()
        if step is None:
            return Result(None, 0, {}, {}, readers=self._readers, has_batch=False)
        rank, world_size = self.reading.dealt
        if not self._work.is_batched and (step.is_empty or step.end - step.positions[0] != world_size - rank):
            raise ValueError(
                f"The stream's {step.end} items do not go round {world_size} ranks, and without batches none can be "
                "split. Pass drop_last=True to leave out the last ones."
            )
        result = build(self._work, Task(step, self._seed), memory, self._seeder, self._is_stopping, list(step.indices))
        return result._replace(readers=self._readers)

    def _next_step(self) -> Step | None:
        randomness.begin_sample_on_globals(self._seed)  # from the second batch on, the stream's own states replace it
        with self._globals, self._augmenting.borrowed, self._others.borrowed, deferring(self._work):
            if self._steps is None:
                self._steps = iter(())  # so that a stream which cannot begin ends after its error
                self._steps = self._begin()
            return next(self._steps, None)

    def _begin(self) -> SampleDealer:
        reading, dataset = self.reading, self._work.dataset
        if self._worker is not None:
            worker_info.begin_stream(reading.readers, reading.seed >> 1)
        # A stream that divides itself may rely on the same draws in each worker, and on how each rank was seeded.
        if reading.own_part_of:
            self._others.seed_from_own_states(reading.epoch)
        else:
            self._others.seed(reading.seed)
        self._augmenting.seed(derive_seed(self._seed, reading.own_part_of.rank if reading.own_part_of else 0))
        self._stream = iter(dataset)
        samples = map(self._sample, count())  # unlike a generator, it goes on after an error
        return SampleDealer(samples, reading.start, reading.batch_size or 1, reading.dealt, reading.drop_last, True)

    def _sample(self, position: int) -> Any:
        if self._is_stopping():
            raise StoppedError
        if self.reading.seeds_each_sample:
            randomness.begin_sample_on_globals(derive_seed(self._seed, position))
        return next(self._stream)


def _is_from(holder: Any, module_prefix: str) -> bool:
    return any(base.__module__.startswith(module_prefix) for base in type(holder).__mro__)
