"""Timing contenders in turns."""

import tempfile
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from tqdm import tqdm

from fastvision.failures import ProcessError
from fastvision.tools.bench.contenders import Contender
from fastvision.tools.bench.files import write_unseen_copies
from fastvision.tools.bench.processes import TUNED_MALLOC, PinnedProcess


@dataclass
class Rates:
    """Images/s in each round."""

    first: list[float] = field(default_factory=list)
    later: list[float] = field(default_factory=list)

    @property
    def medians(self) -> tuple[float, float]:
        """Of the first epochs, and of the later ones."""
        return median(self.first), median(self.later)


class _Runner:
    def __init__(self, contender: Contender, recipe: str, cores: int) -> None:
        self._contender, self._recipe, self._cores = contender, recipe, cores

    def build(self, folder: Path, setting: dict[str, Any]) -> None:
        self._epoch = self._contender.build(folder, self._recipe, self._cores, **setting)

    def rate(self, expected: int) -> float:
        start = time.perf_counter()
        count = sum(len(images) for images in self._epoch())
        seconds = time.perf_counter() - start
        if count != expected:
            raise RuntimeError(f"{count} images were delivered instead of {expected}")
        return count / seconds


def _fastest_setting(process: PinnedProcess, contender: Contender, folder: Path, count: int) -> dict[str, Any]:
    """Also the warm-up: imports and compilation are in nobody's first epoch."""

    def trial(setting: dict[str, Any]) -> float:
        process.call("build", folder, setting)
        return max(process.call("rate", count) for _ in range(3))

    return max(contender.settings, key=trial)


def measure(
    contenders: dict[str, Contender], files: list[bytes], recipe: str, cpus: list[int], count: int, rounds: int
) -> tuple[dict[str, Rates], dict[str, str]]:
    """The rates, and why any other contender could not run.

    Args:
        contenders: By name. The first one has to run.
        files: Those to make copies of.
        recipe: The name of a pipeline, or the user's own as module:name.
        cpus: Those that each contender gets in its turn.
        count: The images in an epoch, a multiple of the batch size.
        rounds: How often each is timed.
    """
    with ExitStack() as stack:
        batch_size = next(iter(contenders.values())).batch_size
        trial_count = max(count // 4 // batch_size, len(cpus)) * batch_size
        trial_folder = write_unseen_copies(files, trial_count, Path(stack.enter_context(tempfile.TemporaryDirectory())))
        processes, skipped = {}, {}
        for name, contender in tqdm(contenders.items(), "Tuning", unit="loader", leave=False, disable=None):
            environment = TUNED_MALLOC if contender.tuned_peer else {}
            process = PinnedProcess(partial(_Runner, contender, recipe, len(cpus)), cpus, environment)
            stack.enter_context(closing(process))
            try:
                processes[name] = process, _fastest_setting(process, contender, trial_folder, trial_count)
            except (ModuleNotFoundError, ProcessError) as error:
                if not processes:
                    raise
                skipped[name] = str(error).splitlines()[0]
        rates = {name: Rates() for name in processes}
        for _ in tqdm(range(rounds), "Timing", unit="round", leave=False, disable=None):
            with tempfile.TemporaryDirectory() as temporary:
                folder = write_unseen_copies(files, count, Path(temporary))
                for name, (process, setting) in processes.items():
                    process.call("build", folder, setting)
                    rates[name].first.append(process.call("rate", count))
                for name, (process, _) in processes.items():
                    rates[name].later.append(process.call("rate", count))
        return rates, skipped
