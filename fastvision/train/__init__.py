"""One call that trains on every core."""

import importlib
from typing import Any

from fastvision.train import launch
from fastvision.train.api import FitResult, fit, predict, test, validate

__all__ = ["FitResult", "fit", "launch", "predict", "test", "validate"]


def __getattr__(name: str) -> Any:
    # Each of these imports a framework.
    if name == "Trainer":
        return importlib.import_module(f"{__name__}.lightning.trainer").trainer_class()
    if name in ("keras", "tensorflow"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
