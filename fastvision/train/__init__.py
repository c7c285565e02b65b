"""One call that trains on every core."""

import importlib
from typing import TYPE_CHECKING

from fastvision.train import launch
from fastvision.train.api import FitResult, evaluate, fit, predict, test, validate
from fastvision.train.precision import usable_precision

__all__ = ["FitResult", "evaluate", "fit", "launch", "predict", "test", "usable_precision", "validate"]

# Each of these imports a framework.
if TYPE_CHECKING:
    from fastvision.train import keras as keras
    from fastvision.train import tensorflow as tensorflow
    from fastvision.train.convolution.operators import winograd_convolutions as winograd_convolutions
    from fastvision.train.lightning.standalone import Trainer as Trainer
else:

    def __getattr__(name):
        if name == "Trainer":
            return importlib.import_module(f"{__name__}.lightning.packages").trainer_class()
        if name == "winograd_convolutions":
            return importlib.import_module(f"{__name__}.convolution.operators").winograd_convolutions
        if name in ("keras", "tensorflow"):
            return importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
