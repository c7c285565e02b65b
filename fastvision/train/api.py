"""`fit`, which hands a model to its framework's side."""

import sys
from dataclasses import dataclass
from typing import Any

from fastvision.checks import check_whole


@dataclass(frozen=True)
class FitResult:
    history: list[dict[str, float]]  # for each epoch, its number and what was logged
    checkpoint_path: str | None  # the best checkpoint, which is the latest unless a metric is monitored


def fit(module: Any, loader: Any, val_loader: Any = None, *, num_processes: int = 1, **options: Any) -> FitResult:
    """Trains a LightningModule in pinned processes under DDP, and puts the trained weights back into it.

    The loader's batch size is that of each process. `options` are `ckpt_path` and the arguments of Lightning's Trainer,
    such as `max_epochs`.
    """
    check_whole("num_processes", num_processes, 1)
    for package in ("pytorch_lightning", "lightning.pytorch"):
        if package in sys.modules and isinstance(module, sys.modules[package].LightningModule):
            from fastvision.train.lightning import fit_module

            return fit_module(package, module, loader, val_loader, num_processes, options)
    raise TypeError(f"fit takes a LightningModule, not {type(module).__name__}")
