"""torchvision.transforms.v2.functional. The functions that compute an image's pixels use our kernels."""

# ruff: noqa: F403  # the definitions here replace some of torchvision's names

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from PIL import Image
from torchvision.transforms.v2 import functional as _theirs

from fastvision.transforms import functional as _v1
from fastvision.transforms._arguments import Fill, Size
from fastvision.transforms.functional._warps import Points
from fastvision.transforms.v2 import _kernels
from fastvision.transforms.v2._interpolation import Interpolation, for_torchvision
from fastvision.transforms.v2._stock_functional import *

ImageT = TypeVar("ImageT", bound=Image.Image | torch.Tensor)
_BILINEAR, _NEAREST = _theirs.InterpolationMode.BILINEAR, _theirs.InterpolationMode.NEAREST


def _call(original: Callable[..., Any], inpt: Any, *args: Any) -> Any:
    return _kernels.call(original, original, inpt, *args)


def adjust_brightness(inpt: ImageT, brightness_factor: float) -> ImageT:
    """Multiplies the levels by a factor.

    Args:
        inpt: A PIL image, a tensor, or any of `tv_tensors`.
        brightness_factor: 0 gives black, 1 changes nothing, and 2 doubles each level.
    """
    return _call(_theirs.adjust_brightness, inpt, brightness_factor)


def adjust_contrast(inpt: ImageT, contrast_factor: float) -> ImageT:
    """Moves the levels towards or away from the image's mean grey.

    Args:
        inpt: A PIL image, a tensor, or any of `tv_tensors`.
        contrast_factor: 0 gives the image's mean grey, 1 changes nothing, and 2 doubles the distance from it.
    """
    return _call(_theirs.adjust_contrast, inpt, contrast_factor)


def adjust_gamma(inpt: ImageT, gamma: float, gain: float = 1) -> ImageT:
    """Computes 255 * gain * (level / 255) ** gamma.

    Args:
        inpt: A PIL image, a tensor, or any of `tv_tensors`.
        gamma: The exponent. Above 1 darkens the image, and below 1 lightens it.
        gain: A factor for the result.
    """
    return _call(_theirs.adjust_gamma, inpt, gamma, gain)


def adjust_hue(inpt: ImageT, hue_factor: float) -> ImageT:
    """Turns the hue around the colour circle.

    Args:
        inpt: A PIL image, a tensor, or any of `tv_tensors`.
        hue_factor: A share of the colour circle, from -0.5 to 0.5.
    """
    return _call(_theirs.adjust_hue, inpt, hue_factor)


def adjust_saturation(inpt: ImageT, saturation_factor: float) -> ImageT:
    """Moves each pixel towards or away from its own grey.

    Args:
        inpt: A PIL image, a tensor, or any of `tv_tensors`.
        saturation_factor: 0 gives a grey image, 1 changes nothing, and 2 doubles the colour.
    """
    return _call(_theirs.adjust_saturation, inpt, saturation_factor)


def adjust_sharpness(inpt: ImageT, sharpness_factor: float) -> ImageT:
    """Smooths or sharpens.

    Args:
        inpt: A PIL image, a tensor, or any of `tv_tensors`.
        sharpness_factor: 0 smooths, 1 changes nothing, and 2 sharpens.
    """
    return _call(_theirs.adjust_sharpness, inpt, sharpness_factor)


def affine(
    inpt: ImageT,
    angle: float,
    translate: Sequence[float],
    scale: float,
    shear: float | Sequence[float],
    interpolation: Interpolation = _NEAREST,
    fill: Fill = None,
    center: Sequence[float] | None = None,
) -> ImageT:
    """Rotates, shifts, scales and shears, keeping the size.

    Args:
        inpt: A PIL image, a tensor, or any of `tv_tensors`.
        angle: In degrees, clockwise.
        translate: The shift across and down, in pixels.
        scale: The factor by which the image grows.
        shear: In degrees: along x, or (along x, along y).
        interpolation: An `InterpolationMode`, its name, or Pillow's code for it.
        fill: The colour outside the image: a number, or one for each channel.
        center: The (x, y) that stays in place. By default it is the middle.
    """
    return _call(_theirs.affine, inpt, angle, translate, scale, shear, for_torchvision(interpolation), fill, center)


def autocontrast(inpt: ImageT) -> ImageT:
    """Stretches each channel to the full range.

    Args:
        inpt: A PIL image, a tensor, or any of `tv_tensors`.
    """
    return _call(_theirs.autocontrast, inpt)


def center_crop(inpt: ImageT, output_size: Size) -> ImageT:
    """Crops the middle of the image, which is padded with zeros if it is smaller.

    Args:
        inpt: A PIL image, a tensor, or any of `tv_tensors`.
        output_size: (height, width), or one number for a square.
    """
    return _call(_theirs.center_crop, inpt, output_size)


