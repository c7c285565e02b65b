"""torchvision's v2 transforms. Those that compute an image's pixels are subclasses that do it with our kernels."""

from typing import TYPE_CHECKING, Any

from fastvision.frameworks import require

_torchvision: Any = require("torchvision.transforms.v2")
globals().update({name: value for name, value in vars(_torchvision).items() if name[0] != "_" and name != "functional"})

from fastvision.transforms.v2 import functional  # noqa: E402
from fastvision.transforms.v2._classes import *  # noqa: E402, F403
from fastvision.transforms.v2._compose import Compose  # noqa: E402

if TYPE_CHECKING:  # torchvision's names arrive at run time

    def __getattr__(name: str) -> Any: ...
