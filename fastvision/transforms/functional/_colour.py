"""Colour and tone. Grey and RGB images take the kernels; other modes go to Pillow."""

import functools
from typing import Any

import numpy as np
from PIL import ImageEnhance, ImageOps

from fastvision.checks import check_whole
from fastvision.image import DeferredImage, operations
from fastvision.image.kernels.colour import BRIGHTNESS, CONTRAST, HUE, SATURATION
from fastvision.image.kernels.common import Pixels
from fastvision.transforms.functional._inputs import image_function

_LEVELS = np.arange(256, dtype=np.uint8).reshape(1, 256, 1)
_INVERTED = 255 - _LEVELS


@image_function()
def adjust_brightness(img: Any, brightness_factor: float) -> Any:
    """0 gives black, and 1 the image itself."""
    adjusted = operations.adjusted(img, BRIGHTNESS, brightness_factor)
    return adjusted or ImageEnhance.Brightness(img).enhance(brightness_factor)


@image_function()
def adjust_contrast(img: Any, contrast_factor: float) -> Any:
    """0 gives the image's mean grey, and 1 the image itself."""
    return operations.adjusted(img, CONTRAST, contrast_factor) or ImageEnhance.Contrast(img).enhance(contrast_factor)


@image_function()
def adjust_saturation(img: Any, saturation_factor: float) -> Any:
    """0 gives a grey image, and 1 the image itself."""
    adjusted = operations.adjusted(img, SATURATION, saturation_factor)
    return adjusted or ImageEnhance.Color(img).enhance(saturation_factor)


@image_function()
def adjust_hue(img: Any, hue_factor: float) -> Any:
    """Turns the hue by -0.5 to 0.5 of the colour circle."""
    if not -0.5 <= hue_factor <= 0.5:
        raise ValueError(f"hue_factor={hue_factor!r}: it must be between -0.5 and 0.5")
    if img.mode in ("1", "L", "I", "F"):
        return img
    turned: Any = operations.adjusted(img if img.mode == "RGB" else img.convert("RGB"), HUE, hue_factor)
    return turned if img.mode == "RGB" else turned.convert(img.mode)


@image_function()
def adjust_gamma(img: Any, gamma: float, gain: float = 1) -> Any:
    """255 * gain * (level / 255) ** gamma"""
    if gamma < 0:
        raise ValueError(f"gamma={gamma!r}: it must not be negative")
    table = np.clip(255.999 * gain * (_LEVELS / 255) ** gamma, 0, 255).astype(np.uint8)
    return operations.looked_up(img, table) or img.convert("RGB").point(table.ravel().tolist() * 3).convert(img.mode)


def check_grey_channels(num_output_channels: int) -> None:
    if num_output_channels not in (1, 3):
        raise ValueError(f"num_output_channels={num_output_channels!r}: it must be 1 or 3")


@image_function()
def rgb_to_grayscale(img: Any, num_output_channels: int = 1) -> Any:
    check_grey_channels(num_output_channels)
    if num_output_channels == 1 and not isinstance(img, DeferredImage):
        return img.convert("L")
    return operations.greyed(img if img.mode == "RGB" else img.convert("L"), num_output_channels)


def to_grayscale(img: Any, num_output_channels: int = 1) -> Any:
    return rgb_to_grayscale(img, num_output_channels)


@image_function()
def invert(img: Any) -> Any:
    return operations.looked_up(img, _INVERTED) or ImageOps.invert(img)


@functools.lru_cache(maxsize=16, typed=True)
def _posterizing_table(bits: int) -> Pixels:
    check_whole("bits", bits, 0, 8)
    return _LEVELS & np.uint8(0xFF00 >> int(bits) & 255)


@image_function()
def posterize(img: Any, bits: int) -> Any:
    """Keeps each level's highest `bits` bits."""
    return operations.looked_up(img, _posterizing_table(bits)) or ImageOps.posterize(img, bits)


@functools.lru_cache(maxsize=64)
def _solarizing_table(threshold: float) -> Pixels:
    return np.where(threshold > _LEVELS, _LEVELS, _INVERTED)


@image_function()
def solarize(img: Any, threshold: float) -> Any:
    """Inverts the levels from `threshold` up."""
    return operations.looked_up(img, _solarizing_table(float(threshold))) or ImageOps.solarize(img, threshold)  # type: ignore[arg-type]


@image_function()
def autocontrast(img: Any) -> Any:
    """Stretches each channel to the full range."""
    return operations.stretched(img) or ImageOps.autocontrast(img)


@image_function()
def equalize(img: Any) -> Any:
    """Flattens each channel's histogram."""
    return operations.equalized(img) or ImageOps.equalize(img)
