"""`fastvision predict` beside a torchvision loop, with ResNet-8 at 64 px: python -m benchmarks.predict FOLDER

Each is a whole program, timed from its start to its CSV file, on JPEG files that it has not seen. The loop is timed
with and without DataLoader workers, and its faster form counts.
"""

import argparse
import csv
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.harness import read_jpegs
from fastvision.cli.reporting import print_table
from fastvision.tools.bench.files import write_unseen_copies

CORES = len(os.sched_getaffinity(0))
OURS = "fastvision predict"


def timed(*arguments: object) -> tuple[float, float]:
    """The seconds on the clock, and of all CPUs."""
    began, used = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    finished = subprocess.run([sys.executable, "-m", *map(str, arguments)], capture_output=True, text=True)
    if finished.returncode:
        sys.exit(finished.stderr)
    now = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - began, now.ru_utime + now.ru_stime - used.ru_utime - used.ru_stime


def answers(path: Path) -> dict[str, tuple[str, float]]:
    with path.open(newline="") as file:
        return {row["path"]: (row["class"], float(row["probability"])) for row in csv.DictReader(file)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with a subfolder for each class")
    parser.add_argument("--images", type=int, default=5000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="fastvision-") as name:
        folder = Path(name)
        run, ours, theirs = folder / "run", folder / "ours.csv", folder / "theirs.csv"
        photos = write_unseen_copies(read_jpegs(options.folder, 250), options.images, folder / "photos")
        recipe = "--config", "resnet8_folder", "--num-epochs", 1, "--no-validation", "--validation-share", 0
        timed("fastvision", "train", *recipe, "--dataset-path", options.folder, "--output-dir", run)
        commands = {OURS: ("fastvision", "predict", run, photos, "-o", ours, "--overwrite")}
        for workers in (0, CORES):
            commands[f"torchvision, {workers} workers"] = "benchmarks.predict_job", run, photos, theirs, workers
        rounds = [{name: timed(*command) for name, command in commands.items()} for _ in range(options.rounds)]
        mine, original = answers(ours), answers(theirs)
    seconds = {name: median(times[name][0] for times in rounds) for name in commands}
    cpu_seconds = {name: median(times[name][1] for times in rounds) for name in commands}
    rows = [[name, f"{options.images / seconds[name]:.0f}", f"{cpu_seconds[name]:.1f}"] for name in commands]
    print_table([f"{options.images} images on {CORES} cores", "images/s", "CPU seconds"], rows)
    print(f"{min(seconds[name] for name in commands if name != OURS) / seconds[OURS]:.2f}x the faster loop.")
    agreeing = sum(mine[path][0] == answer[0] for path, answer in original.items())
    largest = max(abs(mine[path][1] - answer[1]) for path, answer in original.items())
    print(f"The same class for {agreeing} images; probabilities differ by at most {largest:.1g}.")


if __name__ == "__main__":
    main()
