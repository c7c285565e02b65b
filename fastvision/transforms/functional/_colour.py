"""Colour and tone. Grey and RGB images take the kernels; other modes go to Pillow."""

# Each function returns the kind of image that it is given, which mypy cannot follow.
# mypy: disable-error-code="return-value"

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from fastvision.frameworks import is_tensor
from fastvision.image import DeferredImage, operations
from fastvision.image.deferred import TensorImage
from fastvision.image.kernels.colour import BRIGHTNESS, CONTRAST, HUE, SATURATION
from fastvision.image.kernels.common import Pixels
from fastvision.image.plan import BAND_PIXELS
from fastvision.transforms._arguments import ImageT, as_float
from fastvision.transforms.functional._inputs import on_others, without_info

_LEVELS = np.arange(256, dtype=np.uint8).reshape(1, 256, 1)
_INVERTED = 255 - _LEVELS


def adjust_brightness(img: ImageT, brightness_factor: float) -> ImageT:
    """Multiplies the levels by a factor.

    Args:
        img: A PIL image, a channels-last array, or a channels-first tensor.
        brightness_factor: 0 gives black, 1 changes nothing, and 2 doubles each level.
    """
    if not isinstance(img, Image.Image):
        return on_others(adjust_brightness, img, brightness_factor)
    adjusted = without_info(operations.adjusted(img, BRIGHTNESS, as_float("brightness_factor", brightness_factor)))
    return adjusted or ImageEnhance.Brightness(img).enhance(brightness_factor)


def adjust_contrast(img: ImageT, contrast_factor: float) -> ImageT:
    """Moves the levels towards or away from the image's mean grey.

    Args:
        img: A PIL image, a channels-last array, or a channels-first tensor.
        contrast_factor: 0 gives the image's mean grey, 1 changes nothing, and 2 doubles the distance from it.
    """
    if not isinstance(img, Image.Image):
        return on_others(adjust_contrast, img, contrast_factor)
    adjusted = without_info(operations.adjusted(img, CONTRAST, as_float("contrast_factor", contrast_factor)))
    return adjusted or ImageEnhance.Contrast(img).enhance(contrast_factor)


def adjust_saturation(img: ImageT, saturation_factor: float) -> ImageT:
    """Moves each pixel towards or away from its own grey.

    Args:
        img: A PIL image, a channels-last array, or a channels-first tensor.
        saturation_factor: 0 gives a grey image, 1 changes nothing, and 2 doubles the colour.
    """
    if not isinstance(img, Image.Image):
        return on_others(adjust_saturation, img, saturation_factor)
    adjusted = operations.adjusted(img, SATURATION, as_float("saturation_factor", saturation_factor))
    if adjusted is None:
        return ImageEnhance.Color(img).enhance(saturation_factor)
    plan: Any = adjusted.plan
    return adjusted.derive(plan, adjusted.info_after(_in_grey))  # Pillow greys a transparent colour


def _in_grey(image: Image.Image) -> Image.Image:
    return ImageEnhance.Color(image).degenerate


def adjust_hue(img: ImageT, hue_factor: float) -> ImageT:
    """Turns the hue around the colour circle.

    Args:
        img: A PIL image, a channels-last array, or a channels-first tensor.
        hue_factor: A share of the colour circle, from -0.5 to 0.5.
    """
    if not isinstance(img, Image.Image):
        return on_others(adjust_hue, img, hue_factor)
    if not -0.5 <= hue_factor <= 0.5:
        raise ValueError(f"hue_factor={hue_factor!r}: it must be between -0.5 and 0.5")
    if img.mode in ("1", "L", "I", "F"):
        return img
    turned: Any = without_info(operations.adjusted(img if img.mode == "RGB" else img.convert("RGB"), HUE, hue_factor))
    return turned if img.mode == "RGB" else turned.convert(img.mode)


_ADJUSTMENTS = adjust_brightness, adjust_contrast, adjust_saturation, adjust_hue
_KINDS = BRIGHTNESS, CONTRAST, SATURATION, HUE


def jittered(img: Any, order: Sequence[int], factors: Sequence[float | None]) -> Any:
    """`img` with its brightness, contrast, saturation and hue adjusted by their `factors`, in this `order`."""
    if isinstance(img, DeferredImage) and img.plan and img.mode == "RGB" and None not in factors:
        adjustments = [(_KINDS[number], factors[number]) for number in order]
        return without_info(operations.adjusted_in_turn(img, adjustments))  # one image instead of four
    for number in order:
        if (factor := factors[number]) is not None:
            img = _ADJUSTMENTS[number](img, factor)
    return img


