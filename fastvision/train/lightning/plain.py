"""A plain nn.Module as a LightningModule."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch.optim import lr_scheduler

from fastvision.checks import check_choice
from fastvision.train.options import Field, Interval, Loss, OptimizerSource, SchedulerSource

if TYPE_CHECKING:
    from pytorch_lightning import LightningModule as Base
else:
    Base = object

_USUAL_KEYS = {
    "inputs": ("image", "images", "img", "pixel_values", "input", "inputs", "x"),
    "targets": ("label", "labels", "mask", "masks", "target", "targets", "y"),
}
_USUAL_POSITIONS = {"inputs": 0, "targets": 1}
_LOSS_STATE = "loss_state_dict"


@dataclass(frozen=True)
class Supervision:
    """What a LightningModule would say itself. `fastvision.train.fit` explains the fields."""

    loss: Loss | None = None
    optimizer: OptimizerSource | None = None
    scheduler: SchedulerSource | None = None
    scheduler_interval: Interval | None = None
    inputs: Field | None = None
    targets: Field | None = None

    def check(self, action: str, model: torch.nn.Module) -> None:
        """Raises unless it is enough for `action` on `model`."""
        needed = {"fit": ("loss", "optimizer"), "predict": ()}.get(action, ("loss",))
        if missing := [f"{name}=" for name in needed if getattr(self, name) is None]:
            raise TypeError(f"{action} needs {' and '.join(missing)} for a plain nn.Module, or else a LightningModule")
        if self.scheduler_interval is not None:
            check_choice("scheduler_interval", self.scheduler_interval, ("epoch", "step"))
        if isinstance(self.optimizer, torch.optim.Optimizer):
            given = {id(parameter) for group in self.optimizer.param_groups for parameter in group["params"]}
            if given.isdisjoint(map(id, model.parameters())):
                raise ValueError(
                    "The optimizer holds none of this module's parameters. Make it from module.parameters()."
                )

    def field(self, batch: Any, role: str) -> Any:
        """The batch's "inputs" or "targets"."""
        stated = getattr(self, role)
        if isinstance(batch, Mapping):
            keys = [key for key in batch if key == stated or (stated is None and key in _USUAL_KEYS[role])]
            if len(keys) != 1:
                raise ValueError(f"A batch has the keys {list(batch)}. Name the one with the {role}: {role}='...'.")
            return batch[keys[0]]
        fields = batch if isinstance(batch, list | tuple) else [batch]
        position = _USUAL_POSITIONS[role] if stated is None else stated
        if isinstance(position, str) and hasattr(batch, position):
            return getattr(batch, position)
        if isinstance(position, str) or not -len(fields) <= position < len(fields):
            raise ValueError(
                f"A batch has {len(fields)} field(s), so {role}={position!r} is not among them. The loader should "
                "give (inputs, targets), or name their positions with inputs= and targets=."
            )
        return fields[position]


class SupervisedSteps(Base):
    """Logs the loss, and the accuracy if the targets are class numbers. Its methods are Lightning's hooks.

    Args:
        model: The user's module.
        supervision: How to train it.
    """

    def __init__(self, model: torch.nn.Module, supervision: Supervision) -> None:
        super().__init__()
        self.model, self._supervision = model, supervision
        self.loss: Any = supervision.loss  # registered, if it is a module

    def forward(self, inputs: Any) -> Any:
        return self.model(inputs)

    def _step(self, batch: Any, stage: str) -> torch.Tensor:
        inputs, targets = (self._supervision.field(batch, role) for role in ("inputs", "targets"))
        outputs = self.model(inputs)
        loss = self.loss(outputs, targets)
        size = len(inputs) if torch.is_tensor(inputs) else None
        options: dict[str, Any] = {"on_step": False, "on_epoch": True, "prog_bar": True, "batch_size": size}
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
        return self.model(self._supervision.field(batch, "inputs"))

    def configure_optimizers(self) -> Any:
        optimizer: Any = self._supervision.optimizer
        scheduler: Any = self._supervision.scheduler
        optimizer = optimizer(self.parameters()) if callable(optimizer) else optimizer
        if scheduler is None:
            return optimizer
        scheduler = scheduler(optimizer) if callable(scheduler) else scheduler
        interval = self._supervision.scheduler_interval or self._usual_interval(scheduler)
        monitor = "val_loss" if self.trainer.enable_validation else "train_loss"
        return {
            "optimizer": optimizer,
            "lr_scheduler": {"scheduler": scheduler, "interval": interval, "monitor": monitor},
        }

    def _usual_interval(self, scheduler: Any) -> Interval:
        """torch documents these two as stepping after each batch, unless the cycle is counted in epochs."""
        if isinstance(scheduler, lr_scheduler.OneCycleLR):
            return "epoch" if scheduler.total_steps == self.trainer.max_epochs else "step"
        return "step" if isinstance(scheduler, lr_scheduler.CyclicLR) else "epoch"

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Makes "state_dict" the user's module's own."""
        whole = checkpoint["state_dict"]
        checkpoint[_LOSS_STATE] = {name: value for name, value in whole.items() if not name.startswith("model.")}
        checkpoint["state_dict"] = self.model.state_dict()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Undoes `on_save_checkpoint`. Release 0.1 saved the state as it is needed here."""
        if _LOSS_STATE in checkpoint:
            own = {f"model.{name}": value for name, value in checkpoint["state_dict"].items()}
            checkpoint["state_dict"] = own | checkpoint.pop(_LOSS_STATE)
