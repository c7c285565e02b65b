"""The kinds of input that functions take: PIL images, HWC arrays and torch tensors."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from fastvision.frameworks import is_tensor, require
from fastvision.image import arrays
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


def image_function(on_other_arrays: Function | None = None) -> Callable[[Function], Function]:
    """Extends a function on PIL images to tensors, by torchvision's function of the same name, and to arrays.

    An 8-bit array of up to four channels is treated as the PIL image that it would make. Other arrays go to
    `on_other_arrays(function, array, ...)`.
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
            if img.dtype == np.uint8 and get_image_num_channels(img) <= 4:
                return arrays.through_image(img, lambda image: function(image, *args, **kwargs))
            if on_other_arrays is None:
                raise TypeError(
                    f"{function.__name__} takes uint8 arrays of up to 4 channels, but got {img.dtype} of shape "
                    f"{img.shape}. Put it before ToArray."
                )
            return on_other_arrays(function, img, *args, **kwargs)

        return dispatch

    return extend


def pillow_fill(fill: Fill, img: Image.Image) -> Any:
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
