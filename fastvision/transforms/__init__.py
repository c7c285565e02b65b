"""torchvision's transforms, with the same results."""

import importlib
from types import ModuleType

from fastvision.transforms import functional, inspection
from fastvision.transforms._base import Transform, transform_class
from fastvision.transforms.autoaugment import *  # noqa: F403
from fastvision.transforms.transforms import *  # noqa: F403


def __getattr__(name: str) -> ModuleType:
    if name == "v2":  # only on request, as it imports torchvision
        return importlib.import_module(f"{__name__}.v2")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
