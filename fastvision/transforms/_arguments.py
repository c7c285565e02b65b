"""Checks and normal forms of the arguments that several transforms take."""

from collections.abc import Sequence
from enum import Enum
from numbers import Integral, Real
from typing import Any, TypeAlias

Size: TypeAlias = int | Sequence[int]
Fill: TypeAlias = float | Sequence[float] | None


class InterpolationMode(str, Enum):  # noqa: UP042  # StrEnum would print unlike torchvision's
    """The members are strings, which torchvision's v2 transforms accept too."""

    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    BOX = "box"
    HAMMING = "hamming"
    LANCZOS = "lanczos"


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
    """From our enum, torchvision's, a name, or Pillow's integer code."""
    if type(value) is InterpolationMode:
        return value
    name = getattr(value, "value", value)
    if not isinstance(name, str | int) or name not in _MODES:
        allowed = ", ".join(f"{mode.name} ({code})" for mode, code in pil_modes_mapping.items())
        raise (ValueError if isinstance(name, str | int) else TypeError)(
            f"interpolation={value!r}: use an InterpolationMode or Pillow's code for it: {allowed}"
        )
    return _MODES[name]


def pillow_filter(interpolation: Any) -> int:
    return pil_modes_mapping[interpolation_mode(interpolation)]


def numbers(name: str, value: Any, lengths: tuple[int, ...]) -> Sequence[Any]:
    wanted = f"{name}={value!r}: it must be a sequence of {' or '.join(map(str, lengths))} numbers"
    if isinstance(value, str) or not hasattr(value, "__len__"):
        raise TypeError(wanted)
    if len(value) not in lengths:
        raise ValueError(wanted)
    return value


def pair(name: str, size: Any) -> Sequence[int]:
    """(height, width), from one number or two."""
    if type(size) is tuple and len(size) == 2:
        return size
    if isinstance(size, Real):
        return int(float(size)), int(float(size))
    return size if len(numbers(name, size, (1, 2))) == 2 else (size[0], size[0])


def positive_pair(name: str, size: Any) -> Sequence[int]:
    sides = pair(name, size)
    if not all(isinstance(side, Real) and float(side) >= 1 for side in sides):
        raise ValueError(f"{name}={size!r}: sizes must be positive numbers")
    return sides


def interval(name: str, value: Any, lowest: float, highest: float) -> tuple[float, float]:
    low, high = numbers(name, value, (2,))
    if not lowest <= low <= high <= highest:
        raise ValueError(f"{name}={value!r}: it must be (min, max), within {lowest} to {highest}")
    return low, high


def check_probability(p: float) -> None:
    if not 0 <= p <= 1:
        raise ValueError(f"p={p!r}: a probability must be between 0 and 1")


def check_fill(fill: Any) -> None:
    if not (fill is None or isinstance(fill, Real | tuple | list)):
        raise TypeError(f"fill={fill!r}: it must be a number, or a tuple or list with one for each channel")


def fill_per_channel(fill: Any, channels: int) -> tuple[float, ...]:
    check_fill(fill)
    values = tuple(fill) if isinstance(fill, tuple | list) else (fill or 0,)
    if len(values) not in (1, channels):
        raise ValueError(f"fill={fill!r}: give one number, or one for each of the image's {channels} channels")
    return values * channels if len(values) == 1 else values


def borders(padding: Any, padding_mode: str) -> tuple[int, int, int, int]:
    """Left, top, right and bottom."""
    if padding_mode not in PADDING_MODES:
        raise ValueError(f"padding_mode={padding_mode!r}: use one of {', '.join(PADDING_MODES)}")
    if type(padding) is int:
        return padding, padding, padding, padding
    sides: list[Any] = [padding] if isinstance(padding, Real) else list(numbers("padding", padding, (1, 2, 4)))
    if not all(isinstance(side, Integral) for side in sides):
        raise TypeError(f"padding={padding!r}: it must be whole numbers of pixels")
    left, top, right, bottom = map(int, sides * (4 // len(sides)))
    return left, top, right, bottom
