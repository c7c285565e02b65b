"""All of torchvision.transforms.v2, whose package has no types. The stub beside this file gives them."""

from torchvision.transforms.v2 import *  # noqa: F403

del functional  # noqa: F821  # it would hide our module of that name
