"""Between images and NumPy arrays."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image

from fastvision.frameworks import require
from fastvision.image.deferred import DeferredImage, defer, deferral
from fastvision.image.kernels import blur, convert
from fastvision.image.kernels.common import Floats, Pixels
from fastvision.image.plan import Box, Held, Plan, with_channels

Statistics = tuple[Floats, Floats]  # mean and standard deviation, one of each for every channel

UNCHANGED: Statistics = np.zeros(3, np.float32), np.ones(3, np.float32)
FLOAT32, UINT8 = np.dtype(np.float32), np.dtype(np.uint8)


def is_pixels(array: np.ndarray) -> bool:
    """Whether the `array` is an 8-bit grey or RGB image."""
    return array.dtype == np.uint8 and array.size > 0 and array.ndim > 1 and array.shape[2:] in ((), (1,), (3,))


def plan_of(image: object) -> Plan | None:
    """The plan of an 8-bit grey or RGB `image` or array, whose memory it shares; None for anything else."""
    if isinstance(image, Image.Image):
        return getattr(image, "plan", None) or getattr(defer(image), "plan", None)
    return Held(with_channels(image)) if isinstance(image, np.ndarray) and is_pixels(image) else None


def rendered(image: object) -> Pixels | None:
    """The pixels of an 8-bit grey or RGB `image` or array; None for anything else."""
    plan = plan_of(image)
    return None if plan is None else plan.render()


class ErasedBox(NamedTuple):
    """A box of an image, and the float32 values, channels first, that are broadcast into it."""

    top: int
    left: int
    height: int
    width: int
    values: Floats


@dataclass(slots=True, eq=False)
class DeferredTensor:
    """A plan that is not rendered yet, and how its pixels become a tensor or an array. It is never modified.

    This is the one place that fuses the conversion, Normalize and RandomErasing, for the CPU and for the GPU.

    Args:
        plan: The pixels.
        is_tensor: True for a torch tensor, channels first. False for a NumPy array, channels last.
        dtype: float32 for levels scaled to 0 to 1, or uint8 for the levels themselves.
        statistics: The mean to subtract from the floats and the deviation to divide them by, if any.
        multiplies: Whether levels are multiplied by 1/255, as in torchvision's v2, or divided by 255, as in v1.
        erased: The boxes to overwrite last, in order.
        tensor_type: The subclass of `torch.Tensor` that the result has, if any.
    """

    plan: Plan
    is_tensor: bool = True
    dtype: np.dtype = FLOAT32
    statistics: Statistics | None = None
    multiplies: bool = False
    erased: tuple[ErasedBox, ...] = ()
    tensor_type: type | None = None

    @property
    def shape(self) -> tuple[int, int, int]:
        """The result's."""
        plan = self.plan
        return (plan.channels, plan.height, plan.width) if self.is_tensor else (plan.height, plan.width, plan.channels)

    @property
    def is_levels(self) -> bool:
        """Whether the result is 8-bit pixels."""
        return self.dtype == UINT8

    def scaled(self, multiplies: bool) -> "DeferredTensor":
        """These 8-bit levels as floats in 0 to 1, by the arithmetic that `multiplies` chooses."""
        return DeferredTensor(self.plan, self.is_tensor, FLOAT32, None, multiplies, (), self.tensor_type)

    def normalized(self, mean: Any, std: Any) -> "DeferredTensor | None":
        """With `mean` subtracted, and divided by `std`; None if that cannot be done in the same pass."""
        if self.statistics or self.erased or self.dtype == UINT8:
            return None
        statistics = channel_statistics(mean, std, self.plan.channels)
        if statistics is None:
            return None
        return DeferredTensor(self.plan, self.is_tensor, FLOAT32, statistics, self.multiplies, (), self.tensor_type)

    def with_erased(self, box: ErasedBox) -> "DeferredTensor":
        """These floats with one more `box` erased."""
        boxes = *self.erased, box
        return DeferredTensor(
            self.plan, self.is_tensor, FLOAT32, self.statistics, self.multiplies, boxes, self.tensor_type
        )

    def held(self) -> "DeferredTensor":
        """The same with its pixels rendered. It pickles, at 8 bits a value."""
        return replace(self, plan=Held(self.plan.render()))

    def write(self, row: np.ndarray, is_read_later: bool = True) -> None:
        """Renders and converts into given memory.

        Args:
            row: An array of this shape and type. It is contiguous or, for a tensor, has its channels last in memory.
            is_read_later: Whether to write past the CPU's caches, which suits a row of a batch.
        """
        pixels = self.plan.render()
        if self.is_levels:
            copy_pixels(pixels, row if self.is_tensor else row.transpose(2, 0, 1))
            return
        arithmetic = self.statistics or UNCHANGED
        if self.is_tensor and row.flags.c_contiguous:
            convert.to_float_planes(pixels, *arithmetic, row, is_read_later, self.multiplies)
        else:
            interleaved_row = row.transpose(1, 2, 0) if self.is_tensor else row
            convert.to_float_pixels(pixels, *arithmetic, interleaved_row, is_read_later, self.multiplies)
        for top, left, height, width, values in self.erased:
            planes = row if self.is_tensor else row.transpose(2, 0, 1)
            planes[:, top : top + height, left : left + width] = values

    def array(self) -> np.ndarray:
        """The result's values in a new array."""
        if self.is_levels:  # channels last in memory, as in torchvision, whose uint8 resize is fastest on that
            pixels = self.plan.render().copy()
            return pixels.transpose(2, 0, 1) if self.is_tensor else pixels
        floats = np.empty(self.shape, FLOAT32)
        self.write(floats, is_read_later=False)
        return floats

    def result(self) -> Any:
        """What the transform would have returned."""
        if not self.is_tensor:
            return self.array()
        tensor = require("torch").from_numpy(self.array())
        return tensor if self.tensor_type is None else tensor.as_subclass(self.tensor_type)


