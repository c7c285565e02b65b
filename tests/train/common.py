import os

import psutil
import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.environments import TorchElasticEnvironment
from torch.utils.data import TensorDataset

from fastvision import transforms
from fastvision.datasets import ImageFolder
from fastvision.train import launch
from fastvision.train.lightning.standalone import Trainer

QUIET = {
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
    "accelerator": "cpu",
}
lightnings_hints = pytest.mark.filterwarnings(
    "ignore:num_processes",
    "ignore::UserWarning:pytorch_lightning",
    "ignore::UserWarning:lightning",
    "ignore:.*LeafSpec",
)


def ours(**options):
    return Trainer(**QUIET | options)


def stock(**options):
    """Lightning's own. On one of two ranks it is its DDP."""
    if launch.is_launched():
        options = {"devices": 2, "strategy": "ddp", "plugins": [TorchElasticEnvironment()]} | options
    return pl.Trainer(**QUIET | options)


def small_set(folder, count=24):
    steps = [transforms.RandomResizedCrop(12), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    return torch.utils.data.Subset(ImageFolder(folder, transforms.Compose(steps)), range(count))


def tensors(count=24):
    generator = torch.Generator().manual_seed(0)
    return TensorDataset(torch.rand(count, 3, 12, 12, generator=generator), torch.arange(count) % 3)


def network(*extra):
    torch.manual_seed(0)
    return torch.nn.Sequential(
        torch.nn.Conv2d(3, 4, 3), torch.nn.Tanh(), *extra, torch.nn.Flatten(), torch.nn.Linear(400, 3)
    )


class Small(pl.LightningModule):
    def __init__(self, *extra):
        super().__init__()
        self.network = network(*extra)

    def training_step(self, batch):
        self.log("cpus", float(len(os.sched_getaffinity(0))))
        return torch.nn.functional.cross_entropy(self.network(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log("synced", batch.float().mean(), sync_dist=True, batch_size=len(batch))
        self.log("mean", batch.float().mean(), batch_size=len(batch))
        self.log("count", float(len(batch)), reduce_fx="sum", batch_size=len(batch))

    test_step = validation_step

    def predict_step(self, batch, batch_idx, dataloader_idx=0):
        return 2 * batch

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 0.02, momentum=0.9)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]


class Recorder(pl.LightningModule):
    """Keeps its batches, by stage."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.trained, self.evaluated = [], []

    def training_step(self, batch):
        self.trained.append(batch)
        return self.weight * 1

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.evaluated.append(batch)

    def predict_step(self, batch, batch_idx, dataloader_idx=0):
        return batch

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def lists(batches):
    return [batch.tolist() for batch in batches]


def assert_same_weights(first, second, atol=1e-5):
    first, second = (each if isinstance(each, dict) else each.state_dict() for each in (first, second))
    torch.testing.assert_close(first, second, rtol=0, atol=atol)


def listening_addresses(process):
    family = [process, *process.children(recursive=True)]
    return {
        link.laddr.ip for member in family for link in member.net_connections() if link.status == psutil.CONN_LISTEN
    }
