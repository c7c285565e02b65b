"""fastvision beside its peers, on any folder of JPEG files: python -m benchmarks.loaders FOLDER"""

import argparse
import os
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.contenders import BATCH, CONTENDERS, Contender
from benchmarks.harness import TUNED_MALLOC, Player, print_table, read_jpegs, write_unseen_copies
from benchmarks.recipes import BASIC, RECIPES

OURS, OURS_STOCK, THEIRS_STOCK = list(CONTENDERS)[:3]
Rates = dict[str, tuple[list[float], list[float]]]  # images/s in each round's first epoch, and in its second


class Runner:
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


def fastest_setting(player: Player, contender: Contender, folder: Path, count: int) -> dict[str, Any]:
    """Also the warm-up: imports and compilation are in nobody's first epoch."""

    def trial(setting: dict[str, Any]) -> float:
        player.call("build", folder, setting)
        return max(player.call("rate", count) for _ in range(3))

    return max(contender.settings, key=trial)


def measure(
    contenders: dict[str, Contender], files: list[bytes], recipe: str, cpus: list[int], count: int, rounds: int
) -> Rates:
    with ExitStack() as stack:
        trial_count = max(count // 4 // BATCH, len(cpus)) * BATCH
        trial_folder = write_unseen_copies(files, trial_count, Path(stack.enter_context(tempfile.TemporaryDirectory())))
        players = {}
        for name, contender in contenders.items():
            environment = TUNED_MALLOC if contender.tuned_peer else {}
            player = stack.enter_context(
                closing(Player(partial(Runner, contender, recipe, len(cpus)), cpus, environment))
            )
            try:
                players[name] = player, fastest_setting(player, contender, trial_folder, trial_count)
            except ModuleNotFoundError as error:
                print(f"Skipped {name}: {error}. The 'bench' extra installs it.", file=sys.stderr)
        rates: Rates = {name: ([], []) for name in players}
        for _ in range(rounds):
            with tempfile.TemporaryDirectory() as temporary:
                folder = write_unseen_copies(files, count, Path(temporary))
                for name, (player, setting) in players.items():
                    player.call("build", folder, setting)
                    rates[name][0].append(player.call("rate", count))
                for name, (player, _) in players.items():
                    rates[name][1].append(player.call("rate", count))
        return rates


def report(rates: Rates) -> None:
    medians = {name: [median(epoch) for epoch in epochs] for name, epochs in rates.items()}
    rows = [
        [name, f"{medians[name][0]:.0f}", f"{medians[name][1]:.0f} ({min(later):.0f} to {max(later):.0f})"]
        for name, (_, later) in rates.items()
    ]
    print_table(["images/s", "first epoch", "later epochs (range)"], rows)
    peers = [name for name in rates if not name.startswith("fastvision")]
    for epoch, label in enumerate(("First epoch", "Later epochs")):
        best = max(peers, key=lambda name: medians[name][epoch], default=None)
        for ours, theirs in ((OURS, best), (OURS_STOCK, THEIRS_STOCK)):
            if ours in rates and theirs in rates:
                print(f"{label}: {ours} is {medians[ours][epoch] / medians[theirs][epoch]:.2f}x {theirs}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cores", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=BASIC)
    parser.add_argument("--batches", type=int, default=16, help="in an epoch, for each core")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the contenders' names")
    options = parser.parse_args()
    allowed = sorted(os.sched_getaffinity(0))
    if max(options.cores) > len(allowed):
        parser.error(f"--cores {max(options.cores)}: only {len(allowed)} are available")
    names = [name for name in CONTENDERS if any(part in name for part in options.only)]
    files = read_jpegs(options.folder, options.batches * BATCH * max(options.cores))
    for recipe in options.recipes:
        for cores in options.cores:
            count = options.batches * BATCH * cores
            print(f"\n{recipe} recipe, {cores} core(s), {count} images an epoch, median of {options.rounds} rounds\n")
            able = {name: CONTENDERS[name] for name in names if recipe in CONTENDERS[name].recipes}
            report(measure(able, files, recipe, allowed[-cores:], count, options.rounds))


if __name__ == "__main__":
    main()
