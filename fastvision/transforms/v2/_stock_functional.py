"""All of torchvision.transforms.v2.functional, whose package has no types. The stub beside this file gives them."""

import inspect as _inspect

from torchvision.transforms.v2.functional import *  # noqa: F403

from fastvision.transforms.v2._interpolation import taking_our_modes as _taking_our_modes

for _name, _function in list(globals().items()):
    _interpolation = _inspect.isfunction(_function) and _inspect.signature(_function).parameters.get("interpolation")
    if _interpolation and "str" not in str(_interpolation.annotation):  # then our enum, of strings, would be refused
        globals()[_name] = _taking_our_modes(_function)
