"""Between the ways to name an interpolation. An older torchvision takes only its own enum and Pillow's codes."""

import functools
from collections.abc import Callable
from enum import Enum
from typing import Any, TypeAlias

from torchvision.transforms import InterpolationMode as StockMode

from fastvision.transforms._arguments import InterpolationMode, interpolation_mode

Interpolation: TypeAlias = Enum | str | int  # our enum or torchvision's, a name, or Pillow's code

_BY_NAME = {mode.value: mode for mode in InterpolationMode}


def own_mode(value: Any) -> InterpolationMode:
    """Our member for any `value` that v2 takes, which includes names."""
    return _BY_NAME[value] if type(value) is str else interpolation_mode(value)


def for_torchvision(value: Any) -> Any:
    """torchvision's member for a `value` of our enum. Anything else stays as it is."""
    return StockMode(value.value) if type(value) is InterpolationMode else value


def taking_our_modes(function: Callable[..., Any]) -> Callable[..., Any]:
    """A `function` of torchvision's that also takes our enum."""

    @functools.wraps(function)
    def translating(*args: Any, **kwargs: Any) -> Any:
        return function(*map(for_torchvision, args), **{name: for_torchvision(kwargs[name]) for name in kwargs})

    vars(translating)["__prepare_scriptable__"] = lambda: function
    return translating
