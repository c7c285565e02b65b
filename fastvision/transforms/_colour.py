"""Colour and tone."""

import itertools
import math
from numbers import Real
from typing import Any

import numpy as np

from fastvision import randomness
from fastvision.checks import check_whole
from fastvision.transforms import _arguments
from fastvision.transforms import functional as F
from fastvision.transforms._base import EvenOdds, Sometimes, Transform, transform
from fastvision.transforms.functional._colour import check_grey_channels
from fastvision.transforms.functional._inputs import as_one_image

Range = tuple[float, float] | None
_ORDERS = tuple(itertools.permutations(range(4)))


def _jitter_range(name: str, value: Any, neutral: int, lowest: float, highest: float) -> Range:
    if isinstance(value, Real):
        spread = float(value)
        if not 0 <= spread <= highest:
            raise ValueError(f"{name}={value!r}: a single number must be between 0 and {highest}")
        value = max(neutral - spread, lowest), neutral + spread
    low, high = map(float, _arguments.interval(name, value, lowest, highest))
    return None if low == high == neutral else (low, high)


@transform
class ColorJitter(Transform):
    """Random brightness, contrast, saturation and hue, in random order. Each is (min, max), or how far from neutral."""

    brightness: Any = 0
    contrast: Any = 0
    saturation: Any = 0
    hue: Any = 0

    def __post_init__(self) -> None:
        for name in ("brightness", "contrast", "saturation"):
            setattr(self, name, _jitter_range(name, getattr(self, name), 1, 0, math.inf))
        self.hue = _jitter_range("hue", self.hue, 0, -0.5, 0.5)

    @staticmethod
    def get_params(brightness: Range, contrast: Range, saturation: Range, hue: Range) -> tuple[Any, ...]:
        """The order, as an array of the numbers 0 to 3, and the four factors."""
        random = randomness.generator()
        factors = [span and random.uniform(*span) for span in (brightness, contrast, saturation, hue)]
        return np.array(_ORDERS[random.up_to(len(_ORDERS) - 1)]), *factors

    def forward(self, img: Any) -> Any:
        return as_one_image(self._jitter, img)

    def _jitter(self, img: Any) -> Any:
        order, *factors = self.get_params(self.brightness, self.contrast, self.saturation, self.hue)
        adjustments = F.adjust_brightness, F.adjust_contrast, F.adjust_saturation, F.adjust_hue
        for number in order.tolist():
            if factors[number] is not None:
                img = adjustments[number](img, factors[number])
        return img


@transform
class Grayscale(Transform):
    """One grey channel, or three equal ones."""

    num_output_channels: int = 1

    def __post_init__(self) -> None:
        check_grey_channels(self.num_output_channels)

    def forward(self, img: Any) -> Any:
        return F.rgb_to_grayscale(img, self.num_output_channels)


@transform
class RandomGrayscale(Sometimes):
    """Grey with probability `p`, keeping the number of channels."""

    p: float = 0.1

    def _apply(self, img: Any) -> Any:
        return F.rgb_to_grayscale(img, F.get_image_num_channels(img))


class RandomInvert(EvenOdds):
    """Inverts the levels with probability `p`."""

    _apply = staticmethod(F.invert)


class RandomAutocontrast(EvenOdds):
    """Stretches each channel to the full range with probability `p`."""

    _apply = staticmethod(F.autocontrast)


class RandomEqualize(EvenOdds):
    """Flattens each channel's histogram with probability `p`."""

    _apply = staticmethod(F.equalize)


@transform
class RandomPosterize(Sometimes):
    """Keeps each level's highest `bits` bits with probability `p`."""

    _separator = ","

    bits: int
    p: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        check_whole("bits", self.bits, 0, 8)

    def _apply(self, img: Any) -> Any:
        return F.posterize(img, self.bits)


@transform
class RandomSolarize(Sometimes):
    """Inverts the levels from `threshold` up with probability `p`."""

    _separator = ","

    threshold: float
    p: float = 0.5

    def _apply(self, img: Any) -> Any:
        return F.solarize(img, self.threshold)