def deferred_floats(
    image: object, mean: float | Sequence[float] = 0.0, std: float | Sequence[float] = 1.0, is_tensor: bool = True
) -> DeferredTensor | None:
    """What `ToTensor` or `ToArray` and then `Normalize` would make of an image, with nothing computed yet.

    Args:
        image: An L or RGB image, deferred or not, or such an 8-bit array. Anything else gives None.
        mean: One number, or one for each channel.
        std: Likewise.
        is_tensor: False for `ToArray`'s result.
    """
    plan = plan_of(image)
    if plan is None:
        return None
    floats = DeferredTensor(plan, is_tensor).normalized(mean, std)
    if floats is None:
        raise ValueError(
            f"mean={mean}, std={std}: give one number, or one for each of the image's {plan.channels} channels, "
            "and no std of zero"
        )
    return floats


class deferring:
    """A context in which this thread's transforms leave their conversion to the caller, and datasets render nothing.

    The outermost transform returns a `DeferredTensor` wherever its result would be a converted L or RGB image.

    Args:
        stand_ins: For pipelines with users' code. Every transform then returns real tensors, which compute their
            values when they are first used. `unrendered` recognises those that never were.
    """

    def __init__(self, stand_ins: bool = False) -> None:
        self._uses_stand_ins = stand_ins

    def __enter__(self) -> None:
        self._before = deferral.is_on, deferral.uses_stand_ins
        deferral.is_on, deferral.uses_stand_ins = True, self._uses_stand_ins

    def __exit__(self, *_: object) -> None:
        deferral.is_on, deferral.uses_stand_ins = self._before


class StandsIn:
    """Marks a tensor that `deferring(stand_ins=True)` returns. `deferred` is None once it has been used."""

    deferred: DeferredTensor | None


def unrendered(value: object) -> DeferredTensor | None:
    """The `DeferredTensor` that a `value` is, or stands in for and has not rendered; None for anything else."""
    if type(value) is DeferredTensor:
        return value
    return value.deferred if isinstance(value, StandsIn) else None


def channel_statistics(mean: Any, std: Any, channels: int) -> Statistics | None:
    """`mean` and `std` for this many `channels`; None for what is wrong, or more than a number for each channel."""
    return _as_arrays(_flat(mean), _flat(std), channels)


@functools.lru_cache(maxsize=64)
def _as_arrays(means: tuple[Any, ...], stds: tuple[Any, ...], channels: int) -> Statistics | None:
    are_numbers = all(isinstance(value, int | float | np.floating) for value in means + stds)
    if not are_numbers or not {len(means), len(stds)} <= {1, channels}:
        return None
    statistics = np.resize(np.array(means, np.float32), channels), np.resize(np.array(stds, np.float32), channels)
    return statistics if statistics[1].all() else None


def _flat(values: Any) -> tuple[Any, ...]:
    if type(values) in (tuple, list) and values and type(values[0]) is float:
        return tuple(values)
    if getattr(values, "ndim", 0) > 1 or getattr(values, "requires_grad", False):
        return ()
    values = values.tolist() if hasattr(values, "tolist") else values
    if not isinstance(values, list | tuple):
        return (values,) if isinstance(values, int | float) else ()
    return () if values and isinstance(values[0], list | tuple | np.ndarray) else tuple(values)


