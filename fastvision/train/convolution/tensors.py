"""The kernels on torch's tensors. Results have the layout that torch would give them."""

import math
from functools import reduce
from types import SimpleNamespace

import numpy as np
import torch

from fastvision.train.convolution import kernels
from fastvision.train.convolution.blocks import COLUMNS
from fastvision.train.convolution.team import torch_team


def output_sides(images: torch.Tensor, padding: int) -> tuple[int, int]:
    """The height and width of `images` after a convolution with this `padding`."""
    return images.shape[2] + 2 * padding - 2, images.shape[3] + 2 * padding - 2


def convolve(
    images: torch.Tensor, weights: np.ndarray, bias: torch.Tensor | None, padding: int, layout: torch.memory_format
) -> torch.Tensor:
    """`images` convolved with `weights`, with that `bias` and `padding`, in this `layout`."""
    outputs = _empty((len(images), len(weights), *output_sides(images, padding)), torch.channels_last)
    added = np.zeros(len(weights), np.float32) if bias is None else as_array(bias.contiguous())
    kernels.convolve(torch_team(), _division(outputs), _as_pixels(images), weights, added, padding, _as_pixels(outputs))
    return outputs.contiguous(memory_format=layout)


def weight_gradient(
    images: torch.Tensor, gradients: torch.Tensor, padding: int, layout: torch.memory_format
) -> torch.Tensor:
    """That of a convolution of `images` with this `padding`, from its output's `gradients`, in this `layout`."""
    division, channels = _division(gradients), gradients.shape[1]
    terms = _empty((division[0] * channels, images.shape[1], 3, 3), layout)
    kernels.weight_gradient(torch_team(), division, _as_pixels(images), _as_pixels(gradients), padding, as_array(terms))
    return terms if division[0] == 1 else reduce(torch.add, terms.split(channels))


def as_array(tensor: torch.Tensor) -> np.ndarray:
    """A view of a float32 `tensor`. After `Tensor.numpy`, its storage could never be resized again."""
    strides = tuple(4 * stride for stride in tensor.stride())
    interface = {"shape": tuple(tensor.shape), "strides": strides, "typestr": "<f4", "data": (tensor.data_ptr(), False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface | {"version": 3}, owner=tensor))


def _as_pixels(images: torch.Tensor) -> np.ndarray:
    return as_array(images.contiguous(memory_format=torch.channels_last)).transpose(0, 2, 3, 1)


def _empty(shape: tuple[int, ...], layout: torch.memory_format) -> torch.Tensor:
    return torch.empty(shape, dtype=torch.float32, device="cpu", memory_format=layout)


def _division(outputs: torch.Tensor) -> kernels.Division:
    """The one that leaves a thread the least to do.

    Each range of tiles transforms all its weights, which costs as much as 30 more tiles. Each range of panels
    transforms all its inputs, which costs as much as 12 more channels.
    """
    count, channels, height, width = outputs.shape
    tiles, panels, threads = kernels.tile_count(count, height, width), channels // COLUMNS, torch.get_num_threads()

    def cost(panel_parts: int) -> int:
        own_tiles, own_channels = math.ceil(tiles / (threads // panel_parts)), math.ceil(panels / panel_parts) * COLUMNS
        return (own_tiles + 30) * (own_channels + 12)

    panel_parts = min(range(1, min(panels, threads) + 1), key=cost)
    return min(threads // panel_parts, tiles), panel_parts
