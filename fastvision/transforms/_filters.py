"""Blurring, sharpening and erasing."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

from fastvision import randomness
from fastvision.frameworks import is_tensor, require
from fastvision.transforms import _arguments, _chaining, _sampling
from fastvision.transforms import functional as F
from fastvision.transforms._arguments import Size
from fastvision.transforms._base import RandomlyApplied, Transform, transform_class
from fastvision.transforms._conversion import pending_plain
from fastvision.transforms._geometry import check_area_and_shape
from fastvision.transforms.functional._filters import kernel_sizes
from fastvision.transforms.functional._inputs import is_array


@transform_class
class GaussianBlur(Transform):
    """Blurs with a random or fixed standard deviation. The image is reflected at its edges.

    Args:
        kernel_size: An odd width of the kernel, or (across, down).
        sigma: The standard deviation, or (min, max) to draw it from.
    """

    kernel_size: Size
    sigma: float | Sequence[float] = (0.1, 2.0)

    def __post_init__(self) -> None:
        self.kernel_size = kernel_sizes(self.kernel_size)
        sigma: Any = self.sigma
        self.sigma = (sigma, sigma) if isinstance(self.sigma, Real) else sigma
        if not isinstance(self.sigma, Sequence):
            raise ValueError(f"sigma={self.sigma!r}: it must be a number, or (min, max)")
        if _arguments.interval("sigma", self.sigma, 0, math.inf)[0] == 0:
            raise ValueError(f"sigma={self.sigma}: it must be positive")

    @staticmethod
    def get_params(sigma_min: float, sigma_max: float) -> float:
        """A sigma from `sigma_min` to `sigma_max`."""
        return randomness.generator().between(sigma_min, sigma_max)

    def forward(self, img: Any) -> Any:
        sigmas: Any = self.sigma
        return F.gaussian_blur(img, self.kernel_size, self.get_params(sigmas[0], sigmas[1]))


@transform_class
class RandomAdjustSharpness(RandomlyApplied):
    """Smooths or sharpens with probability `p`.

    Args:
        sharpness_factor: 0 smooths, 1 changes nothing, and 2 sharpens.
        p: The probability that it is applied.
    """

    _separator = ","

    sharpness_factor: float
    p: float = 0.5

    def _apply(self, img: Any) -> Any:
        return F.adjust_sharpness(img, self.sharpness_factor)


@transform_class
class RandomErasing(Transform):
    """With probability `p`, overwrites a random box of the image.

    Args:
        p: The probability that it is applied.
        scale: The least and the greatest share of the image's area.
        ratio: The least and the greatest ratio of the box's height to its width.
        value: A number, one for each channel, or "random" for normal noise.
        inplace: Whether to change the input instead of a copy.
    """

    p: float = 0.5
    scale: Sequence[float] = (0.02, 0.33)
    ratio: Sequence[float] = (0.3, 3.3)
    value: float | Sequence[float] | str = 0
    inplace: bool = False

    def __post_init__(self) -> None:
        _arguments.check_probability(self.p)
        check_area_and_shape(self.scale, self.ratio)
        if self.scale[1] > 1:
            raise ValueError(f"scale={self.scale}: shares of the area must be between 0 and 1")
        if not isinstance(self.value, int | float | tuple | list) and str(self.value) != "random":
            error = ValueError if isinstance(self.value, str) else TypeError
            raise error(f"value={self.value!r}: it must be a number, one for each channel, or 'random'")

    @staticmethod
    def get_params(
        img: Any, scale: Sequence[float], ratio: Sequence[float], value: Sequence[float] | None = None
    ) -> tuple[int, int, int, int, Any]:
        """Draws (top, left, height, width, values). If ten boxes are all too large, the values are the image.

        Args:
            img: A tensor or an array.
            scale: As for the class.
            ratio: As for the class.
            value: One number or one for each channel, in a list; None for noise.
        """
        if not (is_tensor(img) or is_array(img)):
            raise AttributeError(f"RandomErasing takes no {type(img).__name__}. Put ToTensor before it.")
        dimensions = F.get_dimensions(img)
        box = _sampling.erased_box(randomness.generator(), dimensions, scale, ratio, value, is_tensor(img))
        if box is None:
            return 0, 0, dimensions[1], dimensions[2], img
        values = require("torch").from_numpy(box.values) if is_tensor(img) else box.values
        return box.top, box.left, box.height, box.width, values

    def forward(self, img: Any) -> Any:
        return _chaining.outermost(self._lazily, img)

    def _lazily(self, img: Any) -> Any:
        if not randomness.generator().chance(self.p):
            return img
        value: Any = None if isinstance(self.value, str) else self.value
        value = [value] if isinstance(value, int | float) else value
        pending = pending_plain(img, self.inplace)
        if (
            pending and not pending.is_levels and type(self) is RandomErasing
        ):  # a subclass may have its own `get_params`
            dimensions = pending.plan.channels, pending.plan.height, pending.plan.width
            box = _sampling.erased_box(
                randomness.generator(), dimensions, self.scale, self.ratio, value, pending.is_tensor
            )
            return img if box is None else pending.with_erased(box)
        img = _chaining.finished(img)
        top, left, height, width, values = self.get_params(img, self.scale, self.ratio, value)
        return img if values is img else F.erase(img, top, left, height, width, values, self.inplace)
