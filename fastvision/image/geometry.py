"""Steps that move or resample pixels along the axes."""

import functools
from collections.abc import Callable, Iterator

import cv2
import numpy as np
import PIL

from fastvision.image.kernels.common import Pixels
from fastvision.image.kernels.mirror import mirror
from fastvision.image.kernels.resample import PRECISION, resample, source_span, torch_weight_bits
from fastvision.image.plan import BAND_PIXELS, Box, CostlyStep, Plan, Step, shifted, view, with_channels

_SMALL_BYTES = 1 << 15  # up to here, calling OpenCV takes longer than copying
_PADDING_MODES = {"edge": cv2.BORDER_REPLICATE, "reflect": cv2.BORDER_REFLECT_101, "symmetric": cv2.BORDER_REFLECT}

_PILLOW = tuple(map(int, PIL.__version__.split(".")[:2]))
_torch_weight_bits = functools.lru_cache(maxsize=4096)(torch_weight_bits)

# Only OpenCV functions that run on the calling thread are used: its pool deadlocks after a fork.


class Crop(Step):
    """The `box` of `source`, which lies inside it."""

    def __init__(self, source: Plan, box: Box) -> None:
        super().__init__(source, (box[2] - box[0], box[3] - box[1]))
        self.left, self.top, _, _ = box

    def pixels(self, box: Box) -> Pixels:
        return self.source.pixels(shifted(box, self.left, self.top))

    def bands(self, box: Box) -> Iterator[Pixels]:
        return self.source.bands(shifted(box, self.left, self.top))


class Mirror(CostlyStep):
    """`source` with left and right exchanged."""

    def compute(self, box: Box) -> Pixels:
        left, top, right, bottom = box
        return mirror(self.source.pixels((self.width - right, top, self.width - left, bottom)))


class UpsideDown(Step):
    """`source` with top and bottom exchanged."""

    def pixels(self, box: Box) -> Pixels:
        left, top, right, bottom = box
        return self.source.pixels((left, self.height - bottom, right, self.height - top))[::-1]


class SwapAxes(Step):
    """`source` with rows and columns exchanged."""

    def __init__(self, source: Plan) -> None:
        super().__init__(source, (source.height, source.width))

    def pixels(self, box: Box) -> Pixels:
        left, top, right, bottom = box
        return with_channels(cv2.transpose(self.source.pixels((top, left, bottom, right))))


class Resize(CostlyStep):
    """An antialiased resize.

    Args:
        source: The image before.
        size: The new width and height.
        filter_code: Pillow's number of any filter but the nearest.
        is_mirrored: Whether left and right are exchanged afterwards. The width must then change.
        like_torch: Whether it rounds as torch does on uint8, instead of as the installed Pillow does.
    """

    def __init__(
        self, source: Plan, size: tuple[int, int], filter_code: int, is_mirrored: bool = False, like_torch: bool = False
    ) -> None:
        super().__init__(source, size)
        self.filter_code, self.is_mirrored, self.like_torch = filter_code, is_mirrored, like_torch

    @property
    def down_first(self) -> bool:
        """Whether the pass down comes before the pass across. The order changes the rounding."""
        source = self.source
        if self.like_torch or _PILLOW < (12, 2):
            return False
        if _PILLOW < (13, 0):
            return source.height > 100 * source.width and self.height < source.height
        return source.height - self.height > max(2 * (source.width - self.width), 0)

    @property
    def weight_bits(self) -> tuple[int, int]:
        """How many bits the weights have after the point, across and down."""
        if not self.like_torch:
            return PRECISION, PRECISION
        across = _torch_weight_bits(self.source.width, self.width, self.filter_code)
        return across, _torch_weight_bits(self.source.height, self.height, self.filter_code)

    def compute(self, box: Box) -> Pixels:
        resample.head_start()  # so that workers compile it and the decoder side by side
        source = self.source
        if self.is_mirrored:
            box = self.width - box[2], box[1], self.width - box[0], box[3]
        left, right = source_span(source.width, self.width, self.filter_code, box[0], box[2])
        top, bottom = source_span(source.height, self.height, self.filter_code, box[1], box[3])
        span, sizes = (left, top, right, bottom), (source.width, source.height, self.width, self.height)
        rounding = self.down_first, *self.weight_bits
        if (right - left) * (bottom - top) < 2 * BAND_PIXELS or self.down_first:
            return resample(source.pixels(span), *sizes, self.filter_code, *box, self.is_mirrored, *rounding)
        # A height that stays the same leaves the pass across, for any rows; a width, the pass down.
        across = source.width, 1, self.width, 1, self.filter_code, *box, self.is_mirrored, *rounding
        narrow = np.concatenate([resample(band, *across) for band in source.bands(span)])
        return resample(narrow, self.width, *sizes[1:], self.filter_code, *box, False, *rounding)


