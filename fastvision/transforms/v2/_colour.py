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
    """Changes brightness, contrast, saturation and hue by random amounts, in a random order."""

    def _apply_to(self, image: DeferredImage) -> Any:
        ranges = self.brightness, self.contrast, self.saturation, self.hue
        return jittered(image, *_sampling.jitter(randomness.torch_generator(), ranges))


class RandomPhotometricDistort(Deferring, v2.RandomPhotometricDistort):
    """Changes brightness, contrast, saturation, hue and the order of the channels, each by chance, as SSD does."""


class Grayscale(Deferring, v2.Grayscale):
    """Makes one grey channel, or three equal ones."""


class RandomGrayscale(Deferring, v2.RandomGrayscale):
    """Makes the image grey with probability `p`, keeping its number of channels."""

    _has_chance = True

    def _apply_to(self, image: DeferredImage) -> Any:
        return F.rgb_to_grayscale(image, len(image.mode))


class RGB(Accelerated, v2.RGB):
    """Gives a grey image three equal channels. Others stay as they are."""


class RandomChannelPermutation(Accelerated, v2.RandomChannelPermutation):
    """Shuffles the channels."""


class RandomInvert(Deferring, v2.RandomInvert):
    """Inverts the levels with probability `p`."""

    _has_chance = True


class RandomPosterize(Deferring, v2.RandomPosterize):
    """Keeps only each level's highest bits with probability `p`."""

    _has_chance = True


class RandomSolarize(Deferring, v2.RandomSolarize):
    """Inverts the levels from a threshold up with probability `p`."""

    _has_chance = True


class RandomAutocontrast(Deferring, v2.RandomAutocontrast):
    """Stretches each channel to the full range with probability `p`."""

    _has_chance = True


class RandomEqualize(Deferring, v2.RandomEqualize):
    """Flattens each channel's histogram with probability `p`."""

    _has_chance = True


class RandomAdjustSharpness(Deferring, v2.RandomAdjustSharpness):
    """Smooths or sharpens with probability `p`."""

    _has_chance = True


class GaussianBlur(Deferring, v2.GaussianBlur):
    """Blurs with a random or fixed standard deviation. The image is reflected at its edges."""

    def _apply_to(self, image: DeferredImage) -> Any:
        sigma = randomness.torch_generator().between(self.sigma[0], self.sigma[1])
        return self.transform(image, {"sigma": [sigma, sigma]})


class GaussianNoise(Accelerated, v2.GaussianNoise):
    """Adds normal noise to a tensor, whose values are taken to lie in 0 to 1."""


class JPEG(Accelerated, v2.JPEG):
    """Compresses an 8-bit image as a JPEG and decodes it again."""
