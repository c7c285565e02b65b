"""Blurring, sharpening and erasing."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from fastvision import randomness
from fastvision.frameworks import is_tensor, require
from fastvision.transforms import _arguments
from fastvision.transforms import functional as F
from fastvision.transforms._base import EvenOdds, Sometimes, Transform, transform
from fastvision.transforms._geometry import check_area_and_shape, random_sides
from fastvision.transforms.functional._filters import kernel_sizes


@transform
class GaussianBlur(Transform):
    """Blurs with a sigma that is drawn from (min, max), or fixed."""

    kernel_size: Any
    sigma: Any = (0.1, 2.0)

    def __post_init__(self) -> None:
        self.kernel_size = kernel_sizes(self.kernel_size)
        self.sigma = (self.sigma, self.sigma) if isinstance(self.sigma, Real) else self.sigma
        if _arguments.interval("sigma", self.sigma, 0, math.inf)[0] == 0:
            raise ValueError(f"sigma={self.sigma}: it must be positive")

    @staticmethod
    def get_params(sigma_min: float, sigma_max: float) -> float:
        return randomness.generator().uniform(sigma_min, sigma_max)

    def forward(self, img: Any) -> Any:
        return F.gaussian_blur(img, self.kernel_size, self.get_params(*self.sigma))


@transform
class RandomAdjustSharpness(Sometimes):
    """With probability `p`, smooths (factors below 1) or sharpens (above 1)."""

    _separator = ","

    sharpness_factor: float
    p: float = 0.5

    def _apply(self, img: Any) -> Any:
        return F.adjust_sharpness(img, self.sharpness_factor)


@transform
class RandomErasing(EvenOdds):
    """With probability `p`, sets a random box to `value`: a number, one for each channel, or "random" for noise."""

    scale: Sequence[float] = (0.02, 0.33)
    ratio: Sequence[float] = (0.3, 3.3)
    value: Any = 0
    inplace: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_area_and_shape(self.scale, self.ratio)
        if self.scale[1] > 1:
            raise ValueError(f"scale={self.scale}: shares of the area must be between 0 and 1")
        if not isinstance(self.value, Real | tuple | list) and self.value != "random":
            error = ValueError if isinstance(self.value, str) else TypeError
            raise error(f"value={self.value!r}: it must be a number, one for each channel, or 'random'")

    @staticmethod
    def get_params(
        img: Any, scale: Sequence[float], ratio: Sequence[float], value: Sequence[float] | None = None
    ) -> tuple[int, int, int, int, Any]:
        """(top, left, height, width, values). If ten random boxes are all too large, the values are the image."""
        channels, height, width = F.get_dimensions(img)
        random = randomness.generator()
        for _ in range(10):
            box_height, box_width = random_sides(random, width * height, scale, ratio)
            if box_height < height and box_width < width:
                top, left = random.up_to(height - box_height), random.up_to(width - box_width)
                values = _erasing_values(random, (channels, box_height, box_width), value, is_tensor(img))
                return top, left, box_height, box_width, values
        return 0, 0, height, width, img

    def _apply(self, img: Any, is_ours: bool = False) -> Any:
        value: Any = [self.value] if isinstance(self.value, Real) else None if self.value == "random" else self.value
        if value is not None and len(value) not in (1, channels := F.get_image_num_channels(img)):
            raise ValueError(f"value={value}: give one number, or one for each of the image's {channels} channels")
        top, left, height, width, values = self.get_params(img, self.scale, self.ratio, value)
        return img if values is img else F.erase(img, top, left, height, width, values, self.inplace or is_ours)

    def on_new(self, img: Any) -> Any:
        """For a tensor or array that nobody else holds yet, which needs no copy."""
        return self._apply(img, is_ours=True) if randomness.generator().random() < self.p else img


def _erasing_values(random: randomness.Generator, shape: tuple[int, ...], value: Any, as_tensor: bool) -> Any:
    if value is not None:
        values = np.array(value, np.float32).reshape(-1, 1, 1)
        return require("torch").from_numpy(values) if as_tensor else values
    if not as_tensor:
        return random.for_arrays().standard_normal(shape, np.float32)
    torch = require("torch")  # its noise is twice as fast as NumPy's
    generator = torch.Generator().manual_seed(random.getrandbits(63))
    return torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")
