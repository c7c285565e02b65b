"""Between images, arrays and tensors, and normalisation."""

# Some functions return the kind of image that they are given, which mypy cannot follow.
# mypy: disable-error-code="return-value"

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from PIL import Image

from fastvision.frameworks import is_tensor, require
from fastvision.image import arrays
from fastvision.image.arrays import DeferredTensor, channel_statistics
from fastvision.image.plan import Plan, with_channels
from fastvision.transforms._arguments import ImageT
from fastvision.transforms.functional._inputs import get_image_num_channels, is_array, not_an_image, through_tensor
from fastvision.transforms.functional._torchvision import with_torchvision

if TYPE_CHECKING:
    import torch

Values: TypeAlias = "float | Sequence[float] | np.ndarray | torch.Tensor"


def deferred_tensor(pic: object) -> DeferredTensor | None:
    """`to_tensor(pic)`, pending; None if the kernels cannot make it."""
    torch = require("torch")
    plan = arrays.plan_of(pic) if torch.get_default_dtype() is torch.float32 else None
    return None if plan is None else DeferredTensor(plan)


def deferred_levels(pic: object, tensor_type: type | None = None) -> DeferredTensor | None:
    """`pil_to_tensor(pic)`, pending, as an instance of `tensor_type`; None unless it is an 8-bit grey or RGB image."""
    plan = arrays.plan_of(pic)
    return None if plan is None else DeferredTensor(plan, True, arrays.UINT8, None, False, (), tensor_type)


def to_tensor(pic: Image.Image | np.ndarray) -> "torch.Tensor":
    """Makes a channels x height x width tensor. 8-bit levels become 0 to 1; other types keep their values.

    Args:
        pic: A PIL image or a channels-last array.
    """
    deferred = deferred_tensor(pic)
    return with_torchvision("to_tensor", pic) if deferred is None else deferred.result()


def to_array(pic: Image.Image | np.ndarray) -> np.ndarray:
    """Makes a height x width x channels float32 array. 8-bit levels become 0 to 1; other types keep their values.

    Args:
        pic: A PIL image or a channels-last array.
    """
    if plan := arrays.plan_of(pic):
        return DeferredTensor(plan, is_tensor=False).array()
    if not (isinstance(pic, Image.Image) or is_array(pic)):
        raise TypeError(f"ToArray takes a PIL image or a height x width [x channels] array, not {type(pic).__name__}")
    array = np.atleast_3d(np.asarray(pic))
    floats = array.astype(np.float32, order="C")
    return floats / 255 if array.dtype == np.uint8 else floats


def pil_to_tensor(pic: Image.Image | np.ndarray) -> "torch.Tensor":
    """Makes a channels x height x width tensor of the image's own type.

    Args:
        pic: A PIL image or a channels-last array.
    """
    if deferred := deferred_levels(pic):
        return deferred.result()
    if not (isinstance(pic, Image.Image) or is_array(pic)):
        raise TypeError(f"PILToTensor takes a PIL image or a channels-last array, not {type(pic).__name__}")
    return require("torch").from_numpy(np.atleast_3d(np.array(pic, order="C")).transpose(2, 0, 1))


def to_pil_image(pic: "torch.Tensor | np.ndarray", mode: str | None = None) -> Image.Image:
    """Makes a PIL image. Floats are taken to lie in 0 to 1.

    Args:
        pic: A channels-first tensor or a channels-last array.
        mode: Pillow's mode for the result. By default it follows the channels and the type.
    """
    array: Any = pic
    if is_tensor(array) and array.dtype in (require("torch").uint8, require("torch").float32):
        array = array.numpy(force=True)
        array = array.transpose(1, 2, 0) if array.ndim == 3 else array
    if is_array(array) and array.size and mode is None and get_image_num_channels(array) <= 4:
        array = (array * 255).astype(np.uint8) if array.dtype.kind == "f" else array
        if arrays.is_pixels(array):
            pixels = arrays.interleaved(with_channels(array).transpose(2, 0, 1))
            return arrays.image_over(pixels.copy() if np.may_share_memory(pixels, array) else pixels)
        if array.dtype == np.uint8:
            return Image.fromarray(array.copy())
    return with_torchvision("to_pil_image", pic, mode)


