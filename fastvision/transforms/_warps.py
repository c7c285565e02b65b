"""Random rotations, and affine, perspective and elastic warps."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from fastvision import randomness
from fastvision.frameworks import loaded, require
from fastvision.transforms import _arguments
from fastvision.transforms import functional as F
from fastvision.transforms._arguments import Fill, Interpolation, InterpolationMode
from fastvision.transforms._base import RandomlyApplied, Transform, transform_class
from fastvision.transforms.functional._warps import warp_filter


def check_warp(warp: Any) -> None:
    """Checks the arguments that all warps take, and normalises the interpolation."""
    warp_filter(warp.interpolation)
    warp.interpolation = _arguments.interpolation_mode(warp.interpolation)
    _arguments.check_fill(warp.fill)
    if getattr(warp, "center", None) is not None:
        _arguments.numbers("center", warp.center, (2,))


def _angles(name: str, value: Any, lengths: tuple[int, ...] = (2,)) -> list[float]:
    if not isinstance(value, Real):
        return [float(angle) for angle in _arguments.numbers(name, value, lengths)]
    if float(value) < 0:
        raise ValueError(f"{name}={value!r}: a single number means (-{name}, {name}), so it must not be negative")
    return [float(-value), float(value)]


@transform_class
class RandomRotation(Transform):
    """Rotates anticlockwise by a random angle.

    Args:
        degrees: The range of angles as (min, max), or one number for (-degrees, degrees).
        interpolation: An `InterpolationMode`, or Pillow's code for one.
        expand: Whether the result grows to hold the whole rotated image.
        center: The (x, y) that stays in place. By default it is the middle.
        fill: The colour outside the image: a number, or one for each channel.
    """

    degrees: float | Sequence[float]
    interpolation: Interpolation = InterpolationMode.NEAREST
    expand: bool = False
    center: Sequence[float] | None = None
    fill: Fill = 0

    def __post_init__(self) -> None:
        self.degrees, self.fill = _angles("degrees", self.degrees), 0 if self.fill is None else self.fill
        check_warp(self)

    @staticmethod
    def get_params(degrees: Sequence[float]) -> float:
        """An angle from the (min, max) of `degrees`."""
        return randomness.generator().between(float(degrees[0]), float(degrees[1]))

    def forward(self, img: Any) -> Any:
        degrees: Any = self.degrees
        return F.rotate(img, self.get_params(degrees), self.interpolation, self.expand, self.center, self.fill)

    def _shown(self) -> dict[str, Any]:
        shown = super()._shown() | {"interpolation": _arguments.interpolation_mode(self.interpolation).value}
        return {name: value for name, value in shown.items() if value is not None}


def _random_shear(random: randomness.Generator, shears: Sequence[float] | None) -> tuple[float, float]:
    if shears is None:
        return 0.0, 0.0
    return random.between(shears[0], shears[1]), random.between(shears[2], shears[3]) if len(shears) == 4 else 0.0


@transform_class
class RandomAffine(Transform):
    """Applies a random rotation, shift, scale and shear.

    Args:
        degrees: The range of angles as (min, max), or one number for (-degrees, degrees).
        translate: The greatest shift across and down, as shares of the width and the height.
        scale: The least and the greatest factor.
        shear: Angles in degrees: one number for (-shear, shear) along x, (min, max) along x, or those and (min, max)
            along y.
        interpolation: An `InterpolationMode`, or Pillow's code for one.
        fill: The colour outside the image: a number, or one for each channel.
        center: The (x, y) that stays in place. By default it is the middle.
    """

    degrees: float | Sequence[float]
    translate: Sequence[float] | None = None
    scale: Sequence[float] | None = None
    shear: float | Sequence[float] | None = None
    interpolation: Interpolation = InterpolationMode.NEAREST
    fill: Fill = 0
    center: Sequence[float] | None = None

    def __post_init__(self) -> None:
        self.degrees, self.fill = _angles("degrees", self.degrees), 0 if self.fill is None else self.fill
        self.shear = None if self.shear is None else _angles("shear", self.shear, (2, 4))
        shares = (0,) if self.translate is None else _arguments.numbers("translate", self.translate, (2,))
        if not 0 <= min(shares) <= max(shares) <= 1:
            raise ValueError(f"translate={self.translate}: shares of the width and height must be between 0 and 1")
        if self.scale is not None and min(_arguments.numbers("scale", self.scale, (2,))) <= 0:
            raise ValueError(f"scale={self.scale}: it must be positive")
        check_warp(self)

    @staticmethod
    def get_params(
        degrees: Sequence[float],
        translate: Sequence[float] | None,
        scale_ranges: Sequence[float] | None,
        shears: Sequence[float] | None,
        img_size: Sequence[int],
    ) -> tuple[float, tuple[int, int], float, tuple[float, float]]:
        """Draws (angle, shift, scale, shear).

        Args:
            degrees: (min, max).
            translate: As for the class.
            scale_ranges: (min, max), or None.
            shears: (min, max) along x, then optionally along y; or None.
            img_size: (width, height).
        """
        random = randomness.generator()
        shift = 0, 0
        if random.follows_torchvision:
            angle = random.between(float(degrees[0]), float(degrees[1]))
            if translate is not None:
                across, down = float(translate[0] * img_size[0]), float(translate[1] * img_size[1])
                shift = round(random.between(-across, across)), round(random.between(-down, down))
            scale = 1.0 if scale_ranges is None else random.between(*scale_ranges)
            return angle, shift, scale, _random_shear(random, shears)
        if translate is not None:
            across, down = random.between(-1, 1) * translate[0], random.between(-1, 1) * translate[1]
            shift = round(across * img_size[0]), round(down * img_size[1])
        shear = _random_shear(random, shears)
        return random.between(*degrees), shift, 1.0 if scale_ranges is None else random.between(*scale_ranges), shear

    def forward(self, img: Any) -> Any:
        ranges: Any = self.degrees, self.translate, self.scale, self.shear, F.get_image_size(img)
        drawn = self.get_params(*ranges)
        return F.affine(img, *drawn, self.interpolation, self.fill, self.center)

    def _shown(self) -> dict[str, Any]:
        shown = super()._shown() | {"interpolation": _arguments.interpolation_mode(self.interpolation).value}
        return {name: value for name, value in shown.items() if value not in (None, 0, "nearest")}


@transform_class
class RandomPerspective(RandomlyApplied):
    """With probability `p`, moves each corner inwards at random.

    Args:
        distortion_scale: How far a corner may move, as a share of half the width and height.
        p: The probability that it is applied.
        interpolation: An `InterpolationMode`, or Pillow's code for one.
        fill: The colour outside the image: a number, or one for each channel.
    """

    distortion_scale: float = 0.5
    p: float = 0.5
    interpolation: Interpolation = InterpolationMode.BILINEAR
    fill: Fill = 0

    _rounds_p = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.distortion_scale >= 0:
            raise RuntimeError(f"distortion_scale={self.distortion_scale!r}: it must not be negative")
        self.fill = 0 if self.fill is None else self.fill
        check_warp(self)

    @staticmethod
    def get_params(width: int, height: int, distortion_scale: float) -> tuple[list[list[int]], list[list[int]]]:
        """Returns the corners, clockwise from the top left, and draws where they go.

        Args:
            width: Of the image.
            height: Of the image.
            distortion_scale: As for the class.
        """
        random = randomness.generator()
        across, down = int(distortion_scale * (width // 2)), int(distortion_scale * (height // 2))

        def inwards(edge: int, most: int, is_far: bool) -> int:
            drawn = random.up_to(most)
            if not is_far:
                return edge + drawn
            return edge - most + drawn if random.follows_torchvision else edge - drawn

        corners = [[0, 0], [width - 1, 0], [width - 1, height - 1], [0, height - 1]]
        are_far = (False, False), (True, False), (True, True), (False, True)
        moved = [
            [inwards(x, across, is_right), inwards(y, down, is_bottom)]
            for (x, y), (is_right, is_bottom) in zip(corners, are_far, strict=True)
        ]
        return corners, moved

    def _apply(self, img: Any) -> Any:
        _, height, width = F.get_dimensions(img)
        return F.perspective(img, *self.get_params(width, height, self.distortion_scale), self.interpolation, self.fill)

    def _shown(self) -> dict[str, Any]:
        return {"p": self.p}


@transform_class
class ElasticTransform(Transform):
    """Displaces pixels by smoothed noise.

    Args:
        alpha: The strength of the displacement: a float, or (across, down).
        sigma: The standard deviation of the blur that smooths the noise: a float, or (across, down).
        interpolation: An `InterpolationMode`, or Pillow's code for one.
        fill: The colour outside the image: a number, or one for each channel.
    """

    alpha: float | Sequence[float] = 50.0
    sigma: float | Sequence[float] = 5.0
    interpolation: Interpolation = InterpolationMode.BILINEAR
    fill: float | Sequence[float] = 0

    def __post_init__(self) -> None:
        for name in ("alpha", "sigma"):
            value = getattr(self, name)
            values = [value] * 2 if isinstance(value, Real) else _arguments.numbers(name, value, (2,))
            if not all(isinstance(part, float) for part in values):
                raise TypeError(f"{name}={value!r}: it must be a float, such as 5.0, or two")
            setattr(self, name, values)
        if not isinstance(self.fill, int | float | tuple | list):
            raise TypeError(f"fill={self.fill!r}: it must be a number, or a tuple or list with one for each channel")
        check_warp(self)
        self.fill = [float(level) for level in (self.fill if isinstance(self.fill, tuple | list) else [self.fill])]

    @staticmethod
    def get_params(alpha: Sequence[float], sigma: Sequence[float], size: Sequence[int]) -> Any:
        """Draws a displacement: a tensor if torch is loaded, and an array if not.

        Args:
            alpha: The strength, (across, down).
            sigma: The smoothing, (across, down).
            size: The image's (height, width).
        """
        random = randomness.generator()
        if isinstance(random, randomness.TorchGenerator):
            planes = require("torch").rand((2, *size), generator=random.source, device="cpu").float().numpy()
        else:
            planes = random.for_arrays().random((2, *size), np.float32)
        for axis, plane in enumerate(planes):
            if sigma[axis] > 0:
                plane[...] = F.gaussian_blur(plane, math.floor(8 * sigma[axis] + 1) | 1, list(sigma))
            plane -= 0.5
            plane *= 2 * alpha[axis] / size[1 - axis]
        field = planes.transpose(1, 2, 0)[None]
        return torch.from_numpy(field) if (torch := loaded("torch")) else field

    def forward(self, tensor: Any) -> Any:
        strengths: Any = self.alpha, self.sigma
        displacement = self.get_params(strengths[0], strengths[1], F.get_dimensions(tensor)[1:])
        return F.elastic_transform(tensor, displacement, self.interpolation, self.fill)
