"""The kinds of input that functions take: PIL images, HWC arrays and torch tensors."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from fastvision.frameworks import is_tensor, require
from fastvision.image import arrays
from fastvision.image.plan import with_channels
from fastvision.transforms._arguments import Fill, InterpolationMode, fill_per_channel

Function = Callable[..., Any]


def not_an_image(value: Any) -> TypeError:
    shape = f" of shape {value.shape}" if isinstance(value, np.ndarray) else ""
    return TypeError(
        f"Expected a PIL image, a height x width [x channels] array or a tensor, but got {type(value).__name__}{shape}"
    )


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.ndim in (2, 3)


def with_torchvision(name: str, *args: Any, **kwargs: Any) -> Any:
    functional = require("torchvision.transforms.functional")

    def translated(value: Any) -> Any:
        return functional.InterpolationMode(value.value) if type(value) is InterpolationMode else value

    return getattr(functional, name)(*map(translated, args), **{key: translated(kwargs[key]) for key in kwargs})


def _as_tensor(function: Function, array: np.ndarray, *args: Any, **kwargs: Any) -> np.ndarray:
    return through_tensor(array, lambda tensor: with_torchvision(function.__name__, tensor, *args, **kwargs))


def through_tensor(array: np.ndarray, function: Function) -> np.ndarray:
    result = function(require("torch").from_numpy(with_channels(array).copy()).permute(2, 0, 1))
    pixels = result.permute(1, 2, 0).contiguous().numpy()
    return pixels[:, :, 0] if array.ndim == 2 and pixels.shape[2] == 1 else pixels


def image_function(on_other_arrays: Function = _as_tensor) -> Callable[[Function], Function]:
    """Extends a function on PIL images to tensors, by torchvision's function of the same name, and to arrays.

    An 8-bit array of up to four channels is treated as the PIL image that it would make. Other arrays go to
    `on_other_arrays(function, array, ...)`, which by default treats them as tensors.
    """

    def extend(function: Function) -> Function:
        @functools.wraps(function)
        def dispatch(img: Any, *args: Any, **kwargs: Any) -> Any:
            if isinstance(img, Image.Image):
                return function(img, *args, **kwargs)
            if is_tensor(img):
                return with_torchvision(function.__name__, img, *args, **kwargs)
            if not is_array(img):
                raise not_an_image(img)
            if img.dtype == np.uint8 and (img.ndim == 2 or img.shape[2] <= 4):
                return arrays.through_image(img, lambda image: function(image, *args, **kwargs))
            return on_other_arrays(function, img, *args, **kwargs)

        return dispatch

    return extend


def as_one_image(steps: Function, img: Any) -> Any:
    """Runs several functions on an 8-bit array without making an array of each one's result."""
    return arrays.through_image(img, steps) if isinstance(img, np.ndarray) and arrays.is_pixels(img) else steps(img)


def each_channel(function: Function, array: np.ndarray, *args: Any, **kwargs: Any) -> np.ndarray:
    """For `image_function`, where channels do not affect each other."""
    arguments = inspect.signature(function).bind(None, *args, **kwargs).arguments
    del arguments["img"]
    fills = fill_per_channel(arguments["fill"], get_image_num_channels(array)) if "fill" in arguments else ()

    def apply(image: Image.Image, channel: int) -> Image.Image:
        return function(image, **(arguments | {"fill": fills[channel]} if fills else arguments))

    return arrays.through_channels(array, apply)


def image_like(array: np.ndarray, original: Image.Image) -> Image.Image:
    """The way back from `np.asarray(original)`."""
    if original.mode == "1":
        return Image.fromarray(array)
    image = Image.frombytes(original.mode, array.shape[1::-1], array.tobytes())
    if original.palette:
        image.putpalette(original.palette)
    return image


def pillow_fill(fill: Fill, img: Image.Image) -> Any:
    if img.mode == "RGB" and (fill is None or type(fill) is int):
        return (fill or 0,) * 3
    values = fill_per_channel(fill, get_image_num_channels(img))
    values = values if img.mode == "F" else tuple(map(int, values))
    return values if len(values) > 1 else values[0]


def get_dimensions(img: Any) -> list[int]:
    """[channels, height, width]"""
    if isinstance(img, Image.Image):
        width, height = img.size
        return [3 if img.mode == "RGB" else len(img.getbands()), height, width]
    if is_array(img):
        return [img.shape[2] if img.ndim == 3 else 1, *img.shape[:2]]
    if not is_tensor(img) or img.ndim < 2:
        raise not_an_image(img)
    return [1, *img.shape][-3:]


def get_image_size(img: Any) -> list[int]:
    """[width, height]"""
    return get_dimensions(img)[:0:-1]


def get_image_num_channels(img: Any) -> int:
    return get_dimensions(img)[0]
