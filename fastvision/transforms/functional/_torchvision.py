"""torchvision's v1 functions, for tensors, without the two seconds that importing its package takes.

That time goes to its models and operators. A worker would spend it in each epoch, whenever a pipeline first gives one
of our functions a tensor. So unless the program has imported torchvision, only the few files that hold the functions
are loaded, under a name of ours, in a few milliseconds.
"""

import functools
import importlib
import importlib.util
import os
import sys
from contextlib import suppress
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from fastvision.frameworks import loaded, require

_FUNCTIONAL = "torchvision.transforms.functional"
_ALIAS = "_fastvision_stock"


def _add_empty_package(name: str, folder: str) -> None:
    """A package whose modules are the folder's, and whose `__init__` is not run."""
    spec = ModuleSpec(name, None, is_package=True)
    spec.submodule_search_locations = [folder]
    sys.modules.setdefault(name, importlib.util.module_from_spec(spec))


@functools.cache
def _loaded_apart() -> ModuleType:
    spec = importlib.util.find_spec("torchvision")
    if spec is None or spec.origin is None:
        return require(_FUNCTIONAL)  # says what to install
    folder = os.path.dirname(spec.origin)
    _add_empty_package(_ALIAS, folder)
    _add_empty_package(f"{_ALIAS}.transforms", os.path.join(folder, "transforms"))
    return importlib.import_module(f"{_ALIAS}.transforms.functional")


def _functional() -> ModuleType:
    return loaded(_FUNCTIONAL) or _loaded_apart()


def with_torchvision(name: str, *args: Any) -> Any:
    """Calls torchvision's function of this `name` with `args`."""
    functional = _functional()

    def translated(value: Any) -> Any:
        return functional.InterpolationMode(value.value) if type(value).__name__ == "InterpolationMode" else value

    return getattr(functional, name)(*map(translated, args))


def _before_fork() -> None:
    if loaded("torch"):
        with suppress(ImportError):
            _functional()


os.register_at_fork(before=_before_fork)
