"""Training beside stock Lightning and stock Keras, on real JPEG files: python -m benchmarks.training FOLDER

Each run is a program of its own. Its rate is that of the epochs after the first, by the clock of rank 0.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from itertools import pairwise
from pathlib import Path
from statistics import median

from benchmarks.harness import read_jpegs
from fastvision.cli.reporting import print_table
from fastvision.tools.bench.files import write_unseen_copies
from fastvision.tools.bench.processes import QUIET

CLASSES = 5
CORES = len(os.sched_getaffinity(0))
TORCH = {"stock, 1 process": ("stock", 1), f"stock, {CORES} processes": ("stock", CORES)}
TORCH |= {"fastvision, 1 process": ("fit", 1), f"fastvision, {CORES} processes": ("fit", CORES)}
KERAS = {
    "stock": ("stock", 1),
    "+ loader": ("loader", 1),
    "+ settings": ("settings", 1),
    f"+ {CORES} processes": ("fit", CORES),
    "+ auto": ("fit", "auto"),
}

# The program, its contenders, and the images in an epoch for each core.
CASES = {
    "perceptron": ("benchmarks.torch_job", TORCH, 3200),
    "small": ("benchmarks.torch_job", TORCH, 256),
    "resnet18": ("benchmarks.torch_job", TORCH, 32),
    "resnet18 bf16-mixed": ("benchmarks.torch_job", TORCH, 32),
    "convnet": ("benchmarks.keras_job", KERAS, 192),
    "ResNet50": ("benchmarks.keras_job", KERAS, 64),
}


def timed(program: str, folder: Path, model: str, route: str, processes: int | str) -> tuple[float, list[float]]:
    """The seconds from the call to training's start, and each later epoch's."""
    stamps = folder / "stamps"
    stamps.write_text("")
    environment = os.environ | QUIET | {"GLOO_SOCKET_IFNAME": "lo"}
    command = [sys.executable, "-m", program, str(folder), model, route, str(processes)]
    finished = subprocess.run(command, env=environment, capture_output=True, text=True)
    if finished.returncode:
        sys.exit(finished.stderr)
    called, started, *ends = map(float, stamps.read_text().split())
    return started - called, [later - earlier for earlier, later in pairwise(ends)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    for model in options.only:
        program, contenders, per_core = CASES[model]
        with tempfile.TemporaryDirectory() as temporary:
            count = per_core * CORES
            folder = write_unseen_copies(read_jpegs(options.folder, count), count, Path(temporary))
            for number, path in enumerate(sorted(folder.glob("images/*"))):  # so that there is something to learn
                (folder / str(number % CLASSES)).mkdir(exist_ok=True)
                path.rename(folder / str(number % CLASSES) / path.name)
            (folder / "images").rmdir()
            runs = [
                {name: timed(program, folder, model, *how) for name, how in contenders.items()}
                for _ in range(options.rounds)
            ]
        rates = {name: count / median(seconds for run in runs for seconds in run[name][1]) for name in contenders}
        stock = max(rate for name, rate in rates.items() if name.startswith("stock"))
        rows = [
            [name, f"{rate:.1f}", f"{rate / stock:.2f}x", f"{median(run[name][0] for run in runs):.1f}"]
            for name, rate in rates.items()
        ]
        print_table([model, "images/s", "of the better stock", "seconds to start"], rows)


if __name__ == "__main__":
    main()
