"""Resizing, cropping, padding and flipping."""

# Each function returns the kind of image that it is given, which mypy cannot follow.
# mypy: disable-error-code="return-value"

import warnings
from collections.abc import Sequence, Sized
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
    sides: Any = (size,) if isinstance(size, int) else _arguments.numbers("size", size, (1, 2), Sized)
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
    """Resizes to (height, width), or to a given shorter side.

    Args:
        img: A PIL image, a channels-last array, or a channels-first tensor.
        size: The shorter side, or (height, width).
        interpolation: An `InterpolationMode`, or Pillow's code for one.
        max_size: A limit on the longer side, if `size` is the shorter one.
        antialias: Whether a tensor is smoothed as it shrinks. Images and arrays always are.
    """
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
    """Crops a box. What lies outside the image is zero.

    Args:
        img: A PIL image, a channels-last array, or a channels-first tensor.
        top: The box's first row.
        left: The box's first column.
        height: The box's height.
        width: The box's width.
    """
    if not isinstance(img, Image.Image):
        return on_others(crop, img, top, left, height, width, other_arrays=_crop_array)
    return under_our_limit(img).crop((left, top, left + width, top + height))


def center_crop(img: ImageT, output_size: Size) -> ImageT:
    """Crops the middle of the image, which is padded with zeros if it is smaller.

    Args:
        img: A PIL image, a channels-last array, or a channels-first tensor.
        output_size: (height, width), or one number for a square.
    """
    _, height, width = get_dimensions(img)
    crop_height, crop_width = _arguments.pair("output_size", output_size)
    if crop_height > height or crop_width > width:
        across, down = max(crop_width - width, 0), max(crop_height - height, 0)
        img = pad(img, [across // 2, down // 2, across - across // 2, down - down // 2])
        height, width = height + down, width + across
    return crop(img, round((height - crop_height) / 2), round((width - crop_width) / 2), crop_height, crop_width)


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
    """Crops a box, and resizes it.

    Args:
        img: A PIL image, a channels-last array, or a channels-first tensor.
        top: The box's first row.
        left: The box's first column.
        height: The box's height.
        width: The box's width.
        size: The shorter side, or (height, width).
        interpolation: An `InterpolationMode`, or Pillow's code for one.
        antialias: Whether a tensor is smoothed as it shrinks. Images and arrays always are.
    """
    if antialias and isinstance(img, DeferredImage) and isinstance(size, (tuple, list)) and len(size) == 2:
        box = left, top, left + width, top + height
        if resized := operations.resized_crop(img, box, (size[1], size[0]), _arguments.pillow_filter(interpolation)):
            return resized
    return resize(crop(img, top, left, height, width), size, interpolation, None, antialias)


def padded_crop(img: DeferredImage, left: int, top: int, size: Sequence[int], fill: Fill) -> DeferredImage:
    """`pad` with a constant `fill`, then `crop` to `size`. `left` and `top` count from the corner of `img` itself."""
    return operations.on_canvas(img, (-left, -top), (size[1], size[0]), pillow_fill(fill, img))


def five_crop(img: ImageT, size: Size) -> tuple[ImageT, ...]:
    """Returns the four corners, then the centre.

    Args:
        img: A PIL image, a channels-last array, or a channels-first tensor.
        size: (height, width), or one number for a square.
    """
    _, height, width = get_dimensions(img)
    crop_height, crop_width = _arguments.pair("size", size)
    if crop_height > height or crop_width > width:
        raise ValueError(f"size={size!r} is larger than the image, {(height, width)}. Resize or pad it first.")
    corners = ((top, left) for top in (0, height - crop_height) for left in (0, width - crop_width))
    return *(crop(img, *corner, crop_height, crop_width) for corner in corners), center_crop(img, size)


def ten_crop(img: ImageT, size: Size, vertical_flip: bool = False) -> tuple[ImageT, ...]:
    """Returns `five_crop` of the image, then of its mirror image.

    Args:
        img: A PIL image, a channels-last array, or a channels-first tensor.
        size: (height, width), or one number for a square.
        vertical_flip: Whether the second five come from the image turned upside down, instead of mirrored.
    """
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
    """Adds a border. A negative one crops.

    Args:
        img: A PIL image, a channels-last array, or a channels-first tensor.
        padding: One number, (left and right, top and bottom), or (left, top, right, bottom).
        fill: The colour of the border: a number, or one for each channel.
        padding_mode: "constant" for `fill`, "edge" to repeat the last pixel, or "reflect" or "symmetric" to mirror the
            image without or with that pixel.
    """
    if not isinstance(img, Image.Image):
        return on_others(pad, img, padding, fill, padding_mode, other_arrays=_pad_array)
    borders = _arguments.borders(padding, padding_mode)
    _arguments.check_fill(fill, TypeError)
    if padding_mode != "constant":
        extended = without_info(operations.extended(img, borders, padding_mode))
        return extended or image_like(_pad_array(pad, np.asarray(img), borders, 0, padding_mode), img)
    left, top, right, bottom = borders
    if isinstance(img, DeferredImage) and img.plan and min(borders) >= 0:
        size = left + img.width + right, top + img.height + bottom
        return operations.on_canvas(img, (left, top), size, pillow_fill(fill, img))
    return ImageOps.expand(img, borders, pillow_fill(fill, img))


def hflip(img: ImageT) -> ImageT:
    """Mirrors left to right.

    Args:
        img: A PIL image, a channels-last array, or a channels-first tensor.
    """
    if not isinstance(img, Image.Image):
        return on_others(hflip, img, other_arrays=lambda _, array: array[:, ::-1].copy())
    return img.transpose(Image.Transpose.FLIP_LEFT_RIGHT)


def vflip(img: ImageT) -> ImageT:
    """Turns upside down.

    Args:
        img: A PIL image, a channels-last array, or a channels-first tensor.
    """
    if not isinstance(img, Image.Image):
        return on_others(vflip, img, other_arrays=lambda _, array: array[::-1].copy())
    return img.transpose(Image.Transpose.FLIP_TOP_BOTTOM)