def crop(inpt: ImageT, top: int, left: int, height: int, width: int) -> ImageT:
    """Crops a box. What lies outside the image is zero.

    Args:
        inpt: A PIL image, a tensor, or any of `tv_tensors`.
        top: The box's first row.
        left: The box's first column.
        height: The box's height.
        width: The box's width.
    """
    return _call(_theirs.crop, inpt, top, left, height, width)


def elastic(
    inpt: ImageT, displacement: torch.Tensor, interpolation: Interpolation = _BILINEAR, fill: Fill = None
) -> ImageT:
    """Reads each pixel from a displaced position.

    Args:
        inpt: A PIL image, a tensor, or any of `tv_tensors`.
        displacement: 1 x height x width x 2: how far right and down each pixel is read. 2 is the whole side.
        interpolation: An `InterpolationMode`, its name, or Pillow's code for it.
        fill: The colour outside the image: a number, or one for each channel.
    """
    return _call(_theirs.elastic, inpt, displacement, for_torchvision(interpolation), fill)


def equalize(inpt: ImageT) -> ImageT:
    """Flattens each channel's histogram.

    Args:
        inpt: A PIL image, a tensor, or any of `tv_tensors`.
    """
    return _call(_theirs.equalize, inpt)


def gaussian_blur(inpt: ImageT, kernel_size: Size, sigma: float | Sequence[float] | None = None) -> ImageT:
    """Blurs. The image is reflected at its edges.

    Args:
        inpt: A PIL image, a tensor, or any of `tv_tensors`.
        kernel_size: An odd width of the kernel, or (across, down).
        sigma: The standard deviation, or (across, down). By default it follows `kernel_size`.
    """
    return _call(_theirs.gaussian_blur, inpt, kernel_size, sigma)


def horizontal_flip(inpt: ImageT) -> ImageT:
    """Mirrors left to right.

    Args:
        inpt: A PIL image, a tensor, or any of `tv_tensors`.
    """
    return _call(_theirs.horizontal_flip, inpt)


def invert(inpt: ImageT) -> ImageT:
    """Turns each level into its opposite.

    Args:
        inpt: A PIL image, a tensor, or any of `tv_tensors`.
    """
    return _call(_theirs.invert, inpt)


def normalize(inpt: ImageT, mean: Sequence[float], std: Sequence[float], inplace: bool = False) -> ImageT:
    """Computes (value - mean) / std for each channel.

    Args:
        inpt: A PIL image, a tensor, or any of `tv_tensors`.
        mean: One number for each channel.
        std: One standard deviation for each channel. None of them may be zero.
        inplace: Whether to change the input instead of a copy.
    """
    return _call(_theirs.normalize, inpt, mean, std, inplace)


def pad(inpt: ImageT, padding: Size, fill: Fill = None, padding_mode: str = "constant") -> ImageT:
    """Adds a border. A negative one crops.

    Args:
        inpt: A PIL image, a tensor, or any of `tv_tensors`.
        padding: One number, (left and right, top and bottom), or (left, top, right, bottom).
        fill: The colour of the border: a number, or one for each channel.
        padding_mode: "constant" for `fill`, "edge" to repeat the last pixel, or "reflect" or "symmetric" to mirror the
            image without or with that pixel.
    """
    return _call(_theirs.pad, inpt, padding, fill, padding_mode)


def perspective(
    inpt: ImageT,
    startpoints: Points | None,
    endpoints: Points | None,
    interpolation: Interpolation = _BILINEAR,
    fill: Fill = None,
    coefficients: Sequence[float] | None = None,
) -> ImageT:
    """Moves four corners to four others, keeping the size.

    Args:
        inpt: A PIL image, a tensor, or any of `tv_tensors`.
        startpoints: The four (x, y) corners in the image, clockwise from the top left.
        endpoints: Where they go.
        interpolation: An `InterpolationMode`, its name, or Pillow's code for it.
        fill: The colour outside the image: a number, or one for each channel.
        coefficients: The eight numbers of the warp, instead of the corners.
    """
    return _call(_theirs.perspective, inpt, startpoints, endpoints, for_torchvision(interpolation), fill, coefficients)


def posterize(inpt: ImageT, bits: int) -> ImageT:
    """Keeps only each level's highest bits.

    Args:
        inpt: A PIL image, a tensor, or any of `tv_tensors`.
        bits: How many bits to keep, up to 8.
    """
    return _call(_theirs.posterize, inpt, bits)


