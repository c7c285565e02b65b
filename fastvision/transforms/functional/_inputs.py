"""The kinds of input that functions take: PIL images, HWC arrays and torch tensors."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from fastvision.frameworks import is_tensor, require
from fastvision.image import arrays
from fastvision.image.plan import with_channels
from fastvision.transforms._arguments import Fill, ImageLike, fill_per_channel
from fastvision.transforms.functional._torchvision import with_torchvision

Function = Callable[..., Any]


def not_an_image(value: Any) -> TypeError:
    """The error for a `value` that is none of the three."""
    shape = f" of shape {value.shape}" if isinstance(value, np.ndarray) else ""
    return TypeError(
        f"Expected a PIL image, a height x width [x channels] array or a tensor, but got {type(value).__name__}{shape}"
    )


def is_array(value: Any) -> bool:
    """Whether the `value` is an array with the axes of an image."""
    return isinstance(value, np.ndarray) and value.ndim in (2, 3)


def _as_tensor(function: Function, array: np.ndarray, *args: Any) -> np.ndarray:
    return through_tensor(array, lambda tensor: with_torchvision(function.__name__, tensor, *args))


def through_tensor(array: np.ndarray, function: Function) -> np.ndarray:
    """Applies a `function` on tensors to a copy of a channels-last `array`."""
    return array_like(function(tensor_from(array)), array)


def tensor_from(array: np.ndarray) -> Any:
    """A channels-first copy of a channels-last `array`."""
    return require("torch").from_numpy(with_channels(array).copy()).permute(2, 0, 1)


def array_like(tensor: Any, original: np.ndarray) -> np.ndarray:
    """A channels-first `tensor` as an array, without a channel axis if the `original` has and needs none."""
    pixels = tensor.permute(1, 2, 0).contiguous().numpy()
    return pixels[:, :, 0] if original.ndim == 2 and pixels.shape[2] == 1 else pixels


def on_others(function: Function, img: Any, *args: Any, other_arrays: Function = _as_tensor) -> Any:
    """Extends a function on PIL images to tensors, by torchvision's function of the same name, and to arrays.

    Args:
        function: Takes a PIL image and `args`.
        img: A tensor or an array. An 8-bit array of up to four channels is treated as the PIL image that it would make.
        args: The function's other arguments, in torchvision's order.
        other_arrays: Takes the function, any other array and `args`. By default it treats the array as a tensor.
    """
    if is_tensor(img):
        return with_torchvision(function.__name__, img, *args)
    if not is_array(img):
        raise not_an_image(img)
    if img.dtype == np.uint8 and (img.ndim == 2 or img.shape[2] <= 4):
        return arrays.through_image(img, lambda image: function(image, *args))
    return other_arrays(function, img, *args)


def as_one_image(steps: Function, img: Any) -> Any:
    """Runs `steps` on `img`. If that is an 8-bit array, no array is made of each step's result."""
    return arrays.through_image(img, steps) if isinstance(img, np.ndarray) and arrays.is_pixels(img) else steps(img)


def each_channel(function: Function, array: np.ndarray, *args: Any) -> np.ndarray:
    """For `on_others`: applies the `function` with `args` to each channel of the `array` by itself."""
    arguments = inspect.signature(function).bind(None, *args).arguments
    del arguments["img"]
    fills = fill_per_channel(arguments["fill"], get_image_num_channels(array)) if "fill" in arguments else ()

    def apply(image: Image.Image, channel: int) -> Image.Image:
        return function(image, **(arguments | {"fill": fills[channel]} if fills else arguments))

    return arrays.through_channels(array, apply)


def without_info(image: Image.Image | None) -> Image.Image | None:
    """Empties the `info` of a new `image`, where torchvision's result has none: a later step might read its EXIF."""
    if image is not None:
        image.info = {}
    return image


def image_like(array: np.ndarray, original: Image.Image) -> Image.Image:
    """The way back from `np.asarray(original)`, for an `array` of the same type."""
    if original.mode == "1":
        return Image.fromarray(array)
    image = Image.frombytes(original.mode, array.shape[1::-1], array.tobytes())
    if original.palette:
        image.putpalette(original.palette)
    return image


def pillow_fill(fill: Fill, img: Image.Image) -> Any:
    """The `fill` as Pillow takes it for `img`."""
    if img.mode == "RGB" and (fill is None or type(fill) is int):
        return (fill or 0,) * 3
    values = fill_per_channel(fill, get_image_num_channels(img))
    values = values if img.mode == "F" else tuple(map(int, values))
    return values if len(values) > 1 else values[0]


def get_dimensions(img: ImageLike) -> list[int]:
    """Returns [channels, height, width].

    Args:
        img: A PIL image, a channels-last array, or a channels-first tensor.
    """
    if isinstance(img, Image.Image):
        width, height = img.size
        return [3 if img.mode == "RGB" else len(img.getbands()), height, width]
    if is_array(img):
        return [img.shape[2] if img.ndim == 3 else 1, *img.shape[:2]]
    if not is_tensor(img) or img.ndim < 2:
        raise not_an_image(img)
    return [1, *img.shape][-3:]


def get_image_size(img: ImageLike) -> list[int]:
    """Returns [width, height].

    Args:
        img: A PIL image, a channels-last array, or a channels-first tensor.
    """
    return get_dimensions(img)[:0:-1]


def get_image_num_channels(img: ImageLike) -> int:
    """Returns the number of channels.

    Args:
        img: A PIL image, a channels-last array, or a channels-first tensor.
    """
    return get_dimensions(img)[0]
