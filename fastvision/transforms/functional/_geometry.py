"""Resizing, cropping, padding and flipping."""

# Each function returns the kind of image that it is given, which mypy cannot follow.
# mypy: disable-error-code="return-value"

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from fastvision.image import DeferredImage, operations, render_all
from fastvision.image.limits import under_our_limit
from fastvision.transforms import _arguments
from fastvision.transforms._arguments import Fill, ImageT, Interpolation, InterpolationMode, Size
from fastvision.transforms.functional._inputs import (
    Function,
    each_channel,
    get_dimensions,
    get_image_num_channels,
    image_like,
    on_others,
    pillow_fill,
    without_info,
)


def check_resize(size: Size, max_size: int | None) -> Sequence[int]:
    """`size` as one or two numbers, if it and `max_size` make sense."""
    sides: Any = (size,) if isinstance(size, int) else _arguments.numbers("size", size, (1, 2))
    if min(sides) <= 0:
        raise ValueError(f"size={size!r}: sizes must be positive")
    if max_size is not None and (len(sides) != 1 or max_size <= sides[0]):
        raise ValueError(f"max_size={max_size}, size={size}: size must be the shorter side alone, and below max_size")
    return sides


def resized_size(width: int, height: int, sides: Sequence[int], max_size: int | None) -> tuple[int, int]:
    """The new width and height of an image of this `width` and `height`, for `sides` and `max_size` as checked."""
    if len(sides) == 2:
        return sides[1], sides[0]
    short, long = sides[0], int(sides[0] * max(width, height) / min(width, height))
    if max_size is not None and long > max_size:
        short, long = int(max_size * short / long), max_size
    return (short, long) if width <= height else (long, short)


def resize(
    img: ImageT,
    size: Size,
    interpolation: Interpolation = InterpolationMode.BILINEAR,
    max_size: int | None = None,
    antialias: bool | None = True,
) -> ImageT:
    """`size` is (height, width), or the shorter side. As in torchvision, only tensors can go without antialiasing."""
    if not isinstance(img, Image.Image):
        return on_others(resize, img, size, interpolation, max_size, antialias, other_arrays=each_channel)
    filter_code = _arguments.pillow_filter(interpolation)
    if size is None:
        raise ValueError("size=None: give the shorter side, or (height, width). Only v2 resizes by max_size alone.")
    new_size = resized_size(*img.size, check_resize(size, max_size), max_size)  # type: ignore[call-arg]
    if new_size == img.size:
        return img
    if antialias is False and filter_code:
        warnings.warn("antialias=False applies to tensors only: images and arrays are antialiased.", stacklevel=3)
    return operations.resized(img, new_size, filter_code)


def _crop_array(_: Function, array: np.ndarray, top: int, left: int, height: int, width: int) -> np.ndarray:
    result = np.zeros((height, width, *array.shape[2:]), array.dtype)
    inside = array[max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)]
    result[max(-top, 0) :, max(-left, 0) :][: inside.shape[0], : inside.shape[1]] = inside
    return result


def crop(img: ImageT, top: int, left: int, height: int, width: int) -> ImageT:
    """What lies outside the image is zero."""
    if not isinstance(img, Image.Image):
        return on_others(crop, img, top, left, height, width, other_arrays=_crop_array)
    return under_our_limit(img).crop((left, top, left + width, top + height))


