"""Samples that take microseconds, beside the stock DataLoader: python -m benchmarks.small_samples FOLDER"""

import argparse
import os
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

import torch
import torchvision
from torch.utils.data import DataLoader, TensorDataset

import fastvision
from benchmarks.harness import read_jpegs
from benchmarks.inputs import files_of, rate
from fastvision.cli.reporting import print_table
from fastvision.tools.bench.contenders import BATCH
from fastvision.tools.bench.files import write_unseen_copies

SAMPLES = 10_000


class Own(torch.utils.data.Dataset):
    def __init__(self, images: torch.Tensor, labels: torch.Tensor) -> None:
        self.images, self.labels = images, labels

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> Any:
        return self.images[index], self.labels[index]


def small_files(package: Any, folder: Path) -> Any:
    T = package.transforms
    steps = T.Compose([T.RandomResizedCrop(64), T.RandomHorizontalFlip(), T.ToTensor()])
    return package.datasets.ImageFolder(folder, steps)


def compared(ours: Any, theirs: Any, rounds: int) -> list[str]:
    loaders = [
        fastvision.loaders.Loader(ours, BATCH, shuffle=True),
        DataLoader(theirs, BATCH, shuffle=True),
        DataLoader(theirs, BATCH, shuffle=True, num_workers=len(os.sched_getaffinity(0)), persistent_workers=True),
    ]
    runs = [list(map(rate, loaders)) for _ in range(rounds + 1)]
    own, *stock = map(median, zip(*runs[1:], strict=True))
    return [*(f"{each:.0f}" for each in (own, *stock)), f"{own / max(stock):.1f}x"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    images, labels = torch.rand(SAMPLES, 1, 28, 28), torch.arange(SAMPLES) % 10
    in_memory = {
        "TensorDataset": TensorDataset(images, labels),
        "list": list(zip(images, labels.tolist(), strict=True)),
        "a dataset of your own": Own(images, labels),
    }
    rows = [[name, *compared(dataset, dataset, options.rounds)] for name, dataset in in_memory.items()]
    with tempfile.TemporaryDirectory() as temporary:
        folder = write_unseen_copies(files_of(read_jpegs(options.folder, 250), (64, 64)), SAMPLES, Path(temporary))
        datasets = small_files(fastvision, folder), small_files(torchvision, folder)
        rows.append(["JPEG files of 64 px", *compared(*datasets, options.rounds)])
    print_table(["Later epochs, samples/s", "Loader", "DataLoader", "with workers", "over the faster"], rows)


if __name__ == "__main__":
    main()
