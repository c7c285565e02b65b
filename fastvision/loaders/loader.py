"""The Loader."""

import math
import os
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from fastvision import cores
from fastvision.checks import check_whole
from fastvision.frameworks import require
from fastvision.loaders.collate import Assembly, BatchFormat, Collator, CustomCollator, Output
from fastvision.loaders.order import Step
from fastvision.loaders.schedule import Pass, Progress, Schedule
from fastvision.loaders.threads import Job, Threads
from fastvision.ranks import Place

_STATE_VERSION = 1


class Loader:
    """Batches from a map-style dataset, like `torch.utils.data.DataLoader`'s. See docs/loader.md.

    It is not a DataLoader subclass, as Lightning would then shard it a second time.
    """

    batch_sampler = None  # Lightning looks for one wherever there is a `sampler`

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool | None = False,
        *,
        num_workers: int | None = None,
        seed: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Iterable[Any]] | None = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        drop_last: bool = False,
        pin_memory: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        generator: Any = None,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        output: Output | None = None,
    ) -> None:
        if not hasattr(dataset, "__getitem__"):
            raise TypeError(f"dataset must support dataset[index], which {type(dataset).__name__} does not")
        check_whole("batch_size", batch_size, 1)
        check_whole("num_workers", num_workers or 0, 0)
        check_whole("prefetch_factor", 1 if prefetch_factor is None else prefetch_factor, 1)
        if timeout < 0:
            raise ValueError(f"timeout={timeout}: give seconds, or 0 for no limit")
        if output not in (None, "torch", "numpy"):
            raise ValueError(f"output={output!r}: use 'torch' or 'numpy'")
        if shuffle and sampler is not None:
            raise ValueError("Pass shuffle=True or a sampler, not both: the sampler decides the order")
        if batch_sampler is not None and (batch_size != 1 or shuffle or sampler is not None or drop_last):
            raise ValueError("A batch_sampler makes the batches: leave out batch_size, shuffle, sampler and drop_last")
        if seed is None and generator is not None:
            seed = generator.initial_seed()

        self.dataset, self.collate_fn, self.drop_last = dataset, collate_fn, drop_last
        self.batch_size = None if batch_sampler is not None else int(batch_size)
        self.num_workers, self.worker_init_fn, self.timeout = num_workers, worker_init_fn, timeout
        self.prefetch_factor, self.pin_memory, self.output = prefetch_factor or 2, pin_memory, output
        self.sampler = Schedule(
            dataset,
            self.batch_size,
            bool(shuffle),
            sampler if batch_sampler is None else batch_sampler,
            drop_last or getattr(batch_sampler, "drop_last", False),
            None if seed is None else int(seed) % 2**63,
            _place(rank, world_size),
        )
        self._assembly = Assembly()

    def __len__(self) -> int:
        """Batches in an epoch, the same on every rank."""
        return self.sampler.step_count()

    def __iter__(self) -> Iterator[Any]:
        return _Batches(self)

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass this epoch. Without it, each pass is the epoch after the one before."""
        self.sampler.set_epoch(epoch)

    def state_dict(self) -> dict[str, int]:
        """The point after the last batch delivered, the same on every rank."""
        return {"version": _STATE_VERSION, "seed": self.sampler.seed, **self.sampler.delivered._asdict()}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Makes the next pass continue from `state`, on any number of ranks."""
        if state.get("version") != _STATE_VERSION:
            raise ValueError(f"{state!r} is not from Loader.state_dict(), or is from a newer fastvision")
        self.sampler.resume(state["seed"], Progress(state["epoch"], state["position"]))

    def _batch_format(self) -> BatchFormat:
        pin_memory = self.pin_memory and require("torch").accelerator.is_available()
        if self.pin_memory and not pin_memory:
            warnings.warn("pin_memory=True has no effect, as there is no accelerator.", stacklevel=2)
        return BatchFormat(self.output or ("torch" if self.pin_memory else None), pin_memory)


class _Batches(Iterator[Any]):
    """One pass. It binds its rank and epoch at the first `next`, as Lightning calls `iter` before `set_epoch`."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._pass: Pass | None = None
        self._jobs: deque[Job] = deque()
        self._upcoming: Step | None = None
        self._stop: Callable[[], Any] = lambda: None

    def __len__(self) -> int:
        return len(self._loader)

    def _begin(self) -> Pass:
        loader = self._loader
        self._pass = loader.sampler.begin_pass()
        self._form = loader._batch_format()
        self._upcoming = next(self._pass.steps, None)
        share, default_count = cores.loader_plan()
        count = default_count if loader.num_workers is None else loader.num_workers
        self._workers = Threads([share.cpus_of_thread(thread, count) for thread in range(count)], loader.worker_init_fn)
        self._stop = weakref.finalize(self, self._workers.stop)
        self._pid = os.getpid()
        # Small batches need a longer queue to keep every thread busy.
        self._ahead = count and loader.prefetch_factor * math.ceil(4 * count / (loader.batch_size or 4))
        return self._pass

    def _submit(self, current: Pass, up_to: int) -> None:
        loader = self._loader
        while self._upcoming and len(self._jobs) < up_to:
            size = len(self._upcoming.indices)
            collator = (
                CustomCollator(size, loader.collate_fn, self._form)
                if loader.collate_fn
                else Collator(size, loader.batch_size or 0, loader._assembly, self._form)
            )
            self._jobs.append(Job(loader.dataset, self._upcoming, current.sample_seed, collator))
            self._workers.submit(self._jobs[-1])
            self._upcoming = next(current.steps, None)

    def __next__(self) -> Any:
        try:
            return self._deliver(self._pass or self._begin())
        except BaseException:
            self.close()
            raise

    def _deliver(self, current: Pass) -> Any:
        if os.getpid() != self._pid:
            raise RuntimeError("This pass began before a fork, and its threads are in the parent. Call iter() again.")
        self._submit(current, self._ahead + 1)
        if not self._jobs:
            raise StopIteration
        job = self._jobs.popleft()
        batch = job.result(self._loader.timeout)
        if self._jobs or self._upcoming:
            self._loader.sampler.delivered = Progress(current.epoch, job.step.end)
        else:  # Lightning never asks for the batch after the last
            self._loader.sampler.delivered = Progress(current.epoch + 1)
            self.close()
        return batch

    def close(self) -> None:
        self._upcoming = None
        self._jobs.clear()
        self._stop()


def _place(rank: int | None, world_size: int | None) -> Place | None:
    if rank is None and world_size is None:
        return None
    if rank is None or world_size is None or not 0 <= rank < world_size:
        raise ValueError(f"rank={rank}, world_size={world_size}: pass both, with 0 <= rank < world_size, or neither")
    return Place(rank, world_size)
