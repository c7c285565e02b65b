"""Blurring, sharpening and erasing."""

# Each function returns the kind of image that it is given, which mypy cannot follow.
# mypy: disable-error-code="return-value"

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image, ImageEnhance

from fastvision.frameworks import is_tensor
from fastvision.image import arrays, operations
from fastvision.transforms._arguments import ImageT, Size, as_float, numbers, pair
from fastvision.transforms.functional._inputs import (
    Function,
    image_like,
    is_array,
    on_others,
    without_info,
)

if TYPE_CHECKING:
    from torch import Tensor


def kernel_sizes(kernel_size: Size) -> Sequence[int]:
    """The `kernel_size` across and down, if both are odd and positive."""
    sizes = pair("kernel_size", kernel_size)
    for size in sizes:
        if size <= 0 or size % 2 == 0:
            raise ValueError(f"kernel_size={kernel_size!r}: sizes must be odd and positive")
        if not hasattr(size, "__index__"):
            raise TypeError(f"kernel_size={kernel_size!r}: sizes must be whole numbers")
    return sizes


def _sizes_and_sigmas(kernel_size: Any, sigma: Any) -> tuple[Sequence[int], Sequence[float]]:
    sizes = kernel_sizes(
        kernel_size if isinstance(kernel_size, int) else numbers("kernel_size", kernel_size, (2,), list)
    )
    if sigma is None:
        return sizes, [0.15 * size + 0.35 for size in sizes]
    sigmas: Any = [sigma] if isinstance(sigma, int | float) else numbers("sigma", sigma, (1, 2), list)
    if not (sigmas[0] > 0 and sigmas[-1] > 0):
        raise ValueError(f"sigma={sigma!r}: it must be positive")
    return sizes, (float(sigmas[0]), float(sigmas[-1]))


def check_reach(sizes: Sequence[int], width: int, height: int) -> None:
    """Raises if a kernel of these `sizes` would reach past the reflection of an image of this `width` and `height`."""
    if sizes[0] // 2 >= width or sizes[1] // 2 >= height:
        raise RuntimeError(f"A blur kernel of {sizes[0]}x{sizes[1]} is too large for an image of {width}x{height}")


def _blur_array(_: Function, array: np.ndarray, kernel_size: Size, sigma: Any) -> np.ndarray:
    sizes, sigmas = _sizes_and_sigmas(kernel_size, sigma)
    check_reach(sizes, array.shape[1], array.shape[0])
    return arrays.blurred(array, sizes, sigmas)


def gaussian_blur(img: ImageT, kernel_size: Size, sigma: Sequence[float] | float | None = None) -> ImageT:
    """Blurs. The image is reflected at its edges.

    Args:
        img: A PIL image, a channels-last array, or a channels-first tensor.
        kernel_size: An odd width of the kernel, or (across, down).
        sigma: The standard deviation, or (across, down). By default it follows `kernel_size`.
    """
    if not isinstance(img, Image.Image):
        return on_others(gaussian_blur, img, kernel_size, sigma, other_arrays=_blur_array)
    if img.mode in ("1", "P", "PA"):
        raise ValueError(f"Cannot blur an image of mode {img.mode}. Convert it to L or RGB first.")
    sizes, sigmas = _sizes_and_sigmas(kernel_size, sigma)
    check_reach(sizes, *img.size)
    blurred = without_info(operations.blurred(img, sizes, sigmas))
    return blurred or image_like(_blur_array(gaussian_blur, np.asarray(img), kernel_size, sigma), img)


def adjust_sharpness(img: ImageT, sharpness_factor: float) -> ImageT:
    """Smooths or sharpens.

    Args:
        img: A PIL image, a channels-last array, or a channels-first tensor.
        sharpness_factor: 0 smooths, 1 changes nothing, and 2 sharpens.
    """
    if not isinstance(img, Image.Image):
        return on_others(adjust_sharpness, img, sharpness_factor)
    sharpened = operations.sharpened(img, as_float("sharpness_factor", sharpness_factor))
    return sharpened or ImageEnhance.Sharpness(img).enhance(sharpness_factor)


def erase(
    img: ImageT, i: int, j: int, h: int, w: int, v: "float | np.ndarray | Tensor", inplace: bool = False
) -> ImageT:
    """Overwrites a box.

    Args:
        img: A channels-first tensor or a channels-last array.
        i: The box's first row.
        j: The box's first column.
        h: The box's height.
        w: The box's width.
        v: A number, or values laid out as in a tensor, channels first.
        inplace: Whether to change the input instead of a copy.
    """
    if is_tensor(img):
        tensor: Any = img
        tensor = tensor if inplace else tensor.clone()
        tensor[..., i : i + h, j : j + w] = v
        return tensor
    if not (isinstance(img, np.ndarray) and is_array(img)):
        raise TypeError(f"erase takes a tensor or a channels-last array, not {type(img).__name__}. Convert it first.")
    result = img if inplace else img.copy()
    np.atleast_3d(result).transpose(2, 0, 1)[:, i : i + h, j : j + w] = np.asarray(v)
    return result