def adjust_gamma(img: ImageT, gamma: float, gain: float = 1) -> ImageT:
    """Computes 255 * gain * (level / 255) ** gamma.

    Args:
        img: A PIL image, a channels-last array, or a channels-first tensor.
        gamma: The exponent. Above 1 darkens the image, and below 1 lightens it.
        gain: A factor for the result.
    """
    if not isinstance(img, Image.Image):
        return on_others(adjust_gamma, img, gamma, gain)
    if gamma < 0:
        raise ValueError(f"gamma={gamma!r}: it must not be negative")
    table = np.clip(255.999 * as_float("gain", gain) * (_LEVELS / 255) ** float(gamma), 0, 255).astype(np.uint8)
    return operations.looked_up(img, table) or img.convert("RGB").point(table.ravel().tolist() * 3).convert(img.mode)


def check_grey_channels(num_output_channels: int) -> None:
    """Raises unless `num_output_channels` is 1 or 3."""
    if num_output_channels not in (1, 3):
        raise ValueError(f"num_output_channels={num_output_channels!r}: it must be 1 or 3")


def rgb_to_grayscale(img: ImageT, num_output_channels: int = 1) -> ImageT:
    """Makes the image grey.

    Args:
        img: A PIL image, a channels-last array, or a channels-first tensor.
        num_output_channels: 1, or 3 for equal red, green and blue.
    """
    if not isinstance(img, Image.Image):
        return on_others(rgb_to_grayscale, img, num_output_channels)
    check_grey_channels(num_output_channels)
    if num_output_channels == 1:
        return img.convert("L")
    return without_info(operations.greyed(img if img.mode == "RGB" else img.convert("L"), 3))


def to_grayscale(img: ImageT, num_output_channels: int = 1) -> ImageT:
    """Makes the image grey, as `rgb_to_grayscale` does, but takes no tensor.

    Args:
        img: A PIL image or a channels-last array.
        num_output_channels: 1, or 3 for equal red, green and blue.
    """
    if is_tensor(img):
        raise TypeError("to_grayscale takes no tensor. Use rgb_to_grayscale.")
    return rgb_to_grayscale(img, num_output_channels)


def invert(img: ImageT) -> ImageT:
    """Turns each level into its opposite.

    Args:
        img: A PIL image, a channels-last array, or a channels-first tensor.
    """
    if not isinstance(img, Image.Image):
        return on_others(invert, img)
    return operations.looked_up(img, _INVERTED) or ImageOps.invert(img)


def check_bits(bits: int) -> None:
    """Raises unless `bits` is a whole number from 0 to 8."""
    if not 0 <= bits <= 8:
        raise ValueError(f"bits={bits!r}: it must be from 0 to 8")
    if not hasattr(bits, "__index__") or bits != int(bits):
        raise TypeError(f"bits={bits!r}: it must be a whole number")


@functools.lru_cache(maxsize=16, typed=True)
def _posterizing_table(bits: int) -> Pixels:
    check_bits(bits)
    return _LEVELS & np.uint8(0xFF00 >> int(bits) & 255)


def posterize(img: ImageT, bits: int) -> ImageT:
    """Keeps only each level's highest bits.

    Args:
        img: A PIL image, a channels-last array, or a channels-first tensor.
        bits: How many bits to keep, up to 8.
    """
    if not isinstance(img, Image.Image):
        return on_others(posterize, img, bits)
    table = _posterizing_table(bits)
    if bits == 0 and not isinstance(img, TensorImage):
        return ImageOps.posterize(img, bits)  # Pillow 13 refuses it
    return operations.looked_up(img, table) or ImageOps.posterize(img, bits)


@functools.lru_cache(maxsize=64)
def _solarizing_table(threshold: float) -> Pixels:
    return np.where(threshold > _LEVELS, _LEVELS, _INVERTED)


def solarize(img: ImageT, threshold: float) -> ImageT:
    """Inverts the levels from a threshold up.

    Args:
        img: A PIL image, a channels-last array, or a channels-first tensor.
        threshold: The lowest level that is inverted.
    """
    if not isinstance(img, Image.Image):
        return on_others(solarize, img, threshold)
    limit = as_float("threshold", threshold)
    table = _solarizing_table(float(np.float32(limit)) if isinstance(img, TensorImage) else limit)  # as torch compares
    return operations.looked_up(img, table) or ImageOps.solarize(img, threshold)  # type: ignore[arg-type]


def autocontrast(img: ImageT) -> ImageT:
    """Stretches each channel to the full range.

    Args:
        img: A PIL image, a channels-last array, or a channels-first tensor.
    """
    if not isinstance(img, Image.Image):
        return on_others(autocontrast, img)
    return operations.stretched(img) or ImageOps.autocontrast(img)


def equalize(img: ImageT) -> ImageT:
    """Flattens each channel's histogram.

    Args:
        img: A PIL image, a channels-last array, or a channels-first tensor.
    """
    if not isinstance(img, Image.Image):
        return on_others(equalize, img)
    if not isinstance(img, DeferredImage) and img.width * img.height > BAND_PIXELS:
        return ImageOps.equalize(img)  # copying this many pixels out of Pillow costs more than the kernel gains
    return operations.equalized(img) or ImageOps.equalize(img)
