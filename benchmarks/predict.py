"""`fastvision predict` beside a torchvision loop, with ResNet-8 at 64 px: python -m benchmarks.predict FOLDER

Each is a whole program, timed from its start to its CSV file, on JPEG files that it has not seen. The loop is timed
with and without DataLoader workers, and its faster form counts. The start is the time of a run on one image.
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


def time_each(folder: Path, photos: Path) -> dict[str, tuple[float, float]]:
    run = folder / "run"
    times = {OURS: timed("fastvision", "predict", run, photos, "-o", folder / "ours.csv", "--overwrite")}
    for workers in (0, CORES):
        name = f"torchvision, {workers} workers"
        times[name] = timed("benchmarks.predict_job", run, photos, folder / "theirs.csv", workers)
    return times


def answers(path: Path) -> dict[str, tuple[str, float]]:
    with path.open(newline="") as file:
        return {row["path"]: (row["class"], float(row["probability"])) for row in csv.DictReader(file)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with a subfolder for each class")
    parser.add_argument("--images", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="fastvision-") as name:
        folder, files = Path(name), read_jpegs(options.folder, 250)
        one, photos = (write_unseen_copies(files, count, folder / str(count)) for count in (1, options.images))
        recipe = "--config", "resnet8_folder", "--num-epochs", 1, "--no-validation", "--validation-share", 0
        timed("fastvision", "train", *recipe, "--dataset-path", options.folder, "--output-dir", folder / "run")
        time_each(folder, one)  # so that the kernels are compiled, and the libraries are in the page cache
        starts = time_each(folder, one)
        rounds = [time_each(folder, photos) for _ in range(options.rounds)]
        mine, original = answers(folder / "ours.csv"), answers(folder / "theirs.csv")
    rows, whole, steady = [], {}, {}
    for name, (start, cpu_start) in starts.items():
        seconds, cpu_seconds = map(median, zip(*(times[name] for times in rounds), strict=True))
        whole[name], steady[name] = options.images / seconds, options.images / (seconds - start)
        cpu_ms = 1000 * (cpu_seconds - cpu_start) / options.images
        rows.append([name, f"{whole[name]:.0f}", f"{start:.1f}", f"{steady[name]:.0f}", f"{cpu_ms:.2f}"])
    title = f"{options.images} images on {CORES} core(s)"
    print_table([title, "images/s", "start, s", "images/s after it", "CPU ms an image"], rows)
    gains = [rates.pop(OURS) / max(rates.values()) for rates in (whole, steady)]
    print(f"{gains[0]:.2f}x the faster loop, and {gains[1]:.2f}x after the start.")
    agreeing = sum(mine[path][0] == answer[0] for path, answer in original.items())
    largest = max(abs(mine[path][1] - answer[1]) for path, answer in original.items())
    print(f"The same class for {agreeing} images; probabilities differ by at most {largest:.1g}.")


if __name__ == "__main__":
    main()
