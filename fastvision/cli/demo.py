"""Time the loader beside torchvision's, then train a small model in 2 processes."""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import fastvision
from fastvision.frameworks import require
from fastvision.tools.pipelines import MEAN, STD
from fastvision.train.options import TrainerOptions

_TIMED_IMAGES = 2000
_MAX_TRAINING_IMAGES = 5000


def configure(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments.

    Args:
        parser: The command's parser.
    """
    parser.add_argument("folder", nargs="?", type=Path, help="with a subfolder for each class (default: drawn shapes)")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--images", type=int, default=1200, help="how many to draw, if no folder is given")


def run(options: argparse.Namespace) -> None:
    """Runs the demo.

    Args:
        options: The parsed command line.
    """
    require("torchvision")
    require("pytorch_lightning")
    from fastvision.cli.shapes import write_shapes

    with tempfile.TemporaryDirectory(prefix="fastvision-demo-") as temporary:
        folder = options.folder
        if folder is None:
            print(f"Drawing {options.images} JPEG files...")
            folder = write_shapes(Path(temporary), options.images)
        _compare_speed(folder)
        _train(folder, options.epochs)


def _dataset(package: Any, folder: Path, *geometry: Any) -> Any:
    transforms = package.transforms
    steps = [*geometry, transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
    return package.datasets.ImageFolder(folder, transforms.Compose(steps))


def _compare_speed(folder: Path) -> None:
    data, torchvision = require("torch.utils.data"), require("torchvision")
    workers = fastvision.cores.loader_plan()[1]

    def dataset(package: Any) -> Any:
        transforms = package.transforms
        whole = _dataset(package, folder, transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip())
        return data.Subset(whole, range(0, len(whole), len(whole) // _TIMED_IMAGES + 1))

    loaders = {
        "torchvision + DataLoader": data.DataLoader(dataset(torchvision), 64, True, num_workers=workers),
        "fastvision + DataLoader": data.DataLoader(dataset(fastvision), 64, True, num_workers=workers),
        "fastvision + Loader": fastvision.loaders.Loader(dataset(fastvision), 64, True),
    }
    print(f"\nRandom crops at 224x224, flipped and normalised, on {workers} CPU(s), in the second epoch:")
    rates = {}
    for _ in range(2):
        for name, loader in reversed(loaders.items()):  # ours first: its errors name a damaged file
            start = time.perf_counter()
            rates[name] = sum(len(labels) for _, labels in loader) / (time.perf_counter() - start)
    for name in loaders:
        print(f"  {name:26}{rates[name]:7.0f} images/s {rates[name] / rates[next(iter(loaders))]:5.1f}x")


def _train(folder: Path, epochs: int) -> None:
    from fastvision.cli.demo_model import Classifier, accuracy

    torch, transforms, Loader = require("torch"), fastvision.transforms, fastvision.loaders.Loader
    torch.manual_seed(0)
    varied = _dataset(fastvision, folder, transforms.RandomResizedCrop(64, (0.5, 1)), transforms.RandomHorizontalFlip())
    plain = _dataset(fastvision, folder, transforms.Resize(64), transforms.CenterCrop(64))
    order = torch.randperm(len(plain))[:_MAX_TRAINING_IMAGES].tolist()
    split = len(order) // 5
    if split < 1:
        raise ValueError(f"{folder} has {len(order)} images, but training and testing need at least 5")
    held_out = Loader(torch.utils.data.Subset(plain, order[:split]), 64)
    loader = Loader(torch.utils.data.Subset(varied, order[split:]), 16, shuffle=True)

    model = Classifier(len(plain.classes))
    before = accuracy(model, held_out)
    print(f"\nTraining on {len(order) - split} images of {len(plain.classes)} classes, in 2 processes:")
    options: TrainerOptions = {
        "max_epochs": epochs,
        "accelerator": "cpu",
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    fastvision.train.fit(model, loader, num_processes=2, **options)
    print(f"\nAccuracy on {split} held-out images: {before:.0%} before, {accuracy(model, held_out):.0%} after.")
