"""Telling where a loader's time goes, by following a few samples. Nothing is measured while batches are loaded."""

import sys
import time
from collections import Counter
from collections.abc import Mapping, Sequence, Sized
from contextlib import nullcontext, suppress
from dataclasses import replace

from fastvision import randomness
from fastvision.loaders.batching.gpu_fields import GpuFields
from fastvision.loaders.batching.images import with_images_deferred
from fastvision.loaders.batching.pool import BufferPool
from fastvision.loaders.generators import PrivateStates, global_generators
from fastvision.loaders.preparing import PassOptions, Pipeline, prepare
from fastvision.loaders.statistics import Statistics
from fastvision.loaders.tracing import Trace
from fastvision.loaders.workers.building import deferring
from fastvision.loaders.workers.seeding import Seeder
from fastvision.loaders.workers.work import Work

_OTHER = "Python and other code"
_ALREADY_COMPUTED = (
    "its pixels were computed inside the dataset. Convert them with fastvision's ToTensor, or return the image itself "
    "and pass normalize"
)


class _Follower:
    """Loads samples as a worker would, but makes no batch of them."""

    def __init__(self, work: Work, indices: Sequence[int]) -> None:
        self._work, self._indices = replace(work, form=replace(work.form, pin_for=None)), indices
        self._seeder, self._memory = Seeder(work.dataset, work.generator_use, None), BufferPool()
        self.gpu_images = 0
        self.cpu_reasons: Counter[str] = Counter()

    def load(self) -> float:
        """Returns the seconds that it took."""
        self.gpu_images, self.cpu_reasons = 0, Counter()
        began = time.perf_counter()
        for index in self._indices:
            self._seeder.begin_sample(index, index)
            with nullcontext() if self._work.on_error == "raise" else suppress(Exception):
                self._load(index)
        self._seeder.end_batch()
        return time.perf_counter() - began

    def _load(self, index: int) -> None:
        work = self._work
        with deferring(work) if work.renders_on_gpu else nullcontext():
            sample = work.dataset[index]
        sample = with_images_deferred(sample, work.form) if work.form.converts_images else sample
        fields = GpuFields(1, self._memory, work.form)
        images = fields.split(sample)[1]
        if not work.renders_on_gpu:
            for image in images:
                image.array()
            return
        fields.add(images)
        lowered = fields.finish()
        self.gpu_images += len(images)
        self.cpu_reasons.update(lowered.cpu_reasons if lowered else [_ALREADY_COMPUTED])


def _counted(counts: Mapping[str, int], most: int | None = None) -> list[str]:
    return [f"  {times:4}  {text}" for text, times in Counter(counts).most_common(most)] or ["  nothing"]


def _sample_lines(pipeline: Pipeline, count: int) -> list[str]:
    length = len(pipeline.work.dataset)
    indices = range(length)[:: max(length // count, 1)][:count]
    follower, trace, profiler = _Follower(pipeline.work, indices), Trace(), sys.getprofile()
    with PrivateStates(global_generators()), randomness.samples():
        follower.load()  # builds indexes and loads kernels
        total = follower.load()
        sys.setprofile(trace)
        try:
            follower.load()
        finally:
            sys.setprofile(profiler)
    seconds = trace.seconds | {_OTHER: max(total - sum(trace.seconds.values()), 0)}
    lines = []
    if pipeline.gpu and pipeline.work.renders_on_gpu:
        lines += [
            f"Rendered on {pipeline.gpu.device}: {follower.gpu_images} images of {len(indices)} samples.",
            "Left to the CPU, wholly or up to some step, because:",
            *_counted(follower.cpu_reasons),
        ]
    return [
        *lines,
        f"Fused on the CPU, so that each step computes only what the next one needs (times in {len(indices)} samples):",
        *_counted(trace.fused, 8),
        "Fell back:",
        *_counted(trace.fallbacks),
        "Time per stage, in microseconds a sample:",
        *(
            f"  {1e6 * seconds[stage] / len(indices):6.0f}  {stage}"
            for stage in sorted(seconds, key=seconds.__getitem__, reverse=True)
        ),
    ]


def _pass_lines(statistics: Statistics) -> list[str]:
    if not statistics.batches:
        return ["Run a pass to see the index hit rate and how long the consumer waited."]
    lookups = statistics.index_hits + statistics.index_misses
    rate = f"{statistics.index_hits / lookups:.0%} of {lookups} look-ups" if lookups else "no look-ups"
    return [
        f"Latest pass: {statistics.batches} batches in {statistics.seconds:.2f} s.",
        f"  Samples skipped: {len(statistics.skipped)}.",
        f"  Index hit rate: {rate}.",
        f"  The consumer waited for {statistics.waiting_share:.0%} of the time.",
    ]


def explain(options: PassOptions, statistics: Statistics, samples: int) -> str:
    pipeline, sampling = prepare(options), options.schedule.options
    plan = pipeline.plan
    lines = [f"Workers: {f'{plan.count} {plan.kind}' if plan.count else 'none'}, because {plan.reason}."]
    if pipeline.gpu and not pipeline.gpu.renders:
        lines.append(f"Batches are rendered on the CPU and copied to {pipeline.gpu.device}: {pipeline.gpu.why_not}.")
    if not sampling.is_iterable and isinstance(sampling.dataset, Sized) and len(sampling.dataset):
        lines += _sample_lines(pipeline, samples)
    return "\n".join(lines + _pass_lines(statistics))
