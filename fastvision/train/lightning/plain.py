"""A plain nn.Module as a LightningModule."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch


@dataclass
class Recipe:
    loss: Callable[[Any, Any], torch.Tensor] | None = None
    optimizer: Any = None  # or a function of the parameters that makes one
    scheduler: Any = None  # stepped each epoch; or a function of the optimizer that makes one

    def check(self, action: str, model: torch.nn.Module) -> None:
        needed = {"fit": ("loss", "optimizer"), "predict": ()}.get(action, ("loss",))
        if missing := [f"{name}=" for name in needed if getattr(self, name) is None]:
            raise TypeError(f"{action} needs {' and '.join(missing)} for a plain nn.Module, or else a LightningModule")
        if isinstance(self.optimizer, torch.optim.Optimizer):
            given = {id(parameter) for group in self.optimizer.param_groups for parameter in group["params"]}
            if given.isdisjoint(map(id, model.parameters())):
                raise ValueError(
                    "The optimizer holds none of this module's parameters. Make it from module.parameters()."
                )

    @property
    def stateful(self) -> list[Any]:
        return [
            part
            for part in (self.loss, self.optimizer, self.scheduler)
            if hasattr(part, "state_dict") and not isinstance(part, type)
        ]


class Supervised:
    """For batches of (inputs, targets). It logs the loss, and the accuracy if the targets are class numbers."""

    log: Any

    def __init__(self, model: torch.nn.Module, recipe: Recipe) -> None:
        super().__init__()
        self.model, self.loss, self._recipe = model, recipe.loss, recipe

    def forward(self, inputs: Any) -> Any:
        return self.model(inputs)

    def _step(self, batch: Any, stage: str) -> torch.Tensor:
        inputs, targets = batch
        outputs = self.model(inputs)
        loss = self.loss(outputs, targets)  # type: ignore[misc]
        options = {
            "on_step": False,
            "on_epoch": True,
            "prog_bar": True,
            "batch_size": len(inputs) if torch.is_tensor(inputs) else None,
        }
        self.log(f"{stage}_loss", loss, **options)
        are_classes = torch.is_tensor(targets) and targets.ndim == 1 and not targets.is_floating_point()
        if are_classes and torch.is_tensor(outputs) and outputs.ndim == 2 and outputs.shape[1] > 1:
            self.log(f"{stage}_accuracy", (outputs.argmax(1) == targets).float().mean(), **options)
        return loss

    def training_step(self, batch: Any) -> torch.Tensor:
        return self._step(batch, "train")

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._step(batch, "val")

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._step(batch, "test")

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Any:
        return self.model(batch[0] if isinstance(batch, list | tuple) else batch)

    def configure_optimizers(self) -> Any:
        optimizer, scheduler = self._recipe.optimizer, self._recipe.scheduler
        optimizer = optimizer(self.parameters()) if callable(optimizer) else optimizer  # type: ignore[attr-defined]
        if scheduler is None:
            return optimizer
        scheduler = scheduler(optimizer) if callable(scheduler) else scheduler
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "monitor": "val_loss"}}
