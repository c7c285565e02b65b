"""Colour, tone, blur and noise."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from torchvision.transforms import v2

from fastvision import randomness
from fastvision.image import DeferredImage
from fastvision.transforms import _sampling
from fastvision.transforms import functional as F
from fastvision.transforms._arguments import Size
from fastvision.transforms.functional._colour import jittered
from fastvision.transforms.v2._base import Accelerated, Deferring, Range


class ColorJitter(Deferring, v2.ColorJitter):
    """Changes brightness, contrast, saturation and hue by random amounts, in a random order.

    Args:
        brightness: The range of factors as (min, max), or how far from 1 it reaches.
        contrast: Likewise, for the contrast.
        saturation: Likewise, for the saturation.
        hue: The range of turns of the colour circle, within -0.5 to 0.5: (min, max), or how far from 0 it reaches.
    """

    if TYPE_CHECKING:

        def __init__(
            self,
            brightness: Range | None = None,
            contrast: Range | None = None,
            saturation: Range | None = None,
            hue: Range | None = None,
        ) -> None: ...

    def _apply_to(self, image: DeferredImage) -> Any:
        ranges = self.brightness, self.contrast, self.saturation, self.hue
        return jittered(image, *_sampling.jitter(randomness.torch_generator(), ranges))


class RandomPhotometricDistort(Deferring, v2.RandomPhotometricDistort):
    """Changes brightness, contrast, saturation, hue and the order of the channels, each by chance, as SSD does.

    Args:
        brightness: The range of factors, as (min, max).
        contrast: Likewise, for the contrast.
        saturation: Likewise, for the saturation.
        hue: The range of turns of the colour circle, within -0.5 to 0.5.
        p: The probability of each change.
    """

    if TYPE_CHECKING:

        def __init__(
            self,
            brightness: Sequence[float] = (0.875, 1.125),
            contrast: Sequence[float] = (0.5, 1.5),
            saturation: Sequence[float] = (0.5, 1.5),
            hue: Sequence[float] = (-0.05, 0.05),
            p: float = 0.5,
        ) -> None: ...


class Grayscale(Deferring, v2.Grayscale):
    """Makes one grey channel, or three equal ones.

    Args:
        num_output_channels: 1, or 3 for equal red, green and blue.
    """

    if TYPE_CHECKING:

        def __init__(self, num_output_channels: int = 1) -> None: ...


class RandomGrayscale(Deferring, v2.RandomGrayscale):
    """Makes the image grey with probability `p`, keeping its number of channels.

    Args:
        p: The probability that it is applied.
    """

    if TYPE_CHECKING:

        def __init__(self, p: float = 0.1) -> None: ...

    _has_chance = True

    def _apply_to(self, image: DeferredImage) -> Any:
        return F.rgb_to_grayscale(image, len(image.mode))


class RGB(Accelerated, v2.RGB):
    """Gives a grey image three equal channels. Others stay as they are."""

    if TYPE_CHECKING:

        def __init__(self) -> None: ...


class RandomChannelPermutation(Accelerated, v2.RandomChannelPermutation):
    """Shuffles the channels."""

    if TYPE_CHECKING:

        def __init__(self) -> None: ...


class RandomInvert(Deferring, v2.RandomInvert):
    """Inverts the levels with probability `p`.

    Args:
        p: The probability that it is applied.
    """

    if TYPE_CHECKING:

        def __init__(self, p: float = 0.5) -> None: ...

    _has_chance = True


class RandomPosterize(Deferring, v2.RandomPosterize):
    """Keeps only each level's highest bits with probability `p`.

    Args:
        bits: How many bits to keep, up to 8.
        p: The probability that it is applied.
    """

    if TYPE_CHECKING:

        def __init__(self, bits: int, p: float = 0.5) -> None: ...

    _has_chance = True


class RandomSolarize(Deferring, v2.RandomSolarize):
    """Inverts the levels from a threshold up with probability `p`.

    Args:
        threshold: The lowest level that is inverted.
        p: The probability that it is applied.
    """

    if TYPE_CHECKING:

        def __init__(self, threshold: float, p: float = 0.5) -> None: ...

    _has_chance = True


class RandomAutocontrast(Deferring, v2.RandomAutocontrast):
    """Stretches each channel to the full range with probability `p`.

    Args:
        p: The probability that it is applied.
    """

    if TYPE_CHECKING:

        def __init__(self, p: float = 0.5) -> None: ...

    _has_chance = True


class RandomEqualize(Deferring, v2.RandomEqualize):
    """Flattens each channel's histogram with probability `p`.

    Args:
        p: The probability that it is applied.
    """

    if TYPE_CHECKING:

        def __init__(self, p: float = 0.5) -> None: ...

    _has_chance = True


class RandomAdjustSharpness(Deferring, v2.RandomAdjustSharpness):
    """Smooths or sharpens with probability `p`.

    Args:
        sharpness_factor: 0 smooths, 1 changes nothing, and 2 sharpens.
        p: The probability that it is applied.
    """

    if TYPE_CHECKING:

        def __init__(self, sharpness_factor: float, p: float = 0.5) -> None: ...

    _has_chance = True


class GaussianBlur(Deferring, v2.GaussianBlur):
    """Blurs with a random or fixed standard deviation. The image is reflected at its edges.

    Args:
        kernel_size: An odd width of the kernel, or (across, down).
        sigma: The standard deviation, or (min, max) to draw it from.
    """

    if TYPE_CHECKING:

        def __init__(self, kernel_size: Size, sigma: Range = (0.1, 2.0)) -> None: ...

    def _apply_to(self, image: DeferredImage) -> Any:
        sigma = randomness.torch_generator().between(self.sigma[0], self.sigma[1])
        return self.transform(image, {"sigma": [sigma, sigma]})


class GaussianNoise(Accelerated, v2.GaussianNoise):
    """Adds normal noise to a tensor, whose values are taken to lie in 0 to 1.

    Args:
        mean: Of the noise.
        sigma: Its standard deviation.
        clip: Whether to clip the result to 0 to 1.
    """

    if TYPE_CHECKING:

        def __init__(self, mean: float = 0.0, sigma: float = 0.1, clip: bool = True) -> None: ...


class JPEG(Accelerated, v2.JPEG):
    """Compresses an 8-bit image as a JPEG and decodes it again.

    Args:
        quality: From 1 to 100, or (min, max) to draw from.
    """

    if TYPE_CHECKING:

        def __init__(self, quality: int | Sequence[int]) -> None: ...
