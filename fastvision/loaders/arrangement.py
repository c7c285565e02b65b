"""What a pass needs: the kind and number of workers, the work that they do, and the way to the device."""

import multiprocessing
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from fastvision import cores, randomness
from fastvision.loaders import pipeline
from fastvision.loaders.caching import Cached
from fastvision.loaders.formats import BatchFormat
from fastvision.loaders.processes import Processes, Start
from fastvision.loaders.threads import Caller, Threads
from fastvision.loaders.work import StreamWork, Work
from fastvision.randomness import borrowed_globals

if TYPE_CHECKING:
    from fastvision.loaders.loader import Loader

Workers = Caller | Threads | Processes

_MAX_THREADS = 4  # a tenth of a sample's time needs the GIL, so more would queue for it


@dataclass(frozen=True)
class Arrangement:
    kind: type[Workers]
    count: int
    reason: str
    work: Work
    deliver: Callable[[Any], Any] | None

    def start(self, loader: "Loader", seed: int) -> Workers:
        share = cores.loader_plan()[0]
        cpus = [share.cpus_of_thread(worker, self.count) for worker in range(self.count)]
        if self.kind is Processes:
            start = Start(seed, loader.worker_init_fn, loader.multiprocessing_context)
            return Processes(self.work, cpus, loader._slabs, start)
        if loader.worker_init_fn:
            with borrowed_globals(seed):
                for worker in range(self.count):
                    loader.worker_init_fn(worker)
        return Threads(self.work, cpus) if self.kind is Threads else Caller(self.work)


def _kind(loader: "Loader", count: int, foreign: str | None) -> tuple[type[Workers], str]:
    if count == 0:
        return Caller, "num_workers is 0"
    if loader.worker_type == "processes" or loader.multiprocessing_context:
        return Processes, "they were asked for"
    if loader.worker_type == "threads" or multiprocessing.current_process().daemon:
        reason = "they were asked for" if loader.worker_type == "threads" else "a daemon cannot start processes"
        return (Caller, "a thread could not seed an iterable dataset") if loader.is_iterable else (Threads, reason)
    if foreign:
        return Processes, f"{foreign} may use global generators, hold the GIL or not be thread-safe"
    if count > _MAX_THREADS or (count > 1 and pipeline.is_in_memory(loader.dataset)):
        return Processes, "threads would wait for the GIL"
    return Threads, "all of the pipeline is fastvision's"


def arrange(loader: "Loader", form: BatchFormat) -> Arrangement:
    count = cores.loader_plan()[1] if loader.num_workers is None else loader.num_workers
    count = min(count, 1) if loader.is_iterable and not loader.shards_itself else count
    callbacks = "collate_fn" if loader.collate_fn else "worker_init_fn" if loader.worker_init_fn else None
    foreign = (
        type(loader.dataset).__qualname__ if loader.is_iterable else pipeline.foreign_code(loader.dataset) or callbacks
    )
    kind, reason = _kind(loader, count, foreign)
    dataset = loader.dataset
    deliver = None
    collate_fn = loader.collate_fn if loader.is_batched else _Single(loader.collate_fn)
    if loader.device is not None:
        from fastvision.loaders.device import Transfer, cuda_device

        device = cuda_device(loader.device)
        dataset, ending = (dataset, None) if collate_fn or form.dtype == "uint8" else pipeline.without_ending(dataset)
        deliver = Transfer(device, ending, form)
        form = replace(BatchFormat() if ending else form, output="torch", pin_for=device.index)
    if loader.cache_mb:
        dataset = Cached(dataset, loader._cache(), owns_globals=kind is not Threads and bool(foreign))
    elif deliver is None and not (foreign or collate_fn or form.is_half):
        dataset = pipeline.without_ending(dataset, for_columns=True)[0]
    settings = dataset, collate_fn, loader.batch_size or 1, form, bool(foreign)
    work = StreamWork(*settings, drop_last=loader.drop_last) if loader.is_iterable else Work(*settings, loader._habits)
    return Arrangement(kind, 0 if kind is Caller else count, reason, work, deliver)


@dataclass(frozen=True)
class _Single:
    """For batch_size=None."""

    function: Callable[[Any], Any] | None

    def __call__(self, samples: list[Any]) -> Any:
        return self.function(samples[0]) if self.function else samples[0]


def splits_by_rank(dataset: Any) -> bool:
    """Whether an iterable dataset keeps a rank, or asks for one on the way to its first sample."""
    if any(getattr(dataset, name, None) is not None for name in ("rank", "world_size", "num_replicas", "_distributed")):
        return True
    asked = []

    def watch(frame: Any, event: str, _: Any) -> None:
        is_variable = frame.f_code.co_qualname == "_Environ.__getitem__" and frame.f_locals.get("key") == "RANK"
        if event == "call" and (is_variable or frame.f_code.co_name == "get_rank"):
            asked.append(True)

    profiler = sys.getprofile()
    with borrowed_globals(0), randomness.samples(), suppress(StopIteration):
        randomness.begin_sample(0)
        sys.setprofile(watch)
        try:
            next(iter(dataset))
        finally:
            sys.setprofile(profiler)
    return bool(asked)
