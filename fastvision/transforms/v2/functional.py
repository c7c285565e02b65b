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
from fastvision.transforms.functional._inputs import is_array, through_tensor
from fastvision.transforms.functional._warps import Points
from fastvision.transforms.v2 import _kernels
from fastvision.transforms.v2._interpolation import Interpolation, for_torchvision
from fastvision.transforms.v2._stock_functional import *

ImageT = TypeVar("ImageT", bound=Image.Image | torch.Tensor)
_BILINEAR, _NEAREST = _theirs.InterpolationMode.BILINEAR, _theirs.InterpolationMode.NEAREST


def _call(original: Callable[..., Any], inpt: Any, *args: Any) -> Any:
    return _kernels.call(original, original, inpt, *args)


def adjust_brightness(inpt: ImageT, brightness_factor: float) -> ImageT:
    return _call(_theirs.adjust_brightness, inpt, brightness_factor)


def adjust_contrast(inpt: ImageT, contrast_factor: float) -> ImageT:
    return _call(_theirs.adjust_contrast, inpt, contrast_factor)


def adjust_gamma(inpt: ImageT, gamma: float, gain: float = 1) -> ImageT:
    return _call(_theirs.adjust_gamma, inpt, gamma, gain)


def adjust_hue(inpt: ImageT, hue_factor: float) -> ImageT:
    return _call(_theirs.adjust_hue, inpt, hue_factor)


def adjust_saturation(inpt: ImageT, saturation_factor: float) -> ImageT:
    return _call(_theirs.adjust_saturation, inpt, saturation_factor)


def adjust_sharpness(inpt: ImageT, sharpness_factor: float) -> ImageT:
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
    return _call(_theirs.affine, inpt, angle, translate, scale, shear, for_torchvision(interpolation), fill, center)


def autocontrast(inpt: ImageT) -> ImageT:
    return _call(_theirs.autocontrast, inpt)


def center_crop(inpt: ImageT, output_size: Size) -> ImageT:
    return _call(_theirs.center_crop, inpt, output_size)


def crop(inpt: ImageT, top: int, left: int, height: int, width: int) -> ImageT:
    return _call(_theirs.crop, inpt, top, left, height, width)


def elastic(
    inpt: ImageT, displacement: torch.Tensor, interpolation: Interpolation = _BILINEAR, fill: Fill = None
) -> ImageT:
    return _call(_theirs.elastic, inpt, displacement, for_torchvision(interpolation), fill)


def equalize(inpt: ImageT) -> ImageT:
    return _call(_theirs.equalize, inpt)


def gaussian_blur(inpt: ImageT, kernel_size: Size, sigma: float | Sequence[float] | None = None) -> ImageT:
    return _call(_theirs.gaussian_blur, inpt, kernel_size, sigma)


def horizontal_flip(inpt: ImageT) -> ImageT:
    return _call(_theirs.horizontal_flip, inpt)


def invert(inpt: ImageT) -> ImageT:
    return _call(_theirs.invert, inpt)


def normalize(inpt: ImageT, mean: Sequence[float], std: Sequence[float], inplace: bool = False) -> ImageT:
    return _call(_theirs.normalize, inpt, mean, std, inplace)


def pad(inpt: ImageT, padding: Size, fill: Fill = None, padding_mode: str = "constant") -> ImageT:
    return _call(_theirs.pad, inpt, padding, fill, padding_mode)


def perspective(
    inpt: ImageT,
    startpoints: Points | None,
    endpoints: Points | None,
    interpolation: Interpolation = _BILINEAR,
    fill: Fill = None,
    coefficients: Sequence[float] | None = None,
) -> ImageT:
    return _call(_theirs.perspective, inpt, startpoints, endpoints, for_torchvision(interpolation), fill, coefficients)


def posterize(inpt: ImageT, bits: int) -> ImageT:
    return _call(_theirs.posterize, inpt, bits)


def resize(
    inpt: ImageT,
    size: Size | None,
    interpolation: Interpolation = _BILINEAR,
    max_size: int | None = None,
    antialias: bool | None = True,
) -> ImageT:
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
    return _call(_theirs.resized_crop, inpt, top, left, height, width, size, for_torchvision(interpolation), antialias)


def rgb_to_grayscale(inpt: ImageT, num_output_channels: int = 1) -> ImageT:
    return _call(_theirs.rgb_to_grayscale, inpt, num_output_channels)


def rotate(
    inpt: ImageT,
    angle: float,
    interpolation: Interpolation = _NEAREST,
    expand: bool = False,
    center: Sequence[float] | None = None,
    fill: Fill = None,
) -> ImageT:
    return _call(_theirs.rotate, inpt, angle, for_torchvision(interpolation), expand, center, fill)


def solarize(inpt: ImageT, threshold: float) -> ImageT:
    return _call(_theirs.solarize, inpt, threshold)


def to_dtype(inpt: ImageT, dtype: torch.dtype = torch.float32, scale: bool = False) -> ImageT:
    return _call(_theirs.to_dtype, inpt, dtype, scale)


def vertical_flip(inpt: ImageT) -> ImageT:
    return _call(_theirs.vertical_flip, inpt)


hflip, vflip, elastic_transform, to_grayscale = horizontal_flip, vertical_flip, elastic, rgb_to_grayscale
pil_to_tensor = _v1.pil_to_tensor


def to_image(inpt: Image.Image | np.ndarray | torch.Tensor) -> torch.Tensor:
    """Makes a `tv_tensors.Image` of a PIL image, a channels-last array or a tensor, without scaling its values."""
    return _theirs.to_image(pil_to_tensor(inpt) if isinstance(inpt, Image.Image) else inpt)


# Each function above that stands for one of torchvision's.
_ORIGINALS = {globals()[original.__name__]: original for original in _kernels.ACCELERATED}
for _function, _original in _ORIGINALS.items():
    vars(_function)["__prepare_scriptable__"] = lambda original=_original: original


def register_kernel(functional: Callable[..., Any] | str, tv_tensor_cls: type) -> Callable[..., Any]:
    """Returns a decorator that makes a kernel the version of a function for a class of your own."""
    return _theirs.register_kernel(_ORIGINALS.get(functional, functional), tv_tensor_cls)
