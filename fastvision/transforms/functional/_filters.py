"""Blurring, sharpening and erasing."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance

from fastvision.frameworks import is_tensor
from fastvision.image import arrays, operations
from fastvision.transforms import _arguments
from fastvision.transforms._arguments import Size
from fastvision.transforms.functional._inputs import (
    Function,
    image_function,
    image_like,
    is_array,
    not_an_image,
)


def kernel_sizes(kernel_size: Size) -> Sequence[int]:
    sizes = _arguments.pair("kernel_size", kernel_size)
    if not all(isinstance(size, int | Integral) and size > 0 and size % 2 for size in sizes):
        raise ValueError(f"kernel_size={kernel_size!r}: sizes must be odd and positive")
    return sizes


def _sizes_and_sigmas(kernel_size: Size, sigma: Any = None) -> tuple[Sequence[int], Sequence[float]]:
    sizes = kernel_sizes(kernel_size)
    if sigma is None:
        return sizes, [0.15 * size + 0.35 for size in sizes]
    sigmas: Any = [sigma] if isinstance(sigma, float | Real) else _arguments.numbers("sigma", sigma, (1, 2))
    if not (sigmas[0] > 0 and sigmas[-1] > 0):
        raise ValueError(f"sigma={sigma!r}: it must be positive")
    return sizes, (float(sigmas[0]), float(sigmas[-1]))


def _blur_array(_: Function, array: np.ndarray, *args: Any, **kwargs: Any) -> np.ndarray:
    return arrays.blurred(array, *_sizes_and_sigmas(*args, **kwargs))


@image_function(_blur_array)
def gaussian_blur(img: Any, kernel_size: Size, sigma: Sequence[float] | float | None = None) -> Any:
    """Sizes and sigmas are across, then down. The image is reflected at its edges."""
    if img.mode in ("1", "P", "PA"):
        raise ValueError(f"Cannot blur an image of mode {img.mode}. Convert it to L or RGB first.")
    blurred = operations.blurred(img, *_sizes_and_sigmas(kernel_size, sigma))
    return blurred or image_like(_blur_array(gaussian_blur, np.asarray(img), kernel_size, sigma), img)


@image_function()
def adjust_sharpness(img: Any, sharpness_factor: float) -> Any:
    """0 smooths, 1 gives the image itself, and 2 sharpens."""
    return operations.sharpened(img, sharpness_factor) or ImageEnhance.Sharpness(img).enhance(sharpness_factor)


def erase(img: Any, i: int, j: int, h: int, w: int, v: Any, inplace: bool = False) -> Any:
    """Sets the box at top `i` and left `j` to `v`: a number, or values laid out as in a tensor, channels first."""
    if is_tensor(img) and img.ndim > 1:
        tensor = img if inplace else img.clone()
        tensor[..., i : i + h, j : j + w] = v
        return tensor
    if isinstance(img, Image.Image):
        erased = image_like(erase(np.array(img), i, j, h, w, v, inplace=True), img)
        if inplace:
            img.paste(erased)
        return img if inplace else erased
    if not is_array(img):
        raise not_an_image(img)
    result = img if inplace else img.copy()
    np.atleast_3d(result).transpose(2, 0, 1)[:, i : i + h, j : j + w] = np.asarray(v)
    return result
