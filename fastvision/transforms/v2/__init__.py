"""torchvision's v2 transforms. Those that compute an image's pixels are subclasses that do it with our kernels."""

# ruff: noqa: E402, F403, I001  # the later imports replace names of the earlier ones

from fastvision.frameworks import require as _require

_require("torchvision")  # says what to install

from fastvision.transforms.v2._stock import *
from fastvision.transforms.v2._classes import *
from fastvision.transforms.v2 import functional
