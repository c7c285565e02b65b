"""Transforms that pick their operations at random from a common set."""

import functools
import math
from collections.abc import Sequence
from enum import Enum
from typing import Any

import numpy as np
from PIL import Image

from fastvision import randomness
from fastvision.frameworks import require
from fastvision.image import arrays
from fastvision.image.deferred import TensorImage
from fastvision.randomness import Generator, TorchGenerator
from fastvision.transforms import _policies
from fastvision.transforms import functional as F
from fastvision.transforms._arguments import Fill, Interpolation, InterpolationMode, whole
from fastvision.transforms._base import Transform, transform_class
from fastvision.transforms._operations import WARPS, apply_operation
from fastvision.transforms._warps import check_warp
from fastvision.transforms.functional._inputs import as_one_image, image_like, is_array, through_tensor

__all__ = ["AugMix", "AutoAugment", "AutoAugmentPolicy", "RandAugment", "TrivialAugmentWide"]

# For each operation, its magnitudes from weakest to strongest (a scalar if it has none), and whether they get a sign.
Space = dict[str, tuple[Any, bool]]


_ENHANCEMENTS = ("Brightness", "Color", "Contrast", "Sharpness")
_NO_MAGNITUDE = np.zeros((), np.float32), False


# This name is torchvision's, as is `_augmentation_space`, because users' subclasses rely on both.
_apply_op = apply_operation