def center_crop(img: ImageT, output_size: Size) -> ImageT:
    """A smaller image is padded with zeros."""
    _, height, width = get_dimensions(img)
    crop_height, crop_width = _arguments.pair("output_size", output_size)
    top, left = (
        round(spare / 2) if spare >= 0 else -(-spare // 2) for spare in (height - crop_height, width - crop_width)
    )
    if crop_height > height or crop_width > width:
        img = pad(img, [max(side, 0) for side in (-left, -top, crop_width + left - width, crop_height + top - height)])
    return crop(img, max(top, 0), max(left, 0), crop_height, crop_width)


def resized_crop(
    img: ImageT,
    top: int,
    left: int,
    height: int,
    width: int,
    size: Size,
    interpolation: Interpolation = InterpolationMode.BILINEAR,
    antialias: bool | None = True,
) -> ImageT:
    if antialias and isinstance(img, DeferredImage) and type(size) is tuple and len(size) == 2:
        box = left, top, left + width, top + height
        if resized := operations.resized_crop(img, box, (size[1], size[0]), _arguments.pillow_filter(interpolation)):
            return resized
    return resize(crop(img, top, left, height, width), size, interpolation, None, antialias)


def five_crop(img: ImageT, size: Size) -> tuple[ImageT, ...]:
    """The four corners, then the centre."""
    _, height, width = get_dimensions(img)
    crop_height, crop_width = _arguments.pair("size", size)
    if crop_height > height or crop_width > width:
        raise ValueError(f"size={size!r} is larger than the image, {(height, width)}. Resize or pad it first.")
    corners = ((top, left) for top in (0, height - crop_height) for left in (0, width - crop_width))
    return *(crop(img, *corner, crop_height, crop_width) for corner in corners), center_crop(img, size)


def ten_crop(img: ImageT, size: Size, vertical_flip: bool = False) -> tuple[ImageT, ...]:
    """`five_crop` of the image, then of its mirror image."""
    render_all(img)
    mirrored = (vflip if vertical_flip else hflip)(img)
    render_all(mirrored)  # once, not for each crop
    return five_crop(img, size) + five_crop(mirrored, size)


def _pad_array(
    _: Function, array: np.ndarray, padding: Size, fill: Fill = 0, padding_mode: Any = "constant"
) -> np.ndarray:
    left, top, right, bottom = _arguments.borders(padding, padding_mode)
    array = array[max(-top, 0) : array.shape[0] + min(bottom, 0), max(-left, 0) : array.shape[1] + min(right, 0)]
    widths = [(max(top, 0), max(bottom, 0)), (max(left, 0), max(right, 0)), (0, 0)][: array.ndim]
    if padding_mode != "constant":
        return np.pad(array, widths, padding_mode)
    result = np.empty([size + sum(added) for size, added in zip(array.shape, widths, strict=True)], array.dtype)
    result[...] = _arguments.fill_per_channel(fill, get_image_num_channels(array))
    result[max(top, 0) :, max(left, 0) :][: array.shape[0], : array.shape[1]] = array
    return result


def pad(img: ImageT, padding: Size, fill: Fill = 0, padding_mode: str = "constant") -> ImageT:
    """`padding` is one number, (left and right, top and bottom), or (left, top, right, bottom). Negative ones crop."""
    if not isinstance(img, Image.Image):
        return on_others(pad, img, padding, fill, padding_mode, other_arrays=_pad_array)
    borders = _arguments.borders(padding, padding_mode)
    _arguments.check_fill(fill, TypeError)
    colour = pillow_fill(fill, img) if padding_mode == "constant" else 0
    gains = isinstance(img, DeferredImage) or padding_mode != "constant"
    if gains and (deferred := without_info(operations.padded(img, borders, padding_mode, colour))):
        return deferred
    if padding_mode == "constant":
        return ImageOps.expand(img, borders, colour)
    return image_like(_pad_array(pad, np.asarray(img), borders, 0, padding_mode), img)


def hflip(img: ImageT) -> ImageT:
    if not isinstance(img, Image.Image):
        return on_others(hflip, img, other_arrays=lambda _, array: array[:, ::-1].copy())
    return img.transpose(Image.Transpose.FLIP_LEFT_RIGHT)


def vflip(img: ImageT) -> ImageT:
    if not isinstance(img, Image.Image):
        return on_others(vflip, img, other_arrays=lambda _, array: array[::-1].copy())
    return img.transpose(Image.Transpose.FLIP_TOP_BOTTOM)