def resize(
    inpt: ImageT,
    size: Size | None,
    interpolation: Interpolation = _BILINEAR,
    max_size: int | None = None,
    antialias: bool | None = True,
) -> ImageT:
    """Resizes to (height, width), or to a given shorter side.

    Args:
        inpt: A PIL image, a tensor, or any of `tv_tensors`.
        size: The shorter side, or (height, width). None resizes the longer side to `max_size`.
        interpolation: An `InterpolationMode`, its name, or Pillow's code for it.
        max_size: A limit on the longer side, if `size` is the shorter one.
        antialias: Whether a tensor is smoothed as it shrinks. PIL images always are.
    """
    return _call(_theirs.resize, inpt, size, for_torchvision(interpolation), max_size, antialias)


def resized_crop(
    inpt: ImageT,
    top: int,
    left: int,
    height: int,
    width: int,
    size: Size,
    interpolation: Interpolation = _BILINEAR,
    antialias: bool | None = True,
) -> ImageT:
    """Crops a box, and resizes it.

    Args:
        inpt: A PIL image, a tensor, or any of `tv_tensors`.
        top: The box's first row.
        left: The box's first column.
        height: The box's height.
        width: The box's width.
        size: The shorter side, or (height, width).
        interpolation: An `InterpolationMode`, its name, or Pillow's code for it.
        antialias: Whether a tensor is smoothed as it shrinks. PIL images always are.
    """
    return _call(_theirs.resized_crop, inpt, top, left, height, width, size, for_torchvision(interpolation), antialias)


def rgb_to_grayscale(inpt: ImageT, num_output_channels: int = 1) -> ImageT:
    """Makes the image grey.

    Args:
        inpt: A PIL image, a tensor, or any of `tv_tensors`.
        num_output_channels: 1, or 3 for equal red, green and blue.
    """
    return _call(_theirs.rgb_to_grayscale, inpt, num_output_channels)


def rotate(
    inpt: ImageT,
    angle: float,
    interpolation: Interpolation = _NEAREST,
    expand: bool = False,
    center: Sequence[float] | None = None,
    fill: Fill = None,
) -> ImageT:
    """Rotates about a point.

    Args:
        inpt: A PIL image, a tensor, or any of `tv_tensors`.
        angle: In degrees, anticlockwise.
        interpolation: An `InterpolationMode`, its name, or Pillow's code for it.
        expand: Whether the result grows to hold the whole rotated image.
        center: The (x, y) that stays in place. By default it is the middle.
        fill: The colour outside the image: a number, or one for each channel.
    """
    return _call(_theirs.rotate, inpt, angle, for_torchvision(interpolation), expand, center, fill)


def solarize(inpt: ImageT, threshold: float) -> ImageT:
    """Inverts the levels from a threshold up.

    Args:
        inpt: A PIL image, a tensor, or any of `tv_tensors`.
        threshold: The lowest level that is inverted.
    """
    return _call(_theirs.solarize, inpt, threshold)


def to_dtype(inpt: ImageT, dtype: torch.dtype = torch.float32, scale: bool = False) -> ImageT:
    """Converts to another type.

    Args:
        inpt: A PIL image, a tensor, or any of `tv_tensors`.
        dtype: torch's type for the result.
        scale: Whether to scale an image to the new type's range, which is 0 to 1 for floats.
    """
    return _call(_theirs.to_dtype, inpt, dtype, scale)


def vertical_flip(inpt: ImageT) -> ImageT:
    """Turns upside down.

    Args:
        inpt: A PIL image, a tensor, or any of `tv_tensors`.
    """
    return _call(_theirs.vertical_flip, inpt)


hflip, vflip, elastic_transform, to_grayscale = horizontal_flip, vertical_flip, elastic, rgb_to_grayscale
pil_to_tensor = _v1.pil_to_tensor


def to_image(inpt: Image.Image | np.ndarray | torch.Tensor) -> torch.Tensor:
    """Makes a `tv_tensors.Image` of a PIL image, a channels-last array or a tensor, without scaling its values.

    Args:
        inpt: What to convert.
    """
    return _theirs.to_image(pil_to_tensor(inpt) if isinstance(inpt, Image.Image) else inpt)


# Each function above that stands for one of torchvision's.
_ORIGINALS = {globals()[original.__name__]: original for original in _kernels.ACCELERATED}
for _function, _original in _ORIGINALS.items():
    vars(_function)["__prepare_scriptable__"] = lambda original=_original: original


def register_kernel(functional: Callable[..., Any] | str, tv_tensor_cls: type) -> Callable[..., Any]:
    """Returns a decorator that makes a kernel the version of a function for a class of your own.

    Args:
        functional: One of these functions, or its name.
        tv_tensor_cls: A subclass of `tv_tensors.TVTensor`.
    """
    return _theirs.register_kernel(_ORIGINALS.get(functional, functional), tv_tensor_cls)
