"""Telling where a loader's time goes, by following a few samples. Nothing is measured while batches are loaded."""

import sys
import time
from collections import Counter
from types import FrameType
from typing import TYPE_CHECKING, Any

from fastvision import randomness
from fastvision.image.plan import Step, Whole
from fastvision.loaders.arrangement import arrange
from fastvision.randomness import begin_sample_on_globals, borrowed_globals

if TYPE_CHECKING:
    from fastvision.loaders.loader import Loader

_STAGES = {
    "open_image": "read",
    "File.read": "read",
    "Arena.index_of": "seek index",
    "Jpeg._decode_part": "decode",
    "Jpeg._decode_whole": "decode",
    "decode_rgb": "decode",
    "Unconverted.convert": "to floats",
    "with_torchvision": "torchvision",
}
_OTHER = "Python and other code"


class _Trace:
    """A profiler that knows the pixel layer's functions."""

    def __init__(self) -> None:
        self.seconds: Any = Counter()
        self.fused: Counter[str] = Counter()
        self.fallbacks: Counter[str] = Counter()
        self._open: list[tuple[FrameType, str]] = []
        self._chain: list[str] = []
        self._since = 0.0

    def __call__(self, frame: FrameType, event: str, _: Any) -> None:
        is_end = event == "return" and bool(self._open) and self._open[-1][0] is frame
        stage = self._stage(frame) if event == "call" else None
        if not (is_end or stage):
            return
        if self._open:
            self.seconds[self._open[-1][1]] += time.perf_counter() - self._since
        if stage:
            self._open.append((frame, stage))
        else:
            self._close()
        self._since = time.perf_counter()

    def _close(self) -> None:
        _, stage = self._open.pop()
        if stage not in ("read", "seek index") and self._chain[-1:] != [stage]:
            self._chain.append(stage)
        if not self._open:
            if len(self._chain) > 1:
                self.fused[" > ".join(self._chain)] += 1
            self._chain = []

    def _stage(self, frame: FrameType) -> str | None:
        if not frame.f_globals.get("__name__", "").startswith("fastvision."):
            return None
        name, subject = frame.f_code.co_qualname, frame.f_locals.get("self")
        if fallback := _fallback(name, frame):
            self.fallbacks[fallback] += 1
        if isinstance(subject, Step) and frame.f_code.co_name in ("pixels", "compute") and name != "CostlyStep.pixels":
            return subject.function.__name__ if isinstance(subject, Whole) else type(subject).__name__.lower()
        return _STAGES.get(name)


def _fallback(name: str, frame: FrameType) -> str | None:
    variables = frame.f_locals
    if name == "decode_rgb":
        return "decoded whole by Pillow: not a JPEG, or a CMYK or irregular one"
    if name == "Jpeg._decode_whole" and variables["self"]._whole is None and not variables["self"]._seek_index():
        return "decoded whole by libjpeg-turbo: progressive, tiny, or with a rare colour layout"
    if name == "with_torchvision":
        return f"{variables['name']} ran in torchvision: its input is a tensor, or not 8-bit"
    if name == "DeferredImage.im" and "im" not in variables and variables["self"].plan:
        caller = frame
        while caller.f_back and (caller is frame or caller.f_code.co_name in ("load", "im")):
            caller = caller.f_back
        return f"pixels were copied to Pillow for {caller.f_code.co_qualname}, which cannot be deferred"
    return None


def _load(dataset: Any, indices: range) -> float:
    began = time.perf_counter()
    for index in indices:
        begin_sample_on_globals(index)
        dataset[index]
    return time.perf_counter() - began


def _sample_lines(dataset: Any, count: int) -> list[str]:
    indices = range(len(dataset))[:: max(len(dataset) // count, 1)][:count]
    trace, profiler = _Trace(), sys.getprofile()
    with borrowed_globals(0), randomness.samples():
        _load(dataset, indices)  # builds indexes and loads kernels
        total = _load(dataset, indices)
        sys.setprofile(trace)
        try:
            _load(dataset, indices)
        finally:
            sys.setprofile(profiler)
    trace.seconds[_OTHER] = max(total - trace.seconds.total(), 0)
    return [
        f"Fused, so that each step computes only what the next one needs (times in {len(indices)} samples):",
        *([f"  {times:4}  {chain}" for chain, times in trace.fused.most_common(8)] or ["  nothing"]),
        "Fell back:",
        *([f"  {times:4}  {reason}" for reason, times in trace.fallbacks.most_common()] or ["  nothing"]),
        "Time per stage, in microseconds a sample:",
        *(f"  {1e6 * seconds / len(indices):6.0f}  {stage}" for stage, seconds in trace.seconds.most_common()),
    ]


def explain(loader: "Loader", samples: int) -> str:
    arrangement, statistics = arrange(loader, loader._batch_format()), loader.statistics
    workers = f"{arrangement.count} {arrangement.kind.__name__.lower()}" if arrangement.count else "none"
    lines = [f"Workers: {workers}, because {arrangement.reason}."]
    if not loader.is_iterable and len(loader.dataset):
        lines += _sample_lines(loader.dataset, samples)
    if not statistics.batches:
        return "\n".join([*lines, "Run a pass to see the index hit rate and how long the consumer waited."])
    lookups = statistics.index_hits + statistics.index_misses
    rate = f"{statistics.index_hits / lookups:.0%} of {lookups} look-ups" if lookups else "no look-ups"
    lines += [
        f"Latest pass: {statistics.batches} batches in {statistics.seconds:.2f} s.",
        f"  Samples skipped: {len(statistics.skipped)}.",
        f"  Index hit rate: {rate}.",
        f"  The consumer waited for {statistics.waiting_share:.0%} of the time.",
    ]
    return "\n".join(lines)
