"""pytorch_lightning and lightning.pytorch have the same classes, but do not accept each other's."""

import functools
import importlib.util
import operator
import sys
from typing import Any

from fastvision.frameworks import loaded, require

PACKAGES = STANDALONE, UNIFIED = "pytorch_lightning", "lightning.pytorch"


def package_of(module: Any) -> str | None:
    """None for a plain nn.Module."""
    module = getattr(module, "_orig_mod", module)
    return next((name for name in PACKAGES if loaded(name) and isinstance(module, require(name).LightningModule)), None)


def usual_package() -> str:
    is_unified = UNIFIED in sys.modules or (
        not importlib.util.find_spec(STANDALONE) and importlib.util.find_spec("lightning")
    )
    return UNIFIED if is_unified and STANDALONE not in sys.modules else STANDALONE


@functools.cache
def based_on(package: str, base: str, mixin: type) -> Any:
    """The mixin as a subclass of the package's class `base`."""
    namespace = {"package": package, "__doc__": mixin.__doc__, "__module__": mixin.__module__}
    require(f"{package}.plugins.environments")
    return type(mixin.__name__, (mixin, operator.attrgetter(base)(require(package))), namespace)
