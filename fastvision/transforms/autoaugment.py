"""Transforms that pick their operations at random from a common set."""

import functools
import math
from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any

import numpy as np
from PIL import Image

from fastvision import randomness
from fastvision.checks import check_whole
from fastvision.frameworks import require
from fastvision.image import arrays
from fastvision.image.deferred import TensorImage
from fastvision.transforms import _policies
from fastvision.transforms import functional as F
from fastvision.transforms._arguments import Fill, InterpolationMode
from fastvision.transforms._base import Transform, transform
from fastvision.transforms._warps import check_warp
from fastvision.transforms.functional._inputs import as_one_image, image_like, is_array, through_tensor

__all__ = ["AugMix", "AutoAugment", "AutoAugmentPolicy", "RandAugment", "TrivialAugmentWide"]

# For each operation, its magnitudes from weakest to strongest (a scalar if it has none), and whether they get a sign.
Space = dict[str, tuple[Any, bool]]


def _slope(magnitude: float) -> float:
    return math.degrees(math.atan(magnitude))


WARPS: dict[str, Callable[..., Any]] = {
    "ShearX": lambda img, amount, **how: F.affine(img, 0, [0, 0], 1, [_slope(amount), 0], center=[0, 0], **how),
    "ShearY": lambda img, amount, **how: F.affine(img, 0, [0, 0], 1, [0, _slope(amount)], center=[0, 0], **how),
    "TranslateX": lambda img, amount, **how: F.affine(img, 0, [int(amount), 0], 1, [0, 0], **how),
    "TranslateY": lambda img, amount, **how: F.affine(img, 0, [0, int(amount)], 1, [0, 0], **how),
    "Rotate": F.rotate,
}
_OTHERS: dict[str, Callable[[Any, float], Any]] = {
    "Identity": lambda img, _: img,
    "Brightness": lambda img, amount: F.adjust_brightness(img, 1 + amount),
    "Color": lambda img, amount: F.adjust_saturation(img, 1 + amount),
    "Contrast": lambda img, amount: F.adjust_contrast(img, 1 + amount),
    "Sharpness": lambda img, amount: F.adjust_sharpness(img, 1 + amount),
    "Posterize": lambda img, amount: F.posterize(img, int(amount)),
    "Solarize": F.solarize,
    "AutoContrast": lambda img, _: F.autocontrast(img),
    "Equalize": lambda img, _: F.equalize(img),
    "Invert": lambda img, _: F.invert(img),
}
_ENHANCEMENTS = ("Brightness", "Color", "Contrast", "Sharpness")
_NO_MAGNITUDE = np.zeros((), np.float32), False


def _apply_op(img: Any, op_name: str, magnitude: float, interpolation: Any, fill: Fill) -> Any:
    """Its name is torchvision's, as is `_augmentation_space`, because users' subclasses rely on both."""
    if op_name in WARPS:
        return WARPS[op_name](img, magnitude, interpolation=interpolation, fill=fill)
    if op_name not in _OTHERS:
        raise ValueError(f"Unknown operation {op_name!r}: use one of {', '.join([*WARPS, *_OTHERS])}")
    return _OTHERS[op_name](img, magnitude)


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
    interpolation: InterpolationMode
    fill: Fill

    def __post_init__(self) -> None:
        check_warp(self)

    def forward(self, img: Any) -> Any:
        return as_one_image(self._augment, img)

    def _augment(self, img: Any) -> Any:
        raise NotImplementedError

    def _apply_any(self, img: Any, space: Space, level: int, random: randomness.Generator) -> Any:
        name = list(space)[random.up_to(len(space) - 1)]
        return self._apply_named(img, space, name, level, random.getrandbits(1))

    def _apply_named(self, img: Any, space: Space, name: str, level: int | None, positive: int) -> Any:
        magnitudes, signed = space[name]
        magnitude = float(magnitudes[level]) if magnitudes.ndim and level is not None else 0.0
        return _apply_op(img, name, -magnitude if signed and not positive else magnitude, self.interpolation, self.fill)


class AutoAugmentPolicy(Enum):
    IMAGENET = "imagenet"
    CIFAR10 = "cifar10"
    SVHN = "svhn"


@transform
class AutoAugment(_Augmentation):
    """One of the 25 pairs of operations that were learned for a dataset."""

    policy: Any = AutoAugmentPolicy.IMAGENET
    interpolation: InterpolationMode = InterpolationMode.NEAREST
    fill: Fill = None

    def __post_init__(self) -> None:
        super().__post_init__()
        name = getattr(self.policy, "value", self.policy)
        if name not in [policy.value for policy in AutoAugmentPolicy]:
            raise ValueError(f"policy={self.policy!r}: use one of {', '.join(map(str, AutoAugmentPolicy))}")
        self.policy, self.policies = AutoAugmentPolicy(name), _policies.pairs_of(name)

    def _augmentation_space(self, num_bins: int, image_size: Sequence[int]) -> Space:
        return _usual_space(num_bins, image_size) | {"Invert": _NO_MAGNITUDE}

    @staticmethod
    def get_params(transform_num: int) -> tuple[int, Any, Any]:
        """A pair's number, and for each of its operations a uniform draw and whether its sign is positive."""
        random = randomness.generator()
        draws, signs = [random.random(), random.random()], [random.getrandbits(1), random.getrandbits(1)]
        return random.up_to(transform_num - 1), np.array(draws), np.array(signs)

    def _augment(self, img: Any) -> Any:
        number, draws, signs = self.get_params(len(self.policies))
        space = self._augmentation_space(10, F.get_dimensions(img)[1:])
        for at, (name, probability, level) in enumerate(self.policies[number]):
            if draws[at] <= probability:
                img = self._apply_named(img, space, name, level, signs[at])
        return img

    def _shown(self) -> dict[str, Any]:
        return {"policy": self.policy, "fill": self.fill}


