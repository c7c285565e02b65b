"""One PyTorch run of benchmarks.training."""

import os
import sys
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
import torchvision
from torch import nn

from benchmarks.harness import stamp
from fastvision.tools.bench.contenders import image_folder

GLOBAL_BATCH = 32
OPTIONS = {
    "max_epochs": 3,
    "accelerator": "cpu",
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
}


def small_network() -> nn.Module:
    shapes = (3, 16, 4, 4), (16, 32, 3, 2), (32, 64, 3, 2)
    stages = [nn.Sequential(nn.Conv2d(*shape, bias=False), nn.BatchNorm2d(shape[1]), nn.ReLU()) for shape in shapes]
    return nn.Sequential(*stages, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 1000))


def perceptron() -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(28 * 28, 64), nn.ReLU(), nn.Linear(64, 10))


NETWORKS = {"small": small_network, "perceptron": perceptron}


def dataset_for(name: str, package: Any, folder: Path) -> Any:
    """The perceptron gets a tensor like MNIST's for each file, in memory, so that only the steps take time."""
    images = image_folder(package, folder, "train")
    if name != "perceptron":
        return images
    return torch.utils.data.TensorDataset(torch.rand(len(images), 1, 28, 28), torch.tensor(images.targets))


class Classifier(pl.LightningModule):
    def __init__(self, name: str, folder: Path) -> None:
        super().__init__()
        self.network, self.folder = NETWORKS[name]() if name in NETWORKS else torchvision.models.get_model(name), folder

    def training_step(self, batch: Any) -> torch.Tensor:
        return nn.functional.cross_entropy(self.network(batch[0]), batch[1], label_smoothing=0.1)

    def on_train_start(self) -> None:
        if self.global_rank == 0:
            stamp(self.folder)

    on_train_epoch_end = on_train_start

    def configure_optimizers(self) -> Any:
        return torch.optim.SGD(self.parameters(), 0.001, momentum=0.9)


def main(folder: Path, name: str, route: str, processes: int) -> None:
    name, _, precision = name.partition(" ")
    model, batch_size = Classifier(name, folder), GLOBAL_BATCH // processes
    options = OPTIONS | {"precision": precision or "32-true"}
    if "LOCAL_RANK" not in os.environ:
        stamp(folder)
    if route == "stock":
        workers = 0 if name == "perceptron" else len(os.sched_getaffinity(0)) // processes
        dataset = dataset_for(name, torchvision, folder)
        loader = torch.utils.data.DataLoader(
            dataset, batch_size, True, num_workers=workers, persistent_workers=workers > 0
        )
        pl.Trainer(devices=processes, strategy="ddp" if processes > 1 else "auto", **options).fit(model, loader)
    else:
        import fastvision

        ours = fastvision.loaders.Loader(dataset_for(name, fastvision, folder), batch_size, True)
        fastvision.train.fit(model, ours, num_processes=processes, **options)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3], int(sys.argv[4]))
