"""Resizing, cropping, padding and flipping."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

from fastvision import randomness
from fastvision.transforms import _arguments
from fastvision.transforms import functional as F
from fastvision.transforms._arguments import Fill, InterpolationMode, Size
from fastvision.transforms._base import EvenOdds, Transform, transform
from fastvision.transforms.functional._geometry import check_resize


@transform
class Resize(Transform):
    """To (height, width), or to a shorter side of `size` with the longer one at most `max_size`."""

    size: Size
    interpolation: InterpolationMode = InterpolationMode.BILINEAR
    max_size: int | None = None
    antialias: bool | None = True

    def __post_init__(self) -> None:
        check_resize(self.size, self.max_size)
        self.interpolation = _arguments.interpolation_mode(self.interpolation)

    def forward(self, img: Any) -> Any:
        return F.resize(img, self.size, self.interpolation, self.max_size, self.antialias)

    def _shown(self) -> dict[str, Any]:
        return super()._shown() | {"interpolation": self.interpolation.value}


@transform
class _Sized(Transform):
    size: Any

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


@transform
class TenCrop(_Sized):
    """`FiveCrop` of the image and of its mirror image."""

    vertical_flip: bool = False

    def forward(self, img: Any) -> tuple[Any, ...]:
        return F.ten_crop(img, self.size, self.vertical_flip)


@transform
class Pad(Transform):
    """`padding` is one number, (left and right, top and bottom), or (left, top, right, bottom)."""

    padding: Size
    fill: Fill = 0
    padding_mode: str = "constant"

    def __post_init__(self) -> None:
        _arguments.borders(self.padding, self.padding_mode)
        _arguments.check_fill(self.fill)

    def forward(self, img: Any) -> Any:
        return F.pad(img, self.padding, self.fill, self.padding_mode)


@transform
class RandomCrop(_Sized):
    """A (height, width) box at a random place, after optional padding."""

    padding: Size | None = None
    pad_if_needed: bool = False
    fill: Fill = 0
    padding_mode: str = "constant"

    def __post_init__(self) -> None:
        self.size = tuple(_arguments.positive_pair("size", self.size))
        _arguments.borders(0 if self.padding is None else self.padding, self.padding_mode)
        _arguments.check_fill(self.fill)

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
        return random.up_to(int(height - crop_height)), random.up_to(int(width - crop_width)), crop_height, crop_width

    def forward(self, img: Any) -> Any:
        if self.padding is not None:
            img = F.pad(img, self.padding, self.fill, self.padding_mode)
        if self.pad_if_needed:
            _, height, width = F.get_dimensions(img)
            lacking = [max(self.size[1] - width, 0), max(self.size[0] - height, 0)]
            if any(lacking):
                img = F.pad(img, lacking, self.fill, self.padding_mode)
        return F.crop(img, *self.get_params(img, self.size))

    def _shown(self) -> dict[str, Any]:
        return {"size": self.size, "padding": self.padding}


def check_area_and_shape(scale: Sequence[float], ratio: Sequence[float]) -> None:
    if min(_arguments.numbers("scale", scale, (2,))) < 0 or min(_arguments.numbers("ratio", ratio, (2,))) <= 0:
        raise ValueError(f"scale={scale}, ratio={ratio}: scale must not be negative, and ratio must be positive")
    if scale[0] > scale[1] or ratio[0] > ratio[1]:
        warnings.warn(f"scale={scale}, ratio={ratio}: each should be (min, max)", stacklevel=4)


def random_sides(
    random: randomness.Generator, area: int, scale: Sequence[float], ratio: Sequence[float]
) -> tuple[int, int]:
    """A rectangle with a uniform share of the area, and a log-uniform ratio of its first side to its second."""
    target = area * random.uniform(scale[0], scale[1])
    aspect = ratio[0] * (ratio[1] / ratio[0]) ** random.random()
    return round(math.sqrt(target * aspect)), round(math.sqrt(target / aspect))


@transform
class RandomResizedCrop(_Sized):
    """A box with a random share of the area (`scale`) and a random shape (`ratio`), resized to (height, width)."""

    scale: Sequence[float] = (0.08, 1.0)
    ratio: Sequence[float] = (3 / 4, 4 / 3)
    interpolation: InterpolationMode = InterpolationMode.BILINEAR
    antialias: bool | None = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_area_and_shape(self.scale, self.ratio)
        self.interpolation = _arguments.interpolation_mode(self.interpolation)

    @staticmethod
    def get_params(img: Any, scale: Sequence[float], ratio: Sequence[float]) -> tuple[int, int, int, int]:
        """(top, left, height, width): the first of ten random boxes that fits, else the largest central one."""
        _, height, width = F.get_dimensions(img)
        random = randomness.generator()
        for _ in range(10):
            crop_width, crop_height = random_sides(random, width * height, scale, ratio)
            if 0 < crop_width <= width and 0 < crop_height <= height:
                return random.up_to(height - crop_height), random.up_to(width - crop_width), crop_height, crop_width
        crop_height = round(width / min(ratio)) if width / height < min(ratio) else height
        crop_width = round(height * max(ratio)) if width / height > max(ratio) else width
        return (height - crop_height) // 2, (width - crop_width) // 2, crop_height, crop_width

    def forward(self, img: Any) -> Any:
        top, left, height, width = self.get_params(img, self.scale, self.ratio)
        return F.resized_crop(img, top, left, height, width, self.size, self.interpolation, self.antialias)

    def _shown(self) -> dict[str, Any]:
        ranges = {name: tuple(round(end, 4) for end in getattr(self, name)) for name in ("scale", "ratio")}
        return super()._shown() | ranges | {"interpolation": self.interpolation.value}


class RandomHorizontalFlip(EvenOdds):
    """Mirrors left to right with probability `p`."""

    _apply = staticmethod(F.hflip)


class RandomVerticalFlip(EvenOdds):
    """Turns upside down with probability `p`."""

    _apply = staticmethod(F.vflip)
