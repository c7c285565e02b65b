"""Resizing, cropping, padding and flipping."""

import operator
import warnings
from collections.abc import Sequence
from typing import Any

from fastvision import randomness
from fastvision.transforms import _arguments, _sampling
from fastvision.transforms import functional as F
from fastvision.transforms._arguments import Fill, Interpolation, InterpolationMode, Size
from fastvision.transforms._base import RandomlyApplied, Transform, transform_class
from fastvision.transforms.functional._geometry import check_resize


@transform_class
class Resize(Transform):
    """To (height, width), or to a shorter side of `size` with the longer one at most `max_size`."""

    size: Size
    interpolation: Interpolation = InterpolationMode.BILINEAR
    max_size: int | None = None
    antialias: bool | None = True

    def __post_init__(self) -> None:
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


class CenterCrop(_Sized):
    """The middle (height, width) of the image, which is padded with zeros if it is smaller."""

    def forward(self, img: Any) -> Any:
        return F.center_crop(img, self.size)


class FiveCrop(_Sized):
    """A tuple of the four corners and the centre, each (height, width)."""

    def forward(self, img: Any) -> tuple[Any, ...]:
        return F.five_crop(img, self.size)


@transform_class
class TenCrop(_Sized):
    """`FiveCrop` of the image and of its mirror image."""

    vertical_flip: bool = False

    def forward(self, img: Any) -> tuple[Any, ...]:
        return F.ten_crop(img, self.size, self.vertical_flip)


@transform_class
class Pad(Transform):
    """`padding` is one number, (left and right, top and bottom), or (left, top, right, bottom)."""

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
    """A (height, width) box at a random place, after optional padding."""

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
        """(top, left, height, width)"""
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
        if self.padding is not None:
            img = F.pad(img, self.padding, self.fill, self.padding_mode)
        if self.pad_if_needed:
            _, height, width = F.get_dimensions(img)
            lacking = [max(size[1] - width, 0), max(size[0] - height, 0)]
            if any(lacking):
                img = F.pad(img, lacking, self.fill, self.padding_mode)
        return F.crop(img, *self.get_params(img, size))

    def _shown(self) -> dict[str, Any]:
        return {"size": self.size, "padding": self.padding}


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
    """A box with a random share of the area (`scale`) and a random shape (`ratio`), resized to (height, width)."""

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
        """(top, left, height, width): the first of ten random boxes that fits, else the largest central one."""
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
    """Mirrors left to right with probability `p`."""

    p: float = 0.5

    _rounds_p = True
    _apply = staticmethod(F.hflip)


@transform_class
class RandomVerticalFlip(RandomlyApplied):
    """Turns upside down with probability `p`."""

    p: float = 0.5

    _rounds_p = True
    _apply = staticmethod(F.vflip)