def convert_image_dtype(image: ImageT, dtype: "torch.dtype | None" = None) -> ImageT:
    """Converts to another type, rescaling between the ranges of integers, and 0 to 1 for floats.

    Args:
        image: A tensor or a channels-last array.
        dtype: torch's type for the result. By default it is float32.
    """
    torch = require("torch")
    dtype = torch.float32 if dtype is None else dtype
    if isinstance(image, np.ndarray) and is_array(image):
        return through_tensor(image, lambda tensor: convert_image_dtype(tensor, dtype))
    plan = plan_in(image) if dtype is torch.float32 else None
    if plan is None:
        return with_torchvision("convert_image_dtype", image, dtype)
    return DeferredTensor(plan).result()


def plan_in(tensor: Any) -> Plan | None:
    """The plan of an 8-bit grey or RGB `tensor` that kernels can read; else None."""
    is_image = is_tensor(tensor) and tensor.ndim == 3 and tensor.shape[0] in (1, 3) and tensor.numel() > 0
    if is_image and tensor.dtype is require("torch").uint8 and is_readable(tensor):
        return arrays.Planes(tensor.numpy())
    return None


def normalize(tensor: ImageT, mean: Values, std: Values, inplace: bool = False) -> ImageT:
    """Computes (value - mean) / std for each channel.

    Args:
        tensor: A channels-first float tensor, or a channels-last float array.
        mean: One number for each channel.
        std: One standard deviation for each channel. None of them may be zero.
        inplace: Whether to change the input instead of a copy.
    """
    if isinstance(tensor, np.ndarray):
        return _normalize_array(tensor, mean, std, inplace)
    if not is_tensor(tensor):
        raise TypeError(f"Normalize takes a tensor or array, not {type(tensor).__name__}. Put ToTensor before it.")
    return _normalize_tensor(tensor, mean, std, inplace)


def _normalize_tensor(tensor: Any, mean: Values, std: Values, inplace: bool) -> Any:
    torch = require("torch")
    plain = type(tensor) is torch.Tensor and tensor.dtype is torch.float32 and tensor.ndim == 3
    if plain and not inplace and is_readable(tensor) and tensor.is_contiguous():
        statistics = channel_statistics(mean, std, len(tensor))
        if statistics:
            return torch.from_numpy(arrays.normalized_planes(tensor.numpy(), statistics))
    return with_torchvision("normalize", tensor, mean, std, inplace)


def is_readable(tensor: Any) -> bool:
    """Whether a kernel of ours may read the `tensor`. Autograd, tracers, compilers and vmap cannot see through one."""
    torch = require("torch")
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or tensor.requires_grad:
        return False
    return tensor.is_cpu and torch._C._has_storage(tensor)  # noqa: SLF001  # nothing public tells vmap's tensors


def _normalize_array(array: np.ndarray, mean: Values, std: Values, inplace: bool) -> np.ndarray:
    if not is_array(array):
        raise not_an_image(array)
    if array.dtype.kind != "f":
        raise TypeError(f"Normalize takes floats, not {array.dtype}. Put ToArray before it.")
    means, stds = np.asarray(mean, array.dtype), np.asarray(std, array.dtype)
    channels = array.shape[2] if array.ndim == 3 else 1
    if any(values.ndim == 1 and len(values) not in (1, channels) for values in (means, stds)):
        raise ValueError(f"mean={mean}, std={std}: give one value, or one for each of the {channels} channels")
    if not stds.all():
        raise ValueError(f"std={std}: it must not contain zero")
    result = np.subtract(array, means, out=array if inplace else None)
    return np.divide(result, stds, out=result)
