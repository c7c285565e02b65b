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
    """Changes brightness, contrast, saturation and hue by random amounts, in a random order.

    Args:
        brightness: The range of factors as (min, max), or how far from 1 it reaches.
        contrast: Likewise, for the contrast.
        saturation: Likewise, for the saturation.
        hue: The range of turns of the colour circle, within -0.5 to 0.5: (min, max), or how far from 0 it reaches.
    """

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
        """Draws the order, as an array of the numbers 0 to 3, and the four factors.

        Args:
            brightness: (min, max), or None for no change.
            contrast: Likewise.
            saturation: Likewise.
            hue: Likewise.
        """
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
    """Makes one grey channel, or three equal ones.

    Args:
        num_output_channels: 1, or 3 for equal red, green and blue.
    """

    num_output_channels: int = 1

    def __post_init__(self) -> None:
        check_grey_channels(self.num_output_channels)

    def forward(self, img: Any) -> Any:
        return F.rgb_to_grayscale(img, self.num_output_channels)


@transform_class
class RandomGrayscale(RandomlyApplied):
    """Makes the image grey with probability `p`, keeping its number of channels.

    Args:
        p: The probability that it is applied.
    """

    p: float = 0.1

    _rounds_p = True

    def _apply(self, img: Any) -> Any:
        return F.rgb_to_grayscale(img, F.get_image_num_channels(img))


@transform_class
class RandomInvert(RandomlyApplied):
    """Inverts the levels with probability `p`.

    Args:
        p: The probability that it is applied.
    """

    p: float = 0.5

    _apply = staticmethod(F.invert)


@transform_class
class RandomAutocontrast(RandomlyApplied):
    """Stretches each channel to the full range with probability `p`.

    Args:
        p: The probability that it is applied.
    """

    p: float = 0.5

    _apply = staticmethod(F.autocontrast)


@transform_class
class RandomEqualize(RandomlyApplied):
    """Flattens each channel's histogram with probability `p`.

    Args:
        p: The probability that it is applied.
    """

    p: float = 0.5

    _apply = staticmethod(F.equalize)


@transform_class
class RandomPosterize(RandomlyApplied):
    """Keeps only each level's highest bits with probability `p`.

    Args:
        bits: How many bits to keep, up to 8.
        p: The probability that it is applied.
    """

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
    """Inverts the levels from a threshold up with probability `p`.

    Args:
        threshold: The lowest level that is inverted.
        p: The probability that it is applied.
    """

    _separator = ","

    threshold: float
    p: float = 0.5

    def _apply(self, img: Any) -> Any:
        return F.solarize(img, self.threshold)
