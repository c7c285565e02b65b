"""torchvision's pixels, faster, and one call that trains on every core."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fastvision import cores, datasets, image, loaders, train, transforms

__version__ = "0.2.0"
__all__ = ["cores", "datasets", "image", "loaders", "train", "transforms"]


def __getattr__(name: str) -> ModuleType:
    # Subpackages load on first use, so that importing fastvision costs nothing and pulls in no framework.
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
