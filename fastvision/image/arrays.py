"""Between images and NumPy arrays."""

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from PIL import Image

from fastvision.image.deferred import DeferredImage, defer
from fastvision.image.kernels import blur, convert
from fastvision.image.kernels.common import Floats, Pixels
from fastvision.image.plan import Held, with_channels

Statistics = tuple[Floats, Floats]  # mean and standard deviation, one of each for every channel

UNCHANGED: Statistics = np.zeros(3, np.float32), np.ones(3, np.float32)


def is_pixels(array: np.ndarray) -> bool:
    """Whether the array is an 8-bit grey or RGB image."""
    return array.dtype == np.uint8 and array.size > 0 and array.ndim > 1 and array.shape[2:] in ((), (1,), (3,))


def rendered(image: object) -> Pixels | None:
    """The pixels of an 8-bit grey or RGB image or array; None for anything else."""
    if isinstance(image, Image.Image):
        plan = getattr(image, "plan", None) or getattr(defer(image), "plan", None)
        return plan and plan.render()
    return Held(with_channels(image)).render() if isinstance(image, np.ndarray) and is_pixels(image) else None


class _Destination(threading.local):
    """A loader sets `claim` to hand out, for a shape, the place in the batch where such a result will probably go."""

    claim: Callable[[tuple[int, ...]], Floats | None] | None = None


destination = _Destination()


@dataclass(slots=True)
class Unconverted:
    """Pixels, and how they become floats."""

    pixels: Pixels
    statistics: Statistics
    is_planar: bool

    @property
    def shape(self) -> tuple[int, ...]:
        height, width, channels = self.pixels.shape
        return (channels, height, width) if self.is_planar else (height, width, channels)

    def convert(self, place: Floats | None) -> Floats:
        """Into a place in a batch, which may have its channels last, or else into a new array."""
        out = np.empty(self.shape, np.float32) if place is None else place
        if self.is_planar and out.flags.c_contiguous:
            convert.to_float_planes(self.pixels, *self.statistics, out, place is not None, False)
        else:
            pixels = out.transpose(1, 2, 0) if self.is_planar else out
            convert.to_float_pixels(self.pixels, *self.statistics, pixels, place is not None, False)
        return out


def _floats(pixels: Pixels, statistics: Statistics | None, is_planar: bool) -> Floats:
    floats, claim = Unconverted(pixels, statistics or UNCHANGED, is_planar), destination.claim
    return floats.convert(claim(floats.shape) if claim else None)


def float_planes(pixels: Pixels, statistics: Statistics | None = None) -> Floats:
    return _floats(pixels, statistics, True)


def float_pixels(pixels: Pixels, statistics: Statistics | None = None) -> Floats:
    return _floats(pixels, statistics, False)


def normalized_planes(planes: Floats, statistics: Statistics) -> Floats:
    normalized = np.empty_like(planes)
    convert.normalize_planes(planes, *statistics, normalized)
    return normalized


def image_over(pixels: np.ndarray, kind: type[DeferredImage] = DeferredImage) -> DeferredImage:
    """It shares the array's memory, so the array must not change while the image is in use."""
    return kind(Held(with_channels(pixels)))


def through_image(array: np.ndarray, function: Callable[[Image.Image], Image.Image]) -> np.ndarray:
    """Applies a function on images to an 8-bit array of up to four channels. The result is a new array."""
    result = function(image_over(array) if is_pixels(array) else Image.fromarray(array))
    pixels = with_channels(np.array(result)) if (fast := rendered(result)) is None else fast
    if not (pixels.flags.c_contiguous and pixels.flags.writeable) or np.may_share_memory(pixels, array):
        pixels = pixels.copy()
    return pixels[:, :, 0] if array.ndim == 2 and pixels.shape[2] == 1 else pixels


def interleaved(planes: np.ndarray) -> Pixels:
    """8-bit channels x height x width as pixels: a view if they already lie together."""
    pixels = planes.transpose(1, 2, 0)
    return pixels if pixels.strides[1:] == (len(planes), 1) else with_channels(cv2.merge(list(planes)))


def copy_pixels(pixels: Pixels, planes: np.ndarray) -> np.ndarray:
    """Into a channels x height x width array. NumPy takes ten times as long to part the channels."""
    if planes.flags.c_contiguous:
        cv2.split(pixels, list(planes))
    else:
        planes.transpose(1, 2, 0)[...] = pixels
    return planes


def planar(pixels: Pixels) -> np.ndarray:
    return copy_pixels(pixels, np.empty((pixels.shape[2], *pixels.shape[:2]), np.uint8))


def blurred(array: np.ndarray, sizes: Sequence[int], sigmas: Sequence[float]) -> np.ndarray:
    """A Gaussian blur of an array of any type and number of channels. Sizes and sigmas are across, then down."""
    weights = map(blur.gaussian_weights, sizes, sigmas)
    result = blur.blur_floats(np.ascontiguousarray(with_channels(array), np.float32), *weights).reshape(array.shape)
    return (result if array.dtype.kind == "f" else result.round()).astype(array.dtype, copy=False)


def mixed(images: Iterable[Any], weights: Iterable[float]) -> Pixels:
    """The weighted sum of pixels of one shape, rounded down."""
    total = None
    for pixels, weight in zip(images, weights, strict=True):
        total = np.zeros(pixels.shape, np.float32) if total is None else total
        convert.add_weighted(pixels, weight, total)
    return total.astype(np.uint8)  # type: ignore[union-attr]


def through_channels(array: np.ndarray, function: Callable[[Image.Image, int], Image.Image]) -> np.ndarray:
    """Applies a function on an image and its channel number to each channel of any array, in 32 bits."""
    working = array.astype(np.float32 if array.dtype.kind == "f" else np.int32)
    if array.dtype.kind != "f" and not np.array_equal(working, array):
        raise ValueError(f"This {array.dtype} array has values beyond 32 bits. Convert it to floats first.")
    planes = np.moveaxis(with_channels(working), 2, 0)
    result = np.dstack([np.asarray(function(Image.fromarray(plane), number)) for number, plane in enumerate(planes)])
    if array.dtype.kind in "iu":
        result = result.clip(np.iinfo(array.dtype).min, np.iinfo(array.dtype).max)
    return result.astype(array.dtype).reshape(result.shape[: array.ndim])
