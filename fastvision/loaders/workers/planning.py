"""How many workers a pass gets, and of which kind."""

import math
import multiprocessing
import os
import resource
from dataclasses import dataclass
from typing import Any, Literal

from fastvision import cores
from fastvision.loaders import inspection
from fastvision.loaders.options import SamplingOptions, WorkerOptions
from fastvision.loaders.workers.processes import DESCRIPTORS_FOR_A_WORKER
from fastvision.loaders.workers.seeding import generators_in
from fastvision.loaders.workers.work import Work

WorkerKind = Literal["caller", "threads", "processes"]

_MAX_THREADS = 4  # a tenth of a sample's time needs the GIL, so more would queue for it
_LONG_PASS = 20_000  # samples. Processes are up to an eighth faster than threads, and have then paid for their start.


@dataclass(frozen=True)
class WorkerPlan:
    kind: WorkerKind
    count: int
    reason: str
    window: int  # how many batches are asked for at a time
    cpus: tuple[tuple[int, ...], ...] = ()  # of each worker


def default_count(sampling: SamplingOptions, worker_init_fn: object, cpu_count: int) -> int:
    """A stream gets one, as under DataLoader's default only one reads it, unless it is known to divide itself.

    A `worker_init_fn` hides whether it does, and Lightning adds one unasked.
    """
    may_divide = sampling.shards_itself and (worker_init_fn is None or inspection.is_ours(sampling.dataset))
    return 1 if sampling.is_iterable and not may_divide else cpu_count


def plan_workers(work: Work, sampling: SamplingOptions, options: WorkerOptions, steps: int | None) -> WorkerPlan:
    """`steps` is the length of the pass, if that is known."""
    share, cpu_count = cores.loader_plan()
    count = options.num_workers
    if count is None:
        count = default_count(sampling, options.worker_init_fn, cpu_count)
    kind, reason = _kind(work, sampling, options, count, (steps or 0) * (sampling.batch_size or 1))
    if kind == "caller":
        return WorkerPlan(kind, 0, reason, 1)
    if kind == "threads":
        # They share a batch, so only small batches need a longer queue to keep all of them busy.
        queues = count if work.builds_whole_batches else math.ceil(4 * count / (sampling.batch_size or 4))
        window = options.prefetch_factor * queues + 1
    else:
        if options.num_workers is None:
            count = max(min(count, _most_processes(), count if steps is None else steps), 1)
        # Each process has its own batches' memory. With the one that the consumer holds, the window uses all of it.
        depth = options.prefetch_factor + (count <= _MAX_THREADS or options.prefetch_factor == 1)
        window = max(depth * count - 1, options.prefetch_factor + 1)
    return WorkerPlan(kind, count, reason, window, tuple(share.cpus_of_thread(each, count) for each in range(count)))


def process_context(options: WorkerOptions) -> Any:
    """The loader's own, else the start method that the program has set, else fork."""
    chosen = options.multiprocessing_context or multiprocessing.get_start_method(allow_none=True) or "fork"
    return multiprocessing.get_context(chosen) if isinstance(chosen, str) else chosen


def _kind(
    work: Work, sampling: SamplingOptions, options: WorkerOptions, count: int, samples: int
) -> tuple[WorkerKind, str]:
    if count == 0:
        return "caller", "num_workers is 0"
    if options.worker_type == "processes" or options.multiprocessing_context:
        return "processes", "they were asked for"
    callback = "collate_fn" if work.collate_fn else "worker_init_fn" if options.worker_init_fn else None
    foreign = inspection.foreign_code(work.dataset) or callback
    if options.worker_type == "threads":
        if sampling.is_iterable or (foreign and generators_in(work.dataset, work.collate_fn)):
            return "caller", "threads could not seed an iterable dataset, or the generators that a dataset holds"
        return "threads", "they were asked for"
    if options.num_workers is None and work.gathers and not foreign:
        return "caller", "a batch of small samples in memory is copied sooner than a worker could hand it over"
    if options.num_workers is None and inspection.has_unforkable_tensors(work.dataset):
        return "caller", "the dataset holds tensors that are on a device or need gradients"
    if multiprocessing.current_process().daemon:
        return "caller" if foreign or work.uses_globals else "threads", "a daemon cannot start processes"
    if foreign:
        return "processes", f"{foreign} may use global generators, hold the GIL or not be thread-safe"
    if work.uses_globals:
        return "processes", "v2 transforms draw from torch's global generator"
    if work.renders_on_gpu or count > _MAX_THREADS or (count > 1 and inspection.has_light_samples(work.dataset)):
        return "processes", "threads would wait for the GIL"
    # Keeping processes takes a fingerprint in each epoch, which would read all of a container.
    is_container = any(map(inspection.is_container, inspection.parts_of(work.dataset)))
    if count > 1 and samples >= _LONG_PASS and work.is_batched and not is_container:
        return "processes", "the pass is long, and they share no interpreter"
    return "threads", "all of the pipeline is fastvision's"


def _most_processes() -> int:
    """They leave a third of the free descriptors to the program, and to its other loaders."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    free = limit - len(os.listdir("/dev/fd")) if limit != resource.RLIM_INFINITY else 1 << 20
    return free * 2 // 3 // DESCRIPTORS_FOR_A_WORKER
