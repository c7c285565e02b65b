"""Colour and tone."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from fastvision import randomness
from fastvision.transforms import _arguments, _sampling
from fastvision.transforms import functional as F
from fastvision.transforms._base import RandomlyApplied, Transform, transform_class
from fastvision.transforms._sampling import Range
from fastvision.transforms.functional._colour import check_bits, check_grey_channels, jittered
from fastvision.transforms.functional._inputs import as_one_image


def _jitter_range(name: str, value: Any, neutral: int, lowest: float, highest: float) -> Range:
    if isinstance(value, Real):
        spread = float(value)
        if not 0 <= spread <= highest:
            raise ValueError(f"{name}={value!r}: a single number must be between 0 and {highest}")
        value = max(neutral - spread, lowest), neutral + spread
    elif not isinstance(value, tuple | list) or len(value) != 2:
        raise TypeError(f"{name}={value!r}: it must be a number, or (min, max)")
    low, high = map(float, _arguments.interval(name, value, lowest, highest))
    return None if low == high == neutral else (low, high)


@transform_class
class ColorJitter(Transform):
    """Random brightness, contrast, saturation and hue, in random order. Each is (min, max), or how far from neutral."""

    brightness: float | Sequence[float] | None = 0
    contrast: float | Sequence[float] | None = 0
    saturation: float | Sequence[float] | None = 0
    hue: float | Sequence[float] | None = 0

    def __post_init__(self) -> None:
        for name in ("brightness", "contrast", "saturation"):
            setattr(self, name, _jitter_range(name, getattr(self, name), 1, 0, math.inf))
        self.hue = _jitter_range("hue", self.hue, 0, -0.5, 0.5)

    @staticmethod
    def get_params(brightness: Range, contrast: Range, saturation: Range, hue: Range) -> tuple[Any, ...]:
        """The order, as an array of the numbers 0 to 3, and the four factors."""
        order, factors = _sampling.jitter(randomness.generator(), (brightness, contrast, saturation, hue))
        return np.array(order), *factors

    def forward(self, img: Any) -> Any:
        return as_one_image(self._jitter, img)

    def _jitter(self, img: Any) -> Any:
        ranges: Any = self.brightness, self.contrast, self.saturation, self.hue
        order, *factors = self.get_params(*ranges)
        return jittered(img, order.tolist(), factors)


@transform_class
class Grayscale(Transform):
    """One grey channel, or three equal ones."""

    num_output_channels: int = 1

    def __post_init__(self) -> None:
        check_grey_channels(self.num_output_channels)

    def forward(self, img: Any) -> Any:
        return F.rgb_to_grayscale(img, self.num_output_channels)


@transform_class
class RandomGrayscale(RandomlyApplied):
    """Grey with probability `p`, keeping the number of channels."""

    p: float = 0.1

    _rounds_p = True

    def _apply(self, img: Any) -> Any:
        return F.rgb_to_grayscale(img, F.get_image_num_channels(img))


@transform_class
class RandomInvert(RandomlyApplied):
    """Inverts the levels with probability `p`."""

    p: float = 0.5

    _apply = staticmethod(F.invert)


@transform_class
class RandomAutocontrast(RandomlyApplied):
    """Stretches each channel to the full range with probability `p`."""

    p: float = 0.5

    _apply = staticmethod(F.autocontrast)


@transform_class
class RandomEqualize(RandomlyApplied):
    """Flattens each channel's histogram with probability `p`."""

    p: float = 0.5

    _apply = staticmethod(F.equalize)


@transform_class
class RandomPosterize(RandomlyApplied):
    """Keeps each level's highest `bits` bits with probability `p`."""

    _separator = ","

    bits: int
    p: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        check_bits(self.bits)

    def _apply(self, img: Any) -> Any:
        return F.posterize(img, self.bits)


@transform_class
class RandomSolarize(RandomlyApplied):
    """Inverts the levels from `threshold` up with probability `p`."""

    _separator = ","

    threshold: float
    p: float = 0.5

    def _apply(self, img: Any) -> Any:
        return F.solarize(img, self.threshold)