def mirrored(source: Plan) -> Plan:
    """`source` with left and right exchanged, which a resize does for free."""
    if type(source) is Resize and source.source.width != source.width and not source.is_computed:
        size = source.width, source.height
        return Resize(source.source, size, source.filter_code, not source.is_mirrored, source.like_torch)
    return Mirror(source)


# By the value of `PIL.Image.Transpose`.
TRANSPOSES: dict[int, tuple[Callable[[Plan], Plan], ...]] = {
    0: (mirrored,),
    1: (UpsideDown,),
    2: (SwapAxes, UpsideDown),
    3: (mirrored, UpsideDown),
    4: (SwapAxes, mirrored),
    5: (SwapAxes,),
    6: (SwapAxes, mirrored, UpsideDown),
}


class Border(Step):
    """An image on a canvas of one colour.

    Args:
        source: The image, of which any part may miss the canvas.
        corner: Where on the canvas its top left corner goes.
        size: The canvas's width and height.
        colour: A level for each channel.
    """

    def __init__(self, source: Plan, corner: tuple[int, int], size: tuple[int, int], colour: tuple[int, ...]) -> None:
        super().__init__(source, size)
        self.left, self.top, self.colour = *corner, colour

    def pixels(self, box: Box) -> Pixels:
        left, top, right, bottom = shifted(box, -self.left, -self.top)
        inside = max(left, 0), max(top, 0), min(right, self.source.width), min(bottom, self.source.height)
        if inside[0] >= inside[2] or inside[1] >= inside[3]:
            return np.full((bottom - top, right - left, self.channels), self.colour, np.uint8)
        pixels = self.source.pixels(inside)
        if pixels.size < _SMALL_BYTES and not any(self.colour):
            canvas = np.zeros((bottom - top, right - left, self.channels), np.uint8)
            view(canvas, shifted(inside, -left, -top))[...] = pixels
            return canvas
        added = inside[1] - top, bottom - inside[3], inside[0] - left, right - inside[2]
        return with_channels(cv2.copyMakeBorder(pixels, *added, cv2.BORDER_CONSTANT, value=self.colour))


class Extend(CostlyStep):
    """Continues an image past its edges.

    Args:
        source: The image before.
        borders: What to add at the left, top, right and bottom.
        mode: "edge", "reflect" or "symmetric", as for `np.pad`.
    """

    def __init__(self, source: Plan, borders: Box, mode: str) -> None:
        super().__init__(source, bordered_size(source, borders))
        self.borders, self.mode = borders, mode

    def compute(self, box: Box) -> Pixels:
        left, top, right, bottom = self.borders
        extended = cv2.copyMakeBorder(self.source.render(), top, bottom, left, right, _PADDING_MODES[self.mode])
        return view(with_channels(extended), box)


@functools.lru_cache(maxsize=64)
def clipped_colour(fill: float | tuple[float, ...]) -> tuple[int, ...]:
    """`fill`, a number or one for each channel, as whole levels from 0 to 255."""
    return tuple(min(max(int(level), 0), 255) for level in (fill if isinstance(fill, tuple) else (fill,)))


def bordered_size(source: Plan, borders: Box) -> tuple[int, int]:
    """The width and height of `source` with `borders` added at its left, top, right and bottom."""
    return source.width + borders[0] + borders[2], source.height + borders[1] + borders[3]
