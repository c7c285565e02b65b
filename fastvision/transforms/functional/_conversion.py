"""Between images, arrays and tensors, and normalisation."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from fastvision.frameworks import is_tensor, require
from fastvision.image import arrays
from fastvision.image.kernels.convert import Floats
from fastvision.transforms.functional._inputs import is_array, not_an_image, with_torchvision

Values = float | Sequence[float]


@functools.lru_cache(maxsize=64)
def _per_channel(values: tuple[float, ...], channels: int) -> Floats | None:
    if len(values) not in (1, channels) or not all(isinstance(value, int | float | np.floating) for value in values):
        return None
    return np.array(values * (channels // len(values)), np.float32)


def _statistics(mean: Any, std: Any, channels: int) -> arrays.Statistics | None:
    """None for what the kernels do not take, such as a mean for each pixel, or what is wrong."""
    means, stds = (_per_channel(_flat(values), channels) for values in (mean, std))
    return None if means is None or stds is None or 0 in stds.tolist() else (means, stds)


def _flat(values: Any) -> tuple[Any, ...]:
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
    statistics = pixels is not None and _statistics(mean, std, pixels.shape[2])
    if pixels is None or not statistics:
        return normalize(to_tensor(pic), mean, std)
    return torch.from_numpy(arrays.float_planes(pixels, statistics))


def normalized_array(pic: Any, mean: Values, std: Values) -> np.ndarray:
    """`normalize(to_array(pic), mean, std)` in one pass."""
    pixels = arrays.rendered(pic)
    statistics = pixels is not None and _statistics(mean, std, pixels.shape[2])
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
    if is_array(pic):
        return require("torch").from_numpy(np.atleast_3d(pic).copy().transpose(2, 0, 1))
    return with_torchvision("pil_to_tensor", pic)


def normalize(tensor: Any, mean: Values, std: Values, inplace: bool = False) -> Any:
    """(value - mean) / std for each channel of a float tensor (channels first) or array (channels last)."""
    if isinstance(tensor, np.ndarray):
        return _normalize_array(tensor, mean, std, inplace)
    if not is_tensor(tensor):
        raise TypeError(f"Normalize takes a tensor or array, not {type(tensor).__name__}. Put ToTensor before it.")
    torch = require("torch")
    plain = type(tensor) is torch.Tensor and tensor.dtype is torch.float32 and tensor.is_cpu and tensor.ndim == 3
    if plain and tensor.is_contiguous() and not (inplace or tensor.requires_grad or _is_traced(torch, tensor)):
        statistics = _statistics(mean, std, len(tensor))
        if statistics:
            return torch.from_numpy(arrays.normalized_planes(tensor.numpy(), statistics))
    return with_torchvision("normalize", tensor, mean, std, inplace)


def _is_traced(torch: Any, tensor: Any) -> bool:
    """Tracers, compilers and vmap cannot see through a kernel of ours."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing() or not torch._C._has_storage(tensor)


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
