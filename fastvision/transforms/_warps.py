"""Random rotations, and affine, perspective and elastic warps."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from fastvision import randomness
from fastvision.frameworks import loaded
from fastvision.image import arrays
from fastvision.transforms import _arguments
from fastvision.transforms import functional as F
from fastvision.transforms._arguments import Fill, InterpolationMode
from fastvision.transforms._base import Sometimes, Transform, transform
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


@transform
class RandomRotation(Transform):
    """By an angle drawn from (min, max), or from -degrees to degrees."""

    degrees: Any
    interpolation: InterpolationMode = InterpolationMode.NEAREST
    expand: bool = False
    center: Sequence[float] | None = None
    fill: Fill = 0

    def __post_init__(self) -> None:
        self.degrees, self.fill = _angles("degrees", self.degrees), 0 if self.fill is None else self.fill
        check_warp(self)

    @staticmethod
    def get_params(degrees: Sequence[float]) -> float:
        return randomness.generator().uniform(*degrees)

    def forward(self, img: Any) -> Any:
        return F.rotate(img, self.get_params(self.degrees), self.interpolation, self.expand, self.center, self.fill)

    def _shown(self) -> dict[str, Any]:
        shown = super()._shown() | {"interpolation": self.interpolation.value}
        return {name: value for name, value in shown.items() if value is not None}


@transform
class RandomAffine(Transform):
    """A random rotation, shift (up to a share of the width and height), scale and shear (in degrees, along x and y)."""

    degrees: Any
    translate: Sequence[float] | None = None
    scale: Sequence[float] | None = None
    shear: Any = None
    interpolation: InterpolationMode = InterpolationMode.NEAREST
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
        """(angle, shift, scale, shear) for an image of (width, height)."""
        uniform = randomness.generator().uniform
        shift, shear = (0, 0), (0.0, 0.0)
        if translate is not None:
            shift = (
                round(uniform(-1, 1) * translate[0] * img_size[0]),
                round(uniform(-1, 1) * translate[1] * img_size[1]),
            )
        if shears is not None:
            shear = uniform(*shears[:2]), uniform(*shears[2:]) if len(shears) == 4 else 0.0
        return uniform(*degrees), shift, 1.0 if scale_ranges is None else uniform(*scale_ranges), shear

    def forward(self, img: Any) -> Any:
        drawn = self.get_params(self.degrees, self.translate, self.scale, self.shear, F.get_image_size(img))
        return F.affine(img, *drawn, self.interpolation, self.fill, self.center)

    def _shown(self) -> dict[str, Any]:
        shown = super()._shown() | {"interpolation": self.interpolation.value}
        return {name: value for name, value in shown.items() if value not in (None, 0, "nearest")}


@transform
class RandomPerspective(Sometimes):
    """With probability `p`, moves each corner inwards by up to `distortion_scale` of half the width and height."""

    distortion_scale: float = 0.5
    p: float = 0.5
    interpolation: InterpolationMode = InterpolationMode.BILINEAR
    fill: Fill = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.distortion_scale >= 0:
            raise ValueError(f"distortion_scale={self.distortion_scale!r}: it must not be negative")
        self.fill = 0 if self.fill is None else self.fill
        check_warp(self)

    @staticmethod
    def get_params(width: int, height: int, distortion_scale: float) -> tuple[list[list[int]], list[list[int]]]:
        """The corners, clockwise from the top left, and where they go."""
        up_to = randomness.generator().up_to
        across, down = int(distortion_scale * (width // 2)), int(distortion_scale * (height // 2))
        corners = [[0, 0], [width - 1, 0], [width - 1, height - 1], [0, height - 1]]
        inwards = (1, 1), (-1, 1), (-1, -1), (1, -1)
        moved = [
            [x + dx * up_to(across), y + dy * up_to(down)] for (x, y), (dx, dy) in zip(corners, inwards, strict=True)
        ]
        return corners, moved

    def _apply(self, img: Any) -> Any:
        _, height, width = F.get_dimensions(img)
        return F.perspective(img, *self.get_params(width, height, self.distortion_scale), self.interpolation, self.fill)

    def _shown(self) -> dict[str, Any]:
        return {"p": self.p}


@transform
class ElasticTransform(Transform):
    """Displaces pixels by noise of strength `alpha`, smoothed by `sigma`. Each is a number, or (across, down)."""

    alpha: Any = 50.0
    sigma: Any = 5.0
    interpolation: InterpolationMode = InterpolationMode.BILINEAR
    fill: Any = 0

    def __post_init__(self) -> None:
        for name in ("alpha", "sigma"):
            value = getattr(self, name)
            values = [float(value)] * 2 if isinstance(value, Real) else _arguments.numbers(name, value, (2,))
            setattr(self, name, values)
        check_warp(self)
        self.fill = [float(level) for level in (self.fill if isinstance(self.fill, tuple | list) else [self.fill or 0])]

    @staticmethod
    def get_params(alpha: Sequence[float], sigma: Sequence[float], size: Sequence[int]) -> Any:
        """The displacement for an image of (height, width): a tensor if torch is loaded, and an array if not."""
        planes = randomness.generator().for_arrays().random((2, *size), np.float32)
        for axis, plane in enumerate(planes):
            if sigma[axis] > 0:
                plane[...] = arrays.blurred(plane, [math.floor(8 * sigma[axis] + 1) | 1] * 2, sigma)
            plane -= 0.5
            plane *= 2 * alpha[axis] / size[1 - axis]
        field = planes.transpose(1, 2, 0)[None]
        return torch.from_numpy(field) if (torch := loaded("torch")) else field

    def forward(self, tensor: Any) -> Any:
        displacement = self.get_params(self.alpha, self.sigma, F.get_dimensions(tensor)[1:])
        return F.elastic_transform(tensor, displacement, self.interpolation, self.fill)