@functools.lru_cache(maxsize=256)
def _evenly(start: float, end: float, bins: int) -> np.ndarray:
    """Rounded as by `torch.linspace`, which decides whether a magnitude reaches a whole number."""
    start, end = float(np.float32(start)), float(np.float32(end))
    step = float(np.float32(end - start) / np.float32(max(bins - 1, 1)))
    values = [start + step * at if at < max(bins // 2, 1) else end - step * (bins - 1 - at) for at in range(bins)]
    return np.array(values, np.float32)


@functools.lru_cache(maxsize=64)
def _space(bins: int, shear: float, shift: tuple[float, float], angle: float, enhancement: float, bits: range) -> Space:
    """`shift` is (down, across). `bits` runs from the fewest that Posterize keeps to the most."""
    dropped = (np.arange(bins, dtype=np.float32) / np.float32(max(bins - 1, 1) / (len(bits) - 1))).round()
    limits = dict(zip(WARPS, (shear, shear, shift[1], shift[0], angle), strict=True))
    limits |= dict.fromkeys(_ENHANCEMENTS, enhancement)
    return {name: (_evenly(0, limit, bins), True) for name, limit in limits.items()} | {
        "Posterize": (bits[-1] - dropped, False),
        "Solarize": (_evenly(255, 0, bins), False),
        "AutoContrast": _NO_MAGNITUDE,
        "Equalize": _NO_MAGNITUDE,
    }


def _usual_space(bins: int, image_size: Sequence[int]) -> Space:
    return _space(bins, 0.3, (150 / 331 * image_size[0], 150 / 331 * image_size[1]), 30, 0.9, range(4, 9))


class _Augmentation(Transform):
    interpolation: Interpolation
    fill: Fill

    def __post_init__(self) -> None:
        check_warp(self)

    def forward(self, img: Any) -> Any:
        return as_one_image(self._augment, img)

    def _augment(self, img: Any) -> Any:
        raise NotImplementedError

    def _apply_any(self, img: Any, space: Space, random: Generator, level: int = 0, levels: int = 0) -> Any:
        """A random operation with a random sign, at this `level` or else at one of the lowest `levels`."""
        if random.follows_torchvision:
            name = list(space)[random.up_to(len(space) - 1)]
            magnitudes, is_signed = space[name]
            level = random.up_to(levels - 1) if levels and magnitudes.ndim else level
            is_positive = not (is_signed and random.up_to(1))
        else:
            level = random.up_to(levels - 1) if levels else level
            name = self._keyed_order(space)[random.up_to(len(space) - 1)]
            is_positive = bool(random.up_to(1))
        return self._apply_named(img, space, name, level, is_positive)

    def _keyed_order(self, space: Space) -> list[str]:
        return list(space)

    def _apply_named(self, img: Any, space: Space, name: str, level: int | None, is_positive: bool) -> Any:
        magnitudes, is_signed = space[name]
        magnitude = float(magnitudes[level]) if magnitudes.ndim and level is not None else 0.0
        if is_signed and not is_positive:
            magnitude = -magnitude
        return _apply_op(img, name, magnitude, self.interpolation, self.fill)


class AutoAugmentPolicy(Enum):
    """The datasets for which `AutoAugment` has learned a policy."""

    IMAGENET = "imagenet"
    CIFAR10 = "cifar10"
    SVHN = "svhn"


@transform_class
class AutoAugment(_Augmentation):
    """Applies one of the 25 pairs of operations that were learned for a dataset.

    Args:
        policy: The dataset whose learned operations to use.
        interpolation: An `InterpolationMode`, or Pillow's code for one.
        fill: The colour outside the image: a number, or one for each channel.
    """

    policy: AutoAugmentPolicy = AutoAugmentPolicy.IMAGENET
    interpolation: Interpolation = InterpolationMode.NEAREST
    fill: Fill = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if type(self.policy).__name__ != "AutoAugmentPolicy":  # ours or torchvision's
            raise ValueError(f"policy={self.policy!r}: use one of {', '.join(map(str, AutoAugmentPolicy))}")
        self.policy = AutoAugmentPolicy(self.policy.value)
        self.policies = _policies.pairs_of(self.policy.value)

    def _augmentation_space(self, num_bins: int, image_size: Sequence[int]) -> Space:
        return _usual_space(num_bins, image_size) | {"Invert": _NO_MAGNITUDE}

    @staticmethod
    def get_params(transform_num: int) -> tuple[int, Any, Any]:
        """Draws one of `transform_num` pairs, and for each of its operations a uniform number and a sign (0 or 1)."""
        random = randomness.generator()
        number = random.up_to(transform_num - 1) if random.follows_torchvision else None
        draws, signs = [random.random(), random.random()], [random.up_to(1), random.up_to(1)]
        number = random.up_to(transform_num - 1) if number is None else number
        return number, np.array(draws, np.float32 if random.follows_torchvision else float), np.array(signs)

    def _augment(self, img: Any) -> Any:
        number, draws, signs = self.get_params(len(self.policies))
        space = self._augmentation_space(10, F.get_dimensions(img)[1:])
        for at, (name, probability, level) in enumerate(self.policies[number]):
            if draws[at] <= probability:
                img = self._apply_named(img, space, name, level, bool(signs[at]))
        return img

    def _shown(self) -> dict[str, Any]:
        return {"policy": self.policy, "fill": self.fill}


@transform_class
class RandAugment(_Augmentation):
    """Applies `num_ops` random operations, all at one magnitude.

    Args:
        num_ops: How many operations to apply.
        magnitude: Their strength, from 0 to `num_magnitude_bins` - 1.
        num_magnitude_bins: How many strengths there are.
        interpolation: An `InterpolationMode`, or Pillow's code for one.
        fill: The colour outside the image: a number, or one for each channel.
    """

    num_ops: int = 2
    magnitude: int = 9
    num_magnitude_bins: int = 31
    interpolation: Interpolation = InterpolationMode.NEAREST
    fill: Fill = None

    def __post_init__(self) -> None:
        super().__post_init__()
        whole("num_ops", self.num_ops, 0)
        whole("num_magnitude_bins", self.num_magnitude_bins, 0, error=RuntimeError)
        if not hasattr(self.magnitude, "__index__") or not 0 <= self.magnitude < self.num_magnitude_bins:
            highest = self.num_magnitude_bins - 1
            raise IndexError(f"magnitude={self.magnitude!r}: it must be a whole number, from 0 to {highest}")

    def _augmentation_space(self, num_bins: int, image_size: Sequence[int]) -> Space:
        return {"Identity": _NO_MAGNITUDE} | _usual_space(num_bins, image_size)

    def _augment(self, img: Any) -> Any:
        space = self._augmentation_space(self.num_magnitude_bins, F.get_dimensions(img)[1:])
        random = randomness.generator()
        for _ in range(self.num_ops):
            img = self._apply_any(img, space, random, level=self.magnitude)
        return img


@transform_class
class TrivialAugmentWide(_Augmentation):
    """Applies one random operation at a random magnitude.

    Args:
        num_magnitude_bins: How many strengths there are.
        interpolation: An `InterpolationMode`, or Pillow's code for one.
        fill: The colour outside the image: a number, or one for each channel.
    """

    num_magnitude_bins: int = 31
    interpolation: Interpolation = InterpolationMode.NEAREST
    fill: Fill = None

    def __post_init__(self) -> None:
        super().__post_init__()
        whole("num_magnitude_bins", self.num_magnitude_bins, 1, error=RuntimeError)

    def _augmentation_space(self, num_bins: int) -> Space:
        return {"Identity": _NO_MAGNITUDE} | _space(num_bins, 0.99, (32, 32), 135, 0.99, range(2, 9))

    def _augment(self, img: Any) -> Any:
        bins = self.num_magnitude_bins
        return self._apply_any(img, self._augmentation_space(bins), randomness.generator(), levels=bins)


@transform_class
class AugMix(_Augmentation):
    """Mixes the image at random with the results of several chains of random operations on it.

    Args:
        severity: The greatest strength of an operation, from 1 to 10.
        mixture_width: How many chains to mix.
        chain_depth: The operations in each chain. -1 draws 1 to 3.
        alpha: The concentration of the Dirichlet distributions that the weights come from.
        all_ops: Whether to include brightness, contrast, colour and sharpness.
        interpolation: An `InterpolationMode`, or Pillow's code for one.
        fill: The colour outside the image: a number, or one for each channel.
    """

    severity: int = 3
    mixture_width: int = 3
    chain_depth: int = -1
    alpha: float = 1.0
    all_ops: bool = True
    interpolation: Interpolation = InterpolationMode.BILINEAR
    fill: Fill = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= self.severity <= 10:
            raise ValueError(f"severity={self.severity!r}: it must be from 1 to 10")
        whole("severity", self.severity, 1, 10)
        whole("mixture_width", self.mixture_width, 1)
        if isinstance(self.alpha, int):
            raise NotImplementedError(f"alpha={self.alpha!r}: it must be a float, such as 1.0")
        if not self.alpha > 0:
            raise ValueError(f"alpha={self.alpha!r}: it must be positive")

    def _augmentation_space(self, num_bins: int, image_size: Sequence[int]) -> Space:
        space = _space(num_bins, 0.3, (image_size[0] / 3, image_size[1] / 3), 30, 0.9, range(5))
        names = [name for name in space if name not in _ENHANCEMENTS]
        return {name: space[name] for name in (*names, *(_ENHANCEMENTS if self.all_ops else ()))}

    def _keyed_order(self, space: Space) -> list[str]:
        return sorted(space, key=lambda name: (name not in WARPS, name not in _ENHANCEMENTS))

    def _weights(self, random: Generator, images: int) -> np.ndarray:
        """A row for each image: the weight of the image itself, then of each chain."""
        if isinstance(random, TorchGenerator):
            kept, shares = (self._dirichlet(random, images, count) for count in (2, self.mixture_width))
            return np.hstack([kept[:, :1], shares * kept[:, 1:]])
        rows = []
        for _ in range(images):
            own = random.betavariate(self.alpha, self.alpha)
            chains = [random.gammavariate(self.alpha, 1) or math.ulp(0) for _ in range(self.mixture_width)]
            rows.append([own, *((1 - own) * (share / sum(chains)) for share in chains)])
        return np.array(rows, np.float32)

    def _dirichlet(self, random: TorchGenerator, images: int, count: int) -> np.ndarray:
        torch = require("torch")
        concentrations = torch.tensor([self.alpha] * count, device="cpu").expand(images, -1)
        weights = torch._sample_dirichlet(concentrations, generator=random.source)  # noqa: SLF001  # as torchvision
        return weights.float().numpy()

    def _mixture(self, img: Any, images: int) -> tuple[list[Any], np.ndarray]:
        """The image and the result of each chain, and their weights."""
        random = randomness.generator()
        weights = self._weights(random, images) if random.follows_torchvision else None
        space = self._augmentation_space(10, F.get_dimensions(img)[1:])
        versions = [img] * (1 + self.mixture_width)
        for chain in range(1, len(versions)):
            for _ in range(self.chain_depth if self.chain_depth > 0 else 1 + random.up_to(2)):
                versions[chain] = self._apply_any(versions[chain], space, random, levels=self.severity)
        return versions, self._weights(random, images) if weights is None else weights

    def _augment(self, img: Any) -> Any:
        pixels = arrays.rendered(img)
        if pixels is not None:
            # torchvision works on a tensor here, even if it is given a PIL image.
            versions, weights = self._mixture(arrays.image_over(pixels, TensorImage), 1)
            return arrays.image_over(arrays.mixed(map(arrays.rendered, versions), weights[0].tolist()))
        if isinstance(img, Image.Image):
            return image_like(self._augment(np.asarray(img)), img)
        if is_array(img):
            return through_tensor(img, self._augment)
        F.get_dimensions(img)  # refuses what is no tensor either
        versions, weights = self._mixture(img, len(img) if img.ndim > 3 else 1)
        shaped = require("torch").from_numpy(weights).to(img.device).T.reshape(len(versions), -1, *[1] * (img.ndim - 1))
        mixture: Any = sum(weight * version for weight, version in zip(shaped, versions, strict=True))
        return mixture.to(img.dtype)
