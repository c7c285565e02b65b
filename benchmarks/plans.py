"""The Python around the kernels, and the wait to compile them: python -m benchmarks.plans FOLDER"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch

from benchmarks.harness import keep_freed_memory, read_jpegs
from fastvision import randomness, transforms
from fastvision.cli.reporting import print_table
from fastvision.image import arrays, decode_image
from fastvision.tools.pipelines import MEAN, STD
from fastvision.transforms import v2

FIRST_BATCH = """
import sys, time
import torch
start = time.perf_counter()
from fastvision import datasets, transforms as T
more = [T.RandAugment()] * (sys.argv[2] == "RandAugment")
steps = T.Compose([T.RandomResizedCrop(224), T.RandomHorizontalFlip(), *more, T.ToTensor()])
next(iter(torch.utils.data.DataLoader(datasets.ImageFolder(sys.argv[1], steps), 64, num_workers=2)))
print(time.perf_counter() - start)
"""


def pipelines(T: Any, opening: list[Any], ending: list[Any]) -> dict[str, Any]:
    def view(size: int, scale: tuple[float, float], *middle: Any, after: tuple[Any, ...] = ()) -> Any:
        return T.Compose(
            [*opening, T.RandomResizedCrop(size, scale), T.RandomHorizontalFlip(), *middle, *ending, *after]
        )

    def distortion(jitter: tuple[float, ...], blur: int) -> list[Any]:
        return [
            T.RandomApply([T.ColorJitter(*jitter)], 0.8),
            T.RandomGrayscale(0.2),
            T.RandomApply([T.GaussianBlur(blur)]),
        ]

    dino = distortion((0.4, 0.4, 0.2, 0.1), 9)
    return {
        "RandomResizedCrop + flip": view(224, (0.08, 1)),
        "RandAugment + RandomErasing": view(224, (0.08, 1), T.RandAugment(), after=(T.RandomErasing(0.25),)),
        "SimCLR": transforms.MultiView([view(224, (0.08, 1), *distortion((0.8, 0.8, 0.8, 0.2), 23))] * 2),
        "DINO": transforms.MultiView([view(224, (0.4, 1), *dino)] * 2 + [view(96, (0.05, 0.4), *dino)] * 8),
    }


def microseconds(transform: Callable[[Any], Any], files: list[bytes], is_keyed: bool, renders: bool) -> float:
    """Of CPU time for a sample, in the best of four rounds."""
    rounds = []
    for _ in range(4):
        images = list(map(decode_image, files))
        torch.manual_seed(0)
        with randomness.samples(), nullcontext() if renders else arrays.deferring():
            start = time.process_time()
            for number, image in enumerate(images):
                if is_keyed:
                    randomness.begin_sample(number)
                transform(image)
            rounds.append(time.process_time() - start)
    return 1e6 * min(rounds) / len(files)


def seconds_to_first_batch(folder: Path, recipe: str) -> list[str]:
    """With an empty kernel cache, and then again. torch's own import is not counted."""
    with tempfile.TemporaryDirectory() as cache:
        command, environment = (
            [sys.executable, "-c", FIRST_BATCH, folder, recipe],
            os.environ | {"NUMBA_CACHE_DIR": cache},
        )
        runs = [subprocess.run(command, env=environment, capture_output=True, check=True) for _ in range(2)]
    return [f"{float(run.stdout):.1f}" for run in runs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    keep_freed_memory()
    torch.set_num_threads(1)
    files = read_jpegs(folder, 200)
    first = pipelines(transforms, [], [transforms.ToTensor(), transforms.Normalize(MEAN, STD)])
    second = pipelines(v2, [v2.ToImage()], [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)])
    columns = {"v1, keyed": (first, True), "v1, torch's sequence": (first, False), "v2, ToImage first": (second, False)}
    for title, renders in ("The plan alone, us", False), ("With its pixels, us", True):
        rows = [
            [
                name,
                *(f"{microseconds(built[name], files, is_keyed, renders):.0f}" for built, is_keyed in columns.values()),
            ]
            for name in first
        ]
        print_table([title, *columns], rows)
    rows = [[recipe, *seconds_to_first_batch(folder, recipe)] for recipe in ("RandomResizedCrop + flip", "RandAugment")]
    print_table(["First batch of a DataLoader with 2 workers, s", "cold kernel cache", "warm"], rows)


if __name__ == "__main__":
    main()
