"""A plan says how to compute any box of an image.

Each step asks the one before it for just the pixels that it needs, so a crop at the end of a chain shrinks the work of
every step, decoding included. Steps round as Pillow does, so a chain gives what Pillow gives step by step.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from fastvision.image.kernels.common import Pixels

Box: TypeAlias = tuple[int, int, int, int]  # left, top, right, bottom

BAND_PIXELS = 1 << 19  # more would leave the cache, and come from fresh pages


class Plan(ABC):
    """Plans are shared between images, so neither a plan nor the pixels that it returns may be modified."""

    width: int
    height: int
    channels: int
    depth = 0  # steps since the source

    @abstractmethod
    def pixels(self, box: Box) -> Pixels:
        """The pixels of `box`, which is not empty, and lies inside the image."""

    def render(self) -> Pixels:
        """All the pixels."""
        return self.pixels((0, 0, self.width, self.height))

    def bands(self, box: Box) -> Iterator[Pixels]:
        """The box from the top down: in several parts, if that spares holding all of it."""
        yield self.pixels(box)


class Held(Plan):
    """`pixels` that are already in memory."""

    def __init__(self, pixels: Pixels) -> None:
        self.height, self.width, self.channels = pixels.shape
        self._pixels = pixels if pixels.strides[1:] == (self.channels, 1) else np.array(pixels, order="C")

    def pixels(self, box: Box) -> Pixels:
        return view(self._pixels, box)

    def render(self) -> Pixels:
        return self._pixels


class Step(Plan):
    """A plan that reads another. The GPU's renderer knows each kind of step by its exact type.

    Args:
        source: The image before.
        size: The width and height of the result, if they are not the source's.
    """

    is_computed = False  # whether it holds all its pixels

    def __init__(self, source: Plan, size: tuple[int, int] | None = None) -> None:
        self.source = source
        self.width, self.height = size or (source.width, source.height)
        self.channels = source.channels
        self.depth = source.depth + 1


class CostlyStep(Step):
    """A step that is computed whole, and kept, once a second view asks for it."""

    _asked = False
    _whole: Pixels | None = None

    @abstractmethod
    def compute(self, box: Box) -> Pixels:
        """The pixels of `box`, made anew."""

    def pixels(self, box: Box) -> Pixels:
        if self._asked or box == (0, 0, self.width, self.height):
            return view(self.render(), box)
        self._asked = True
        return self.compute(box)

    def render(self) -> Pixels:
        if self._whole is None:
            self._whole = self.compute((0, 0, self.width, self.height))
            self._asked = self.is_computed = True
        return self._whole


class Whole(CostlyStep):
    """A step that needs all of its source. The GPU's renderer knows it by its function.

    Args:
        source: The image before.
        function: Takes its pixels and `arguments`, and gives the result's.
        size: The width and height of the result, if they are not the source's.
    """

    _asked = True

    def __init__(
        self, source: Plan, function: Callable[..., Pixels], *arguments: Any, size: tuple[int, int] | None = None
    ) -> None:
        super().__init__(source, size)
        self.function, self.arguments = function, arguments

    def compute(self, box: Box) -> Pixels:
        return self.function(self.source.render(), *self.arguments)


def view(pixels: Pixels, box: Box) -> Pixels:
    """The `box` of `pixels`, without a copy."""
    return pixels[box[1] : box[3], box[0] : box[2]]


def band_boxes(box: Box) -> list[Box]:
    """`box` in bands. They meet at multiples of 64 rows, and so between a JPEG's rows of blocks."""
    left, top, right, bottom = box
    rows = (BAND_PIXELS // (right - left) // 64 + 1) * 64
    return [(left, max(y, top), right, min(y + rows, bottom)) for y in range(top - top % rows, bottom, rows)]


def shifted(box: Box, x: int, y: int) -> Box:
    """`box` moved right by `x` and down by `y`."""
    return box[0] + x, box[1] + y, box[2] + x, box[3] + y


def with_channels(pixels: np.ndarray) -> Pixels:
    """`pixels` with a channel axis, which OpenCV and Pillow drop for grey."""
    return pixels if pixels.ndim == 3 else pixels.reshape(*pixels.shape, 1)