def normalized_planes(planes: Floats, statistics: Statistics) -> Floats:
    """Channels-first `planes`, normalised by these `statistics`."""
    normalized = np.empty_like(planes)
    convert.normalize_planes(planes, *statistics, normalized)
    return normalized


def image_over(pixels: np.ndarray, kind: type[DeferredImage] = DeferredImage) -> DeferredImage:
    """An image of this `kind` that shares the memory of `pixels`, which must not change while it is in use."""
    return kind(Held(with_channels(pixels)))


def through_image(array: np.ndarray, function: Callable[[Image.Image], Image.Image]) -> np.ndarray:
    """Applies a `function` on images to an 8-bit `array` of up to four channels. The result is a new array."""
    result = function(image_over(array) if is_pixels(array) else Image.fromarray(array))
    pixels = with_channels(np.array(result)) if (fast := rendered(result)) is None else fast
    if not (pixels.flags.c_contiguous and pixels.flags.writeable) or np.may_share_memory(pixels, array):
        pixels = pixels.copy()
    return pixels[:, :, 0] if array.ndim == 2 and pixels.shape[2] == 1 else pixels


def interleaved(planes: np.ndarray) -> Pixels:
    """8-bit `planes`, channels x height x width, as pixels: a view if they already lie together."""
    pixels = planes.transpose(1, 2, 0)
    return pixels if pixels.strides[1:] == (len(planes), 1) else with_channels(cv2.merge(list(planes)))


class Planes(Plan):
    """8-bit `planes` in memory, channels first. Only a box that is asked for is interleaved."""

    def __init__(self, planes: np.ndarray) -> None:
        self.channels, self.height, self.width = planes.shape
        self._planes = planes

    def pixels(self, box: Box) -> Pixels:
        return interleaved(self._planes[:, box[1] : box[3], box[0] : box[2]])


def copy_pixels(pixels: Pixels, planes: np.ndarray) -> np.ndarray:
    """Copies `pixels` into channels-first `planes`. NumPy takes ten times as long to part the channels."""
    if planes.flags.c_contiguous:
        cv2.split(pixels, list(planes))
    else:
        planes.transpose(1, 2, 0)[...] = pixels
    return planes


def planar(pixels: Pixels) -> np.ndarray:
    """The `pixels` as channels x height x width, with each channel's values together in memory."""
    return copy_pixels(pixels, np.empty((pixels.shape[2], *pixels.shape[:2]), np.uint8))


def blurred(array: np.ndarray, sizes: Sequence[int], sigmas: Sequence[float]) -> np.ndarray:
    """A Gaussian blur of an `array` of any type and number of channels. `sizes` and `sigmas` are across, then down."""
    weights = map(blur.gaussian_weights, sizes, sigmas)
    result = blur.blur_floats(np.ascontiguousarray(with_channels(array), np.float32), *weights).reshape(array.shape)
    return (result if array.dtype.kind == "f" else result.round()).astype(array.dtype, copy=False)


def mixed(images: Iterable[Any], weights: Iterable[float]) -> Pixels:
    """The sum of `images`, which are pixels of one shape, times their `weights`, rounded down."""
    total = None
    for pixels, weight in zip(images, weights, strict=True):
        total = np.zeros(pixels.shape, np.float32) if total is None else total
        convert.add_weighted(pixels, weight, total)
    return total.astype(np.uint8)  # type: ignore[union-attr]


def through_channels(array: np.ndarray, function: Callable[[Image.Image, int], Image.Image]) -> np.ndarray:
    """Applies a `function` of an image and its channel number to each channel of any `array`, in 32 bits."""
    working = array.astype(np.float32 if array.dtype.kind == "f" else np.int32)
    if array.dtype.kind != "f" and not np.array_equal(working, array):
        raise ValueError(f"This {array.dtype} array has values beyond 32 bits. Convert it to floats first.")
    planes = np.moveaxis(with_channels(working), 2, 0)
    result = np.dstack([np.asarray(function(Image.fromarray(plane), number)) for number, plane in enumerate(planes)])
    if array.dtype.kind in "iu":
        wanted, held = np.iinfo(array.dtype), np.iinfo(np.int32)  # NumPy 2.0 takes no bound that int32 lacks
        result = result.clip(max(wanted.min, held.min), min(wanted.max, held.max))
    return result.astype(array.dtype).reshape(result.shape[: array.ndim])
