"""Access to the optional frameworks, which are imported only for a feature that needs them."""

import importlib
import sys
from typing import Any

__all__ = ["is_tensor", "loaded", "require"]

_EXTRAS = {"tensorflow_serving": "serving", "tensorflow": "tensorflow", "keras": "tensorflow", "fsspec": "remote"}
_imported: dict[str, Any] = {}  # whole, unlike some in `sys.modules`


def require(module: str) -> Any:
    """Imports a `module` of an optional framework, or says which of fastvision's extras installs it."""
    if found := _imported.get(module):
        return found
    try:
        return _imported.setdefault(module, importlib.import_module(module))
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        if error.name != package:
            raise
        extra = _EXTRAS.get(package, "torch")
        raise ModuleNotFoundError(
            f"This needs {package}. Install fastvision's '{extra}' extra: pip install '.[{extra}]' in its folder.",
            name=package,
        ) from None


def loaded(module: str) -> Any:
    """The `module` if the program has imported it, else None.

    `sys.modules` alone would give a module that another thread is still importing, and half of torch crashes.
    """
    return sys.modules.get(module) and require(module)


def is_tensor(value: object) -> bool:
    """Whether `value` is a torch tensor, without importing torch: whoever holds one has done so."""
    torch = loaded("torch")
    return torch is not None and isinstance(value, torch.Tensor)
