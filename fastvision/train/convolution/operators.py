"""Standing in for torch's CPU kernels of `convolution` and `convolution_backward`.

That is below autograd, so modules, hooks, graphs and second derivatives are all torch's own.
"""

import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from fastvision.image.kernels.compiling import cpu_features
from fastvision.train.convolution import kernels, tensors
from fastvision.train.convolution.team import torch_team

_CHANNEL_STEP = 32
# Below these, the transforms or the calls cost what the products save.
_MIN_SIDE, _MIN_TILES, _MIN_PRODUCTS = 4, 32, 1 << 20
_MIN_CHANNELS_TO_CONVERT = 128  # to channels_last and back

_lock = threading.Lock()
_libraries: weakref.WeakSet[torch.library.Library] = weakref.WeakSet()  # torch takes back what a freed one registered


@contextmanager
def winograd_convolutions(model: torch.nn.Module) -> Iterator[None]:
    """Makes this process's 3x3 convolutions on the CPU faster inside the block. `fit` does it by itself.

    It covers float32 with a stride of 1, one group and multiples of 32 channels, on x86-64 with AVX2 and from torch
    2.9 on. Results differ from torch's by rounding, and are about as near to the exact ones.

    Args:
        model: If it has no weights that could gain, nothing changes.

    Example:
        >>> with winograd_convolutions(model):
        ...     model(images).sum().backward()
    """
    is_possible = hasattr(torch.library, "get_kernel") and {"avx2", "fma"} <= cpu_features()
    weights = (weight for weight in model.parameters() if not torch.nn.parameter.is_lazy(weight))
    library = _registered() if is_possible and any(map(_are_suitable, weights)) else None
    try:
        yield
    finally:
        del library


def _registered() -> torch.library.Library | None:
    with _lock:
        if library := next(iter(_libraries), None):
            return library
        library = torch.library.Library("aten", "IMPL")
        for name, ours in (("convolution", _forward), ("convolution_backward", _backward)):
            stock = torch.library.get_kernel(f"aten::{name}", "CPU")
            either = torch.compiler.disable(partial(_either, ours, stock))
            try:
                library.impl(name, either, "CPU", with_keyset=True, allow_override=False)
            except RuntimeError:  # the program has registered a kernel of its own
                return None
        _libraries.add(library)
        return library


def _either(ours: Any, stock: Any, keys: Any, *arguments: Any) -> Any:
    result = None if torch.jit.is_tracing() else ours(*arguments)  # a trace records what torch's kernel calls
    return stock.call_boxed(keys, *arguments) if result is None else result


def _forward(images: torch.Tensor, weights: torch.Tensor, bias: torch.Tensor | None, *geometry: Any) -> Any:
    layout = _result_layout(images, weights, *geometry)
    if layout is None or not (bias is None or (_is_plain(bias) and bias.shape == weights.shape[:1])):
        return None
    return tensors.convolve(images, tensors.as_array(weights), bias, geometry[1][0], layout)


def _backward(gradients: torch.Tensor, images: torch.Tensor, weights: torch.Tensor, _: Any, *rest: Any) -> Any:
    *geometry, (for_images, for_weights, for_bias) = rest
    layout = _result_layout(images, weights, *geometry)
    if layout is None or not _is_plain(gradients):
        return None
    padding = geometry[1][0]
    if gradients.shape != (len(images), len(weights), *tensors.output_sides(images, padding)):
        return None
    gradients = gradients.contiguous(memory_format=torch.channels_last)
    turned = tensors.as_array(weights).transpose(1, 0, 2, 3)[:, :, ::-1, ::-1]
    return (
        tensors.convolve(gradients, turned, None, 2 - padding, layout) if for_images else None,
        tensors.weight_gradient(images, gradients, padding, layout) if for_weights else None,
        gradients.sum((0, 2, 3)) if for_bias else None,
    )


def _result_layout(
    images: torch.Tensor,
    weights: torch.Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    is_transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> torch.memory_format | None:
    """The one that torch would choose. None if the convolution is left to torch, which also reports any mistake."""
    if not (_are_suitable(weights) and _is_plain(images) and images.ndim == 4 and images.shape[1] == weights.shape[1]):
        return None
    is_usual = stride in ([1], [1, 1]) and dilation in ([1], [1, 1]) and padding in ([0], [0, 0], [1], [1, 1])
    if not is_usual or is_transposed or any(output_padding) or groups != 1:
        return None
    sides = tensors.output_sides(images, padding[0])
    tiles = kernels.tile_count(len(images), *sides)
    if min(sides) < _MIN_SIDE or tiles < _MIN_TILES or tiles * weights.shape[0] * weights.shape[1] < _MIN_PRODUCTS:
        return None
    mkldnn: Any = torch.backends.mkldnn
    if not mkldnn.enabled or mkldnn.conv.fp32_precision not in ("none", "ieee") or not torch_team():
        return None
    layouts = _layout(images), _layout(weights)
    if None in layouts or (layouts[0] != torch.channels_last and min(weights.shape[:2]) < _MIN_CHANNELS_TO_CONVERT):
        return None
    return torch.channels_last if torch.channels_last in layouts else torch.contiguous_format


def _are_suitable(weights: torch.Tensor) -> bool:
    shape = weights.shape
    return shape[2:] == (3, 3) and shape[0] % _CHANNEL_STEP == shape[1] % _CHANNEL_STEP == 0 and _is_plain(weights)


def _is_plain(tensor: torch.Tensor) -> bool:
    is_torchs = type(tensor) in (torch.Tensor, torch.nn.Parameter)
    return is_torchs and tensor.dtype == torch.float32 and tensor.is_cpu and tensor.layout == torch.strided


def _layout(tensor: torch.Tensor) -> torch.memory_format | None:
    _, channels, height, width = tensor.shape
    size = channels * height * width
    if tensor.stride() == (size, height * width, width, 1):
        return torch.contiguous_format
    return torch.channels_last if tensor.stride() == (size, 1, width * channels, channels) else None