@transform
class RandAugment(_Augmentation):
    """`num_ops` random operations, all at one magnitude."""

    num_ops: int = 2
    magnitude: int = 9
    num_magnitude_bins: int = 31
    interpolation: InterpolationMode = InterpolationMode.NEAREST
    fill: Fill = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_whole("num_ops", self.num_ops, 0)
        check_whole("num_magnitude_bins", self.num_magnitude_bins, 1)
        check_whole("magnitude", self.magnitude, 0, self.num_magnitude_bins - 1)

    def _augmentation_space(self, num_bins: int, image_size: Sequence[int]) -> Space:
        return {"Identity": _NO_MAGNITUDE} | _usual_space(num_bins, image_size)

    def _augment(self, img: Any) -> Any:
        space = self._augmentation_space(self.num_magnitude_bins, F.get_dimensions(img)[1:])
        random = randomness.generator()
        for _ in range(self.num_ops):
            img = self._apply_any(img, space, self.magnitude, random)
        return img


@transform
class TrivialAugmentWide(_Augmentation):
    """One random operation at a random magnitude."""

    num_magnitude_bins: int = 31
    interpolation: InterpolationMode = InterpolationMode.NEAREST
    fill: Fill = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_whole("num_magnitude_bins", self.num_magnitude_bins, 1)

    def _augmentation_space(self, num_bins: int) -> Space:
        return {"Identity": _NO_MAGNITUDE} | _space(num_bins, 0.99, (32, 32), 135, 0.99, range(2, 9))

    def _augment(self, img: Any) -> Any:
        random, bins = randomness.generator(), self.num_magnitude_bins
        return self._apply_any(img, self._augmentation_space(bins), random.up_to(bins - 1), random)


@transform
class AugMix(_Augmentation):
    """A random mixture of the image and `mixture_width` chains of 1 to 3, or `chain_depth`, operations on it."""

    severity: int = 3
    mixture_width: int = 3
    chain_depth: int = -1
    alpha: float = 1.0
    all_ops: bool = True
    interpolation: InterpolationMode = InterpolationMode.BILINEAR
    fill: Fill = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_whole("severity", self.severity, 1, 10)
        check_whole("mixture_width", self.mixture_width, 1)
        if not self.alpha > 0:
            raise ValueError(f"alpha={self.alpha!r}: it must be positive")

    def _augmentation_space(self, num_bins: int, image_size: Sequence[int]) -> Space:
        space = _space(num_bins, 0.3, (image_size[0] / 3, image_size[1] / 3), 30, 0.9, range(5))
        return {name: space[name] for name in space if self.all_ops or name not in _ENHANCEMENTS}

    def _weights(self, random: randomness.Generator) -> list[float]:
        """Of the image, then of each chain."""
        kept = random.betavariate(self.alpha, self.alpha)
        shares = [random.gammavariate(self.alpha, 1) or math.ulp(0) for _ in range(self.mixture_width)]
        return [kept, *((1 - kept) * (share / sum(shares)) for share in shares)]

    def _versions(self, img: Any, random: randomness.Generator) -> list[Any]:
        space = self._augmentation_space(10, F.get_dimensions(img)[1:])
        versions = [img] * (1 + self.mixture_width)
        for chain in range(1, len(versions)):
            for _ in range(self.chain_depth if self.chain_depth > 0 else 1 + random.up_to(2)):
                versions[chain] = self._apply_any(versions[chain], space, random.up_to(self.severity - 1), random)
        return versions

    def _augment(self, img: Any) -> Any:
        random, pixels = randomness.generator(), arrays.rendered(img)
        if pixels is not None:
            # torchvision works on a tensor here, even if it is given a PIL image.
            versions = self._versions(arrays.image_over(pixels, TensorImage), random)
            return arrays.image_over(arrays.mixed(map(arrays.rendered, versions), self._weights(random)))
        if isinstance(img, Image.Image):
            return image_like(self._augment(np.asarray(img)), img)
        if is_array(img):
            return through_tensor(img, self._augment)
        versions, batch = self._versions(img, random), len(img) if img.ndim > 3 else 1
        weights = require("torch").tensor([self._weights(random) for _ in range(batch)], device=img.device)
        shaped = weights.T.reshape(len(versions), batch, *[1] * (img.ndim - 1))
        mixture: Any = sum(weight * version for weight, version in zip(shaped, versions, strict=True))
        return mixture.to(img.dtype)
