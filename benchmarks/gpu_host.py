"""The CPU's time for a sample, with and without a GPU to render it: python -m benchmarks.gpu_host FOLDER

It needs no GPU. With one, the CPU reads, hashes, plans, lowers and stages; without, it also renders into a batch.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import fastvision
from benchmarks.harness import keep_freed_memory, read_jpegs
from fastvision import randomness, transforms
from fastvision.image import arrays, gpu
from fastvision.tools.bench.contenders import image_folder
from fastvision.tools.bench.files import write_unseen_copies
from fastvision.tools.pipelines import RECIPES

BATCH, ROUNDS = 256, 5


def images_of(dataset: Any, index: int) -> list[Any]:
    randomness.begin_sample(index)
    views = dataset[index][0]
    return [arrays.unrendered(view) for view in (views if isinstance(views, list) else [views])]


def microseconds(dataset: Any, make_batch: Callable[[], object]) -> float:
    """The least of several rounds, of which the first builds the indexes and loads the kernels."""
    seconds = []
    with arrays.deferring(stand_ins=transforms.inspection.foreign_step(dataset.transform) is not None):
        for _ in range(ROUNDS):
            start = time.thread_time()
            make_batch()
            seconds.append(time.thread_time() - start)
    return min(seconds) * 1e6 / BATCH


def times(dataset: Any) -> tuple[float, float]:
    """Without a GPU, and with one."""
    columns: dict[int, np.ndarray] = {}
    staged: dict[tuple[int, ...], np.ndarray] = {}

    def render() -> None:
        for row in range(BATCH):
            for field, image in enumerate(images_of(dataset, row)):
                if field not in columns:
                    columns[field] = np.empty((BATCH, *image.shape), image.dtype)
                image.write(columns[field][row])

    def lower() -> None:
        lowering = gpu.Lowering(lambda shape, dtype: staged.setdefault(shape, np.empty(shape, dtype)), BATCH)
        for row in range(BATCH):
            lowering.add(images_of(dataset, row))
        lowering.finish()

    return microseconds(dataset, render), microseconds(dataset, lower)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    files = read_jpegs(parser.parse_args().folder, BATCH)
    keep_freed_memory()
    print("| Pipeline | Without a GPU, us | With one, us | Share |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as root:
        write_unseen_copies(files, BATCH, Path(root))
        for name in RECIPES:
            alone, helped = times(image_folder(fastvision, Path(root), name))
            print(f"| {name} | {alone:.0f} | {helped:.0f} | 1/{alone / helped:.1f} |")


if __name__ == "__main__":
    main()
