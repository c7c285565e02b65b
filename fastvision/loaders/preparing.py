"""From a loader's options to what one pass runs on: the work, its workers, and the way to the device."""

import logging
import pickle
import warnings
from collections.abc import Hashable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fastvision import randomness
from fastvision.frameworks import loaded, require
from fastvision.loaders import inspection
from fastvision.loaders.batching.formats import BatchFormat
from fastvision.loaders.batching.gathering import can_gather
from fastvision.loaders.caching import SampleCache
from fastvision.loaders.fingerprint import fingerprint
from fastvision.loaders.options import OutputOptions, WorkerOptions
from fastvision.loaders.outputs.cuda import GpuOutput
from fastvision.loaders.resources import Resources
from fastvision.loaders.sampling.schedule import Schedule
from fastvision.loaders.workers.caller import Caller
from fastvision.loaders.workers.planning import WorkerPlan, plan_workers, process_context
from fastvision.loaders.workers.processes import Processes, ProcessOptions
from fastvision.loaders.workers.seeding import GeneratorUse
from fastvision.loaders.workers.threads import Threads
from fastvision.loaders.workers.work import Work, Workers

_MAX_WATCHED_SAMPLES = 1000  # a larger dataset takes too long to fingerprint for each batch
_PICKLING_ERRORS = pickle.PicklingError, TypeError, AttributeError, ValueError, RuntimeError

logger = logging.getLogger("fastvision")


@dataclass(frozen=True)
class PassOptions:
    """A loader as it is when a pass begins."""

    schedule: Schedule
    workers: WorkerOptions
    output: OutputOptions
    cache_mb: int


@dataclass(frozen=True)
class Pipeline:
    work: Work
    plan: WorkerPlan
    gpu: GpuOutput | None
    steps: int | None  # of a whole epoch, if that is known


def prepare(options: PassOptions) -> Pipeline:
    """Starts nothing."""
    schedule, output = options.schedule, options.output
    sampling, form = schedule.options, _batch_format(output)
    gpu = (
        GpuOutput(output.device, form, renders=sampling.is_batched and not output.collate_fn)
        if output.is_for_gpu
        else None
    )
    work = Work(
        dataset=sampling.dataset,
        is_batched=sampling.is_batched,
        reads_batches=sampling.is_batched and not sampling.is_iterable and inspection.reads_batches(sampling.dataset),
        collate_fn=output.collate_fn,
        form=form,
        generator_use="any" if sampling.is_iterable else _generator_use(sampling.dataset),
        on_error=options.workers.on_error,
        cache=None,
        renders_on_gpu=bool(gpu and gpu.renders),
    )
    is_plain = sampling.is_batched and not (output.collate_fn or gpu or options.cache_mb)
    work = replace(work, gathers=is_plain and can_gather(sampling.dataset, form))
    steps = schedule.step_count() if schedule.is_sized() and not sampling.is_iterable else None
    plan = plan_workers(work, sampling, options.workers, steps)
    if gpu:  # processes build batches in shared memory, which is pinned as it is
        work = replace(work, form=replace(form, pin_for=None if plan.kind == "processes" else gpu.pinned_for))
    return Pipeline(work, plan, gpu, steps)


def _generator_use(dataset: Any) -> GeneratorUse:
    if inspection.foreign_code(dataset):
        return "any"
    return "torch" if inspection.draws_from_torch(dataset) else "keyed"


def _batch_format(output: OutputOptions) -> BatchFormat:
    pin_for = None
    if output.pin_memory and not output.is_for_gpu:
        accelerator = require("torch").accelerator
        if accelerator.is_available():
            pin_for = accelerator.current_device_index()
        else:
            warnings.warn("pin_memory=True has no effect, as there is no accelerator.", stacklevel=2)
    needs_torch = output.pin_memory or output.is_for_gpu or output.dtype == "bfloat16"
    if needs_torch or output.output == "torch":
        require("torch")  # before workers start
    return BatchFormat(
        output=output.output or ("torch" if needs_torch else None),
        dtype=output.dtype,
        channels_last=output.channels_last,
        pin_for=pin_for,
        converts_images=not output.collate_fn and (output.normalize, output.dtype, output.device) != (None,) * 3,
        normalize=output.normalize,
    )


