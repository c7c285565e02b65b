"""Checks and normal forms of the arguments that several transforms take.

What torchvision refuses is refused with the type of error that it raises.
"""

import math
from collections.abc import Sequence, Sized
from enum import Enum
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np
from PIL import Image

if TYPE_CHECKING:
    from torch import Tensor

ImageLike: TypeAlias = "Image.Image | np.ndarray | Tensor"
ImageT = TypeVar("ImageT", bound=ImageLike)
Size: TypeAlias = int | Sequence[int]
Fill: TypeAlias = float | Sequence[float] | None


class InterpolationMode(str, Enum):  # noqa: UP042  # StrEnum would print unlike torchvision's
    """How pixels between those of the source are computed. torchvision's own enum and Pillow's codes work too."""

    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    BOX = "box"
    HAMMING = "hamming"
    LANCZOS = "lanczos"


Interpolation: TypeAlias = InterpolationMode | int

pil_modes_mapping = {
    InterpolationMode.NEAREST_EXACT: 0,
    InterpolationMode.NEAREST: 0,
    InterpolationMode.LANCZOS: 1,
    InterpolationMode.BILINEAR: 2,
    InterpolationMode.BICUBIC: 3,
    InterpolationMode.BOX: 4,
    InterpolationMode.HAMMING: 5,
}
_MODES = {name: mode for mode, code in pil_modes_mapping.items() for name in (code, mode.value)}
PADDING_MODES = ("constant", "edge", "reflect", "symmetric")


def interpolation_mode(value: Any) -> InterpolationMode:
    """Our member for a `value` of our enum or torchvision's, or for Pillow's integer code."""
    if type(value) is InterpolationMode:
        return value
    is_known_type = isinstance(value, int) or type(value).__name__ == "InterpolationMode"
    mode = _MODES.get(getattr(value, "value", value)) if is_known_type else None
    if mode is None:
        allowed = ", ".join(f"{mode.name} ({code})" for mode, code in pil_modes_mapping.items())
        error = KeyError if is_known_type else TypeError
        raise error(f"interpolation={value!r}: use an InterpolationMode or Pillow's code for it: {allowed}")
    return mode


def pillow_filter(interpolation: Any) -> int:
    """Pillow's code for an `interpolation`."""
    is_ours = type(interpolation) is InterpolationMode
    return pil_modes_mapping[interpolation if is_ours else interpolation_mode(interpolation)]


def numbers(name: str, value: Any, lengths: tuple[int, ...], kinds: Any = Sequence) -> Sequence[Any]:
    """The `value` of the argument `name`, if it is one of these `kinds` and has one of these `lengths`."""
    is_sequence = type(value) in (tuple, list) or isinstance(value, kinds)
    if not is_sequence or len(value) not in lengths:
        error = ValueError if is_sequence else TypeError
        raise error(f"{name}={value!r}: it must be a sequence of {' or '.join(map(str, lengths))} numbers")
    return value


def pair(name: str, size: Any) -> Sequence[int]:
    """(height, width), from a `size` of one number or two. `name` is for errors."""
    if type(size) is tuple and len(size) == 2:
        return size
    if isinstance(size, Real):
        return int(float(size)), int(float(size))
    if isinstance(size, Sequence) and not isinstance(size, str) and len(size) == 1:
        return size[0], size[0]
    return numbers(name, size, (2,), Sized)


def positive_pair(name: str, size: Any) -> Sequence[int]:
    """Like `pair`, for a `size` that must be at least one pixel. `name` is for errors."""
    sides = pair(name, size)
    if not all(isinstance(side, Real) for side in sides):
        raise TypeError(f"{name}={size!r}: sizes must be numbers")
    if min(sides) <= 0:
        raise ValueError(f"{name}={size!r}: sizes must be positive")
    return sides


def interval(name: str, value: Any, lowest: float, highest: float) -> tuple[float, float]:
    """The `value` of the argument `name`, if it is (min, max) within `lowest` to `highest`."""
    low, high = numbers(name, value, (2,))
    if not lowest <= low <= high <= highest:
        raise ValueError(f"{name}={value!r}: it must be (min, max), within {lowest} to {highest}")
    return low, high


def whole(name: str, value: Any, lowest: int, highest: float = math.inf, error: type[Exception] = ValueError) -> None:
    """Raises TypeError unless the `value` of `name` is whole, and `error` unless it is from `lowest` to `highest`."""
    allowed = f"{lowest} or more" if highest == math.inf else f"from {lowest} to {highest}"
    is_whole = hasattr(value, "__index__")
    if not (is_whole and lowest <= value <= highest):
        raise (error if is_whole else TypeError)(f"{name}={value!r}: it must be a whole number, {allowed}")


def as_float(name: str, value: Any) -> float:
    """The `value` of the argument `name` as a float. Unlike `float`, it takes no text."""
    if not hasattr(value, "__float__"):
        raise TypeError(f"{name}={value!r}: it must be a number")
    return float(value)


def check_probability(p: float) -> None:
    """Raises unless `p` is from 0 to 1."""
    if not 0 <= p <= 1:
        raise ValueError(f"p={p!r}: a probability must be between 0 and 1")


def check_fill(fill: Any, error_for_text: type[Exception] = ValueError) -> None:
    """Raises unless `fill` is None, a number or a sequence: `error_for_text` for a colour's name, else TypeError."""
    if not (fill is None or isinstance(fill, int | tuple | list | Real)):
        error = error_for_text if isinstance(fill, str) else TypeError
        raise error(f"fill={fill!r}: it must be a number, or a tuple or list with one for each channel")


def fill_per_channel(fill: Any, channels: int) -> tuple[float, ...]:
    """The `fill` as a number for each of the `channels`."""
    check_fill(fill)
    values = tuple(fill) if isinstance(fill, tuple | list) else (fill or 0,)
    if len(values) not in (1, channels):
        raise ValueError(f"fill={fill!r}: give one number, or one for each of the image's {channels} channels")
    return values * channels if len(values) == 1 else values


def borders(padding: Any, padding_mode: str, mode_error: type[Exception] = TypeError) -> tuple[int, int, int, int]:
    """The `padding` as left, top, right and bottom. A `padding_mode` that is no string raises `mode_error`."""
    if padding_mode not in PADDING_MODES:
        error = ValueError if isinstance(padding_mode, str) else mode_error
        raise error(f"padding_mode={padding_mode!r}: use one of {', '.join(PADDING_MODES)}")
    if type(padding) is int:
        return padding, padding, padding, padding
    sides: list[Any] = [padding] if isinstance(padding, Real) else list(numbers("padding", padding, (1, 2, 4), list))
    if not all(isinstance(side, Integral) for side in sides):
        raise TypeError(f"padding={padding!r}: it must be whole numbers of pixels")
    left, top, right, bottom = map(int, sides * (4 // len(sides)))
    return left, top, right, bottom
