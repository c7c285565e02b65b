"""The demo's model."""

import logging
import warnings
from typing import Any

import pytorch_lightning as pl
import torch
from torch import nn

logging.getLogger("pytorch_lightning").setLevel(logging.WARNING)
logging.getLogger("lightning_fabric").setLevel(logging.WARNING)
warnings.filterwarnings("ignore", module="pytorch_lightning.utilities._pytree")


class Classifier(pl.LightningModule):
    """A small convolutional network. Its methods are Lightning's hooks.

    Args:
        classes: How many it tells apart.
    """

    def __init__(self, classes: int) -> None:
        super().__init__()
        stages = [
            nn.Sequential(nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())
            for inputs, outputs in ((3, 16), (16, 32), (32, 64), (64, 128))
        ]
        self.network = nn.Sequential(*stages, nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(128, classes))

    def training_step(self, batch: Any) -> torch.Tensor:
        images, labels = batch
        loss = nn.functional.cross_entropy(self.network(images), labels)
        self.log("loss", loss, on_step=False, on_epoch=True, sync_dist=True)
        return loss

    def on_train_epoch_end(self) -> None:
        self.print(f"  epoch {self.current_epoch + 1}: loss {self.trainer.callback_metrics['loss']:.3f}", flush=True)

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.AdamW(self.parameters())
        steps = int(self.trainer.estimated_stepping_batches)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.005, total_steps=steps)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


@torch.no_grad()
def accuracy(model: Classifier, loader: Any) -> float:
    """The share of right answers.

    Args:
        model: The network.
        loader: Batches of images and labels.
    """
    model.eval()
    hits = torch.cat([model.network(images).argmax(1) == labels for images, labels in loader])
    model.train()
    return hits.float().mean().item()