def _kept_images(pipeline: Pipeline) -> np.ndarray | None:
    """The dataset's array of images, if the GPU now holds a copy."""
    images = inspection.images_in_memory(pipeline.work.dataset) if pipeline.gpu else None
    return images if pipeline.gpu and images is not None and pipeline.gpu.keep(images) else None


class WorkerGroup:
    """The workers of one pass, new or kept from the one before."""

    def __init__(self, options: PassOptions, pipeline: Pipeline, resources: Resources, seed: int) -> None:
        self.plan, self._options, self._resources = pipeline.plan, options, resources
        is_kept_unasked = self._is_unnoticed(pipeline.work) and not options.workers.persistent_workers
        self._keeps_workers = is_kept_unasked or options.workers.persistent_workers
        contents = fingerprint(pipeline.work.dataset) if options.cache_mb or is_kept_unasked else None
        work = replace(
            pipeline.work,
            cache=self._cache(pipeline.work, contents) if contents and options.cache_mb else None,
            # Only with the fingerprint is the GPU's copy known to be of the array that the workers have.
            images_on_gpu=_kept_images(pipeline) if is_kept_unasked else None,
            source_epoch=options.schedule.progress.link.known_epoch,
        )
        purpose = work.form, work.on_error, id(work.collate_fn), work.images_on_gpu is None, str(options.output.device)
        self._key: Hashable = repr((purpose, self.plan.cpus, options.cache_mb, contents, bool(loaded("torch"))))
        self.workers = self._started(work, pipeline.gpu, seed)

    def _is_unnoticed(self, work: Work) -> bool:
        """Whether nobody could tell that workers are kept while the dataset stays the same: they run only our code."""
        options = self._options.workers
        has_users_code = work.is_foreign or work.collate_fn or options.worker_init_fn
        return not has_users_code and options.worker_type == "auto" and self.plan.kind == "processes"

    def _cache(self, work: Work, contents: bytes) -> SampleCache:
        uses_globals = work.generator_use != "keyed"
        arena = self._resources.cache(self._options.cache_mb << 20, contents)
        return SampleCache(arena, uses_globals, uses_globals and self.plan.kind != "threads")

    def _started(self, work: Work, gpu: GpuOutput | None, seed: int) -> Workers:
        options, plan = self._options.workers, self.plan
        if plan.kind == "processes":
            slabs = self._resources.slabs()
            slabs.prefetched = plan.window
            pin = gpu.pin if gpu else None
            how = ProcessOptions(process_context(options), options.worker_init_fn, options.persistent_workers, pin)
            try:
                return self._resources.take_workers(self._key) or Processes(work, plan.cpus, seed, how, slabs)
            except _PICKLING_ERRORS as error:
                if options.num_workers is not None or options.multiprocessing_context or options.worker_type != "auto":
                    raise
                logger.warning("Loading without workers, as the dataset cannot be sent to spawned ones: %s", error)
                self.plan = plan = WorkerPlan("caller", 0, "the dataset cannot be pickled", 1)
        if plan.kind == "caller":
            length = inspection.length_of(work.dataset) if work.cache and work.is_foreign else None
            is_watched = length is not None and length <= _MAX_WATCHED_SAMPLES
            around_batch = partial(self._resources.reading, work.dataset) if is_watched else nullcontext
            return Caller(work, bool(options.timeout), around_batch)
        if options.worker_init_fn:
            with randomness.borrowed_globals(seed):
                for worker in range(plan.count):
                    options.worker_init_fn(worker)
        return Threads(work, plan.cpus)

    def dismiss(self, has_ended: bool, is_stuck: bool) -> None:
        """At the end of the pass, or when it is abandoned."""
        is_kept = self._keeps_workers and not is_stuck and (has_ended or self._options.workers.persistent_workers)
        if is_kept and isinstance(self.workers, Processes):
            self._resources.keep_workers(self.workers, self._key)
        else:
            self.workers.stop()
