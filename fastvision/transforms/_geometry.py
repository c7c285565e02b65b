"""Resizing, cropping, padding and flipping."""

import operator
import warnings
from collections.abc import Sequence
from typing import Any

from fastvision import randomness
from fastvision.image import DeferredImage
from fastvision.transforms import _arguments, _sampling
from fastvision.transforms import functional as F
from fastvision.transforms._arguments import Fill, Interpolation, InterpolationMode, Size
from fastvision.transforms._base import RandomlyApplied, Transform, transform_class
from fastvision.transforms.functional._geometry import check_resize, padded_crop


@transform_class
class Resize(Transform):
    """Resizes to (height, width), or to a given shorter side.

    Args:
        size: The shorter side, or (height, width).
        interpolation: An `InterpolationMode`, or Pillow's code for one.
        max_size: A limit on the longer side, if `size` is the shorter one.
        antialias: Whether a tensor is smoothed as it shrinks. Images and arrays always are.
    """

    size: Size
    interpolation: Interpolation = InterpolationMode.BILINEAR
    max_size: int | None = None
    antialias: bool | None = True

    def __post_init__(self) -> None:
        if not isinstance(self.size, int | Sequence):
            raise TypeError(f"size={self.size!r}: it must be an int, or a sequence of one or two")
        check_resize(self.size, self.max_size)
        self.interpolation = _arguments.interpolation_mode(self.interpolation)

    def forward(self, img: Any) -> Any:
        return F.resize(img, self.size, self.interpolation, self.max_size, self.antialias)

    def _shown(self) -> dict[str, Any]:
        return super()._shown() | {"interpolation": _arguments.interpolation_mode(self.interpolation).value}


@transform_class
class _Sized(Transform):
    size: Size

    def __post_init__(self) -> None:
        self.size = _arguments.positive_pair("size", self.size)


@transform_class
class CenterCrop(_Sized):
    """Crops the middle of the image, which is padded with zeros if it is smaller.

    Args:
        size: (height, width), or one number for a square.
    """

    def forward(self, img: Any) -> Any:
        return F.center_crop(img, self.size)


@transform_class
class FiveCrop(_Sized):
    """Returns a tuple of the four corners and the centre.

    Args:
        size: (height, width), or one number for a square.
    """

    def forward(self, img: Any) -> tuple[Any, ...]:
        return F.five_crop(img, self.size)


@transform_class
class TenCrop(_Sized):
    """Returns `FiveCrop` of the image and of its mirror image, as one tuple.

    Args:
        size: (height, width), or one number for a square.
        vertical_flip: Whether the second five come from the image turned upside down, instead of mirrored.
    """

    vertical_flip: bool = False

    def forward(self, img: Any) -> tuple[Any, ...]:
        return F.ten_crop(img, self.size, self.vertical_flip)


@transform_class
class Pad(Transform):
    """Adds a border.

    Args:
        padding: One number, (left and right, top and bottom), or (left, top, right, bottom).
        fill: The colour of the border: a number, or one for each channel.
        padding_mode: "constant" for `fill`, "edge" to repeat the last pixel, or "reflect" or "symmetric" to mirror the
            image without or with that pixel.
    """

    padding: Size
    fill: Fill = 0
    padding_mode: str = "constant"

    def __post_init__(self) -> None:
        _arguments.borders(self.padding, self.padding_mode, ValueError)
        if self.fill is None:
            raise TypeError("fill=None: it must be a number, or a tuple or list with one for each channel")
        _arguments.check_fill(self.fill, TypeError)

    def forward(self, img: Any) -> Any:
        return F.pad(img, self.padding, self.fill, self.padding_mode)


