"""Between images, arrays and tensors, and normalisation."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from fastvision.frameworks import is_tensor, require
from fastvision.image import arrays
from fastvision.image.kernels.common import Pixels
from fastvision.image.plan import with_channels
from fastvision.transforms.functional._inputs import (
    get_image_num_channels,
    is_array,
    not_an_image,
    through_tensor,
    with_torchvision,
)

Values = float | Sequence[float]


@functools.lru_cache(maxsize=64)
def _as_arrays(means: tuple[Any, ...], stds: tuple[Any, ...], channels: int) -> arrays.Statistics | None:
    are_numbers = all(isinstance(value, int | float | np.floating) for value in means + stds)
    if not are_numbers or not {len(means), len(stds)} <= {1, channels} or 0 in stds:
        return None
    return np.resize(np.array(means, np.float32), channels), np.resize(np.array(stds, np.float32), channels)


def kernel_statistics(mean: Any, std: Any, channels: int) -> arrays.Statistics | None:
    """None for what the kernels do not take, such as a mean for each pixel, or what is wrong."""
    return _as_arrays(_flat(mean), _flat(std), channels)


def _flat(values: Any) -> tuple[Any, ...]:
    if type(values) in (tuple, list) and values and type(values[0]) is float:
        return tuple(values)
    if getattr(values, "ndim", 0) > 1 or getattr(values, "requires_grad", False):
        return ()
    values = values.tolist() if hasattr(values, "tolist") else values
    if not isinstance(values, list | tuple):
        return (values,)
    return () if values and isinstance(values[0], list | tuple | np.ndarray) else tuple(values)


def normalized_tensor(pic: Any, mean: Values, std: Values) -> Any:
    """`normalize(to_tensor(pic), mean, std)` in one pass."""
    torch = require("torch")
    pixels = arrays.rendered(pic) if torch.get_default_dtype() is torch.float32 else None
    statistics = pixels is not None and kernel_statistics(mean, std, pixels.shape[2])
    if pixels is None or not statistics:
        return normalize(to_tensor(pic), mean, std)
    return torch.from_numpy(arrays.float_planes(pixels, statistics))


def normalized_array(pic: Any, mean: Values, std: Values) -> np.ndarray:
    """`normalize(to_array(pic), mean, std)` in one pass."""
    pixels = arrays.rendered(pic)
    statistics = pixels is not None and kernel_statistics(mean, std, pixels.shape[2])
    if pixels is None or not statistics:
        return normalize(to_array(pic), mean, std)
    return arrays.float_pixels(pixels, statistics)


def to_tensor(pic: Any) -> Any:
    """A channels x height x width tensor. 8-bit levels become 0 to 1; other types keep their values."""
    torch = require("torch")
    pixels = arrays.rendered(pic) if torch.get_default_dtype() is torch.float32 else None
    return with_torchvision("to_tensor", pic) if pixels is None else torch.from_numpy(arrays.float_planes(pixels))


def to_array(pic: Any) -> np.ndarray:
    """A height x width x channels float32 array. 8-bit levels become 0 to 1; other types keep their values."""
    pixels = arrays.rendered(pic)
    if pixels is not None:
        return arrays.float_pixels(pixels)
    if not (isinstance(pic, Image.Image) or is_array(pic)):
        raise TypeError(f"ToArray takes a PIL image or a height x width [x channels] array, not {type(pic).__name__}")
    array = np.atleast_3d(np.asarray(pic))
    floats = array.astype(np.float32, order="C")
    return floats / 255 if array.dtype == np.uint8 else floats


def pil_to_tensor(pic: Any) -> Any:
    """A channels x height x width tensor of the image's own type."""
    pixels = arrays.rendered(pic)
    if pixels is not None:
        # Channels last in memory, as in torchvision, whose uint8 resize is fastest on that.
        return require("torch").from_numpy(pixels.copy().transpose(2, 0, 1))
    if not (isinstance(pic, Image.Image) or is_array(pic)):
        raise TypeError(f"PILToTensor takes a PIL image or a channels-last array, not {type(pic).__name__}")
    return require("torch").from_numpy(np.atleast_3d(np.array(pic, order="C")).transpose(2, 0, 1))


def to_pil_image(pic: Any, mode: str | None = None) -> Image.Image:
    """From a channels-first tensor or a channels-last array. Floats are taken to lie in 0 to 1."""
    array = pic
    if is_tensor(pic) and pic.dtype in (require("torch").uint8, require("torch").float32):
        array = pic.numpy(force=True).transpose(1, 2, 0) if pic.ndim == 3 else pic.numpy(force=True)
    if is_array(array) and array.size and mode is None and get_image_num_channels(array) <= 4:
        array = (array * 255).astype(np.uint8) if array.dtype.kind == "f" else array
        if arrays.is_pixels(array):
            pixels = arrays.interleaved(with_channels(array).transpose(2, 0, 1))
            return arrays.image_over(pixels.copy() if np.may_share_memory(pixels, array) else pixels)
        if array.dtype == np.uint8:
            return Image.fromarray(array.copy())
    return with_torchvision("to_pil_image", pic, mode)


def convert_image_dtype(image: Any, dtype: Any = None) -> Any:
    """Rescales between integer ranges, and 0 to 1 for floats. `dtype` is torch's, by default float32."""
    torch = require("torch")
    dtype = torch.float32 if dtype is None else dtype
    if is_array(image):
        return through_tensor(image, lambda tensor: convert_image_dtype(tensor, dtype))
    pixels = pixels_in(image) if dtype is torch.float32 else None
    if pixels is None:
        return with_torchvision("convert_image_dtype", image, dtype)
    return torch.from_numpy(arrays.float_planes(pixels))


def pixels_in(tensor: Any) -> Pixels | None:
    """Of an 8-bit grey or RGB tensor that kernels can read; else None."""
    is_image = is_tensor(tensor) and tensor.ndim == 3 and tensor.shape[0] in (1, 3) and tensor.numel() > 0
    if is_image and tensor.dtype is require("torch").uint8 and is_readable(tensor):
        return arrays.interleaved(tensor.numpy())
    return None


def normalize(tensor: Any, mean: Values, std: Values, inplace: bool = False) -> Any:
    """(value - mean) / std for each channel of a float tensor (channels first) or array (channels last)."""
    if isinstance(tensor, np.ndarray):
        return _normalize_array(tensor, mean, std, inplace)
    if not is_tensor(tensor):
        raise TypeError(f"Normalize takes a tensor or array, not {type(tensor).__name__}. Put ToTensor before it.")
    torch = require("torch")
    plain = type(tensor) is torch.Tensor and tensor.dtype is torch.float32 and tensor.ndim == 3
    if plain and not inplace and is_readable(tensor) and tensor.is_contiguous():
        statistics = kernel_statistics(mean, std, len(tensor))
        if statistics:
            return torch.from_numpy(arrays.normalized_planes(tensor.numpy(), statistics))
    return with_torchvision("normalize", tensor, mean, std, inplace)


def is_readable(tensor: Any) -> bool:
    """Autograd, tracers, compilers and vmap cannot see through a kernel of ours."""
    torch = require("torch")
    is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing() or not torch._C._has_storage(tensor)
    return tensor.is_cpu and not (is_traced or tensor.requires_grad)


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
