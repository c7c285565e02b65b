"""pytorch_lightning and lightning.pytorch have the same classes, but do not accept each other's."""

import importlib
import importlib.util
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from fastvision.frameworks import loaded, require
from fastvision.train.lightning import internals

STANDALONE, UNIFIED = "pytorch_lightning", "lightning.pytorch"
_BINDINGS = {STANDALONE: "standalone", UNIFIED: "unified"}  # our modules with the classes for each


@dataclass(frozen=True)
class Package:
    """One of the two, with our subclasses of its classes."""

    name: str
    callback: type
    environment: type
    checkpoint_io: type
    supervised: type

    @property
    def lightning(self) -> Any:
        """The package itself."""
        return require(self.name)


def trainer_class(package: str | None = None) -> Any:
    """Our Trainer for a package, by default for the one that the program uses."""
    package = package or package_in_use() or _installed_package()
    require(package)
    return importlib.import_module(f"{__package__}.{_BINDINGS[package]}").Trainer


def package_of(values: Iterable[Any]) -> str | None:
    """The package of the first of these that is a LightningModule, callback, logger, strategy or plugin."""
    for value in (part for each in values for part in (each if isinstance(each, list | tuple) else [each])):
        for kind in type(internals.uncompiled(value)).__mro__:
            if kind.__module__.startswith(("pytorch_lightning.", "lightning_fabric.")):
                return STANDALONE
            if kind.__module__.startswith(("lightning.pytorch.", "lightning.fabric.")):
                return UNIFIED
    return None


def package_in_use() -> str | None:
    """The only one that is imported, or that has LightningModules of the program's own. Otherwise None."""
    imported = [name for name in _BINDINGS if name in sys.modules]
    if len(imported) > 1:
        imported = [name for name in imported if any(map(_is_users, loaded(name).LightningModule.__subclasses__()))]
    return imported[0] if len(imported) == 1 else None


def _is_users(kind: type) -> bool:
    return not kind.__module__.startswith(("fastvision.train.", f"{STANDALONE}.", f"{UNIFIED}."))


def _installed_package() -> str:
    return UNIFIED if not importlib.util.find_spec(STANDALONE) and importlib.util.find_spec("lightning") else STANDALONE