@transform_class
class RandomCrop(_Sized):
    """Crops a box of a fixed size at a random place, after optional padding.

    Args:
        size: (height, width), or one number for a square.
        padding: A border to add first, as for `Pad`.
        pad_if_needed: Whether to pad an image that is smaller than `size`, instead of raising.
        fill: The colour of the border: a number, or one for each channel.
        padding_mode: "constant" for `fill`, "edge" to repeat the last pixel, or "reflect" or "symmetric" to mirror the
            image without or with that pixel.
    """

    padding: Size | None = None
    pad_if_needed: bool = False
    fill: Fill = 0
    padding_mode: str = "constant"

    def __post_init__(self) -> None:
        self.size = tuple(_arguments.positive_pair("size", self.size))
        _arguments.borders(0 if self.padding is None else self.padding, self.padding_mode)
        _arguments.check_fill(self.fill, TypeError)

    @staticmethod
    def get_params(img: Any, output_size: Sequence[int]) -> tuple[int, int, int, int]:
        """Draws (top, left, height, width) for a box of `output_size` in `img`."""
        _, height, width = F.get_dimensions(img)
        crop_height, crop_width = output_size
        if crop_height > height or crop_width > width:
            raise ValueError(
                f"Required crop size {(crop_height, crop_width)} is larger than the image, {(height, width)}. "
                "Resize it first, or pass pad_if_needed=True."
            )
        random = randomness.generator()
        if random.follows_torchvision and (crop_height, crop_width) == (height, width):
            return 0, 0, height, width
        top = random.up_to(height - operator.index(crop_height))
        return top, random.up_to(width - operator.index(crop_width)), crop_height, crop_width

    def forward(self, img: Any) -> Any:
        size = _arguments.pair("size", self.size)
        if type(img) is DeferredImage and (cropped := self._in_one_step(img, size)):
            return cropped
        if self.padding is not None:
            img = F.pad(img, self.padding, self.fill, self.padding_mode)
        if self.pad_if_needed:
            _, height, width = F.get_dimensions(img)
            lacking = [max(size[1] - width, 0), max(size[0] - height, 0)]
            if any(lacking):
                img = F.pad(img, lacking, self.fill, self.padding_mode)
        return F.crop(img, *self.get_params(img, size))

    def _in_one_step(self, img: DeferredImage, size: Sequence[int]) -> DeferredImage | None:
        """The usual padding and crop of small images, where Python is most of the time."""
        padding: Any = self.padding
        height, width = size
        is_usual = type(padding) is type(height) is type(width) is int and self.padding_mode == "constant"
        if not (is_usual and img.plan and self.get_params is _USUAL_GET_PARAMS):
            return None
        spare_rows, spare_columns = img.plan.height + 2 * padding - height, img.plan.width + 2 * padding - width
        if padding < 0 or spare_rows <= 0 or spare_columns <= 0:
            return None
        random = randomness.generator()
        top, left = random.up_to(spare_rows), random.up_to(spare_columns)
        return padded_crop(img, left - padding, top - padding, size, self.fill)

    def _shown(self) -> dict[str, Any]:
        return {"size": self.size, "padding": self.padding}


_USUAL_GET_PARAMS = RandomCrop.get_params  # users may replace it


def check_area_and_shape(scale: Sequence[float], ratio: Sequence[float]) -> None:
    """Raises unless `scale` and `ratio` are pairs that describe a box."""
    for name, value in ("scale", scale), ("ratio", ratio):
        if isinstance(value, Sequence) and len(value) < 2:
            raise IndexError(f"{name}={value!r}: it must be (min, max)")
        _arguments.numbers(name, value, (2,))
    if min(scale) < 0 or min(ratio) <= 0:
        raise ValueError(f"scale={scale}, ratio={ratio}: scale must not be negative, and ratio must be positive")
    if scale[0] > scale[1] or ratio[0] > ratio[1]:
        warnings.warn(f"scale={scale}, ratio={ratio}: each should be (min, max)", stacklevel=4)


@transform_class
class RandomResizedCrop(_Sized):
    """Crops a box of random area and shape, and resizes it.

    Args:
        size: (height, width), or one number for a square.
        scale: The least and the greatest share of the image's area.
        ratio: The least and the greatest ratio of the box's width to its height.
        interpolation: An `InterpolationMode`, or Pillow's code for one.
        antialias: Whether a tensor is smoothed as it shrinks. Images and arrays always are.
    """

    scale: Sequence[float] = (0.08, 1.0)
    ratio: Sequence[float] = (3 / 4, 4 / 3)
    interpolation: Interpolation = InterpolationMode.BILINEAR
    antialias: bool | None = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_area_and_shape(self.scale, self.ratio)
        self.interpolation = _arguments.interpolation_mode(self.interpolation)

    @staticmethod
    def get_params(img: Any, scale: Sequence[float], ratio: Sequence[float]) -> tuple[int, int, int, int]:
        """Draws (top, left, height, width): the first of ten boxes that fits, else the largest central one.

        Args:
            img: The image to crop.
            scale: As for the class.
            ratio: As for the class.
        """
        _, height, width = F.get_dimensions(img)
        return _sampling.crop_box(randomness.generator(), height, width, scale, ratio)

    def forward(self, img: Any) -> Any:
        top, left, height, width = self.get_params(img, self.scale, self.ratio)
        return F.resized_crop(img, top, left, height, width, self.size, self.interpolation, self.antialias)

    def _shown(self) -> dict[str, Any]:
        ranges = {name: tuple(round(end, 4) for end in getattr(self, name)) for name in ("scale", "ratio")}
        return super()._shown() | ranges | {"interpolation": _arguments.interpolation_mode(self.interpolation).value}


@transform_class
class RandomHorizontalFlip(RandomlyApplied):
    """Mirrors left to right with probability `p`.

    Args:
        p: The probability that it is applied.
    """

    p: float = 0.5

    _rounds_p = True
    _apply = staticmethod(F.hflip)


@transform_class
class RandomVerticalFlip(RandomlyApplied):
    """Turns upside down with probability `p`.

    Args:
        p: The probability that it is applied.
    """

    p: float = 0.5

    _rounds_p = True
    _apply = staticmethod(F.vflip)
