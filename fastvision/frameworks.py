"""Access to the optional frameworks, which are imported only for a feature that needs them."""

import importlib
import sys
from typing import Any

_EXTRAS = {"tensorflow": "tensorflow", "keras": "tensorflow"}


def require(module: str) -> Any:
    try:
        return sys.modules.get(module) or importlib.import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        if error.name != package:
            raise
        extra = _EXTRAS.get(package, "torch")
        raise ModuleNotFoundError(
            f"This needs {package}. Install fastvision's '{extra}' extra: pip install '.[{extra}]' in its folder.",
            name=package,
        ) from None


def is_tensor(value: object) -> bool:
    """Without importing torch: whoever holds a tensor has done so."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)
