"""Transforms that pick their operations at random from a common set."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from torchvision.transforms import v2

from fastvision import randomness
from fastvision.image import DeferredImage
from fastvision.transforms.v2 import _kernels
from fastvision.transforms.v2._interpolation import Interpolation
from fastvision.transforms.v2._base import Accelerated, Deferring, Fill
from fastvision.transforms.v2._stand_ins import StandIn
from fastvision.transforms.v2._stock import AutoAugmentPolicy

_OPERATION_ON_TENSORS = _kernels.for_tensors(_kernels.named_operation)


@functools.lru_cache(maxsize=1024)
def _magnitudes(make: Callable[..., Any], bins: int, height: int, width: int) -> list[float] | None:
    magnitudes = make(bins, height, width)
    return None if magnitudes is None else [float(magnitude) for magnitude in magnitudes.tolist()]


class _Automatic(Accelerated):
    _AUGMENTATION_SPACE: dict[str, tuple[Callable[..., Any], bool]]

    def _apply_image_or_video_transform(
        self, image: Any, transform_id: str, magnitude: float, interpolation: Any, fill: dict[Any, Any]
    ) -> Any:
        theirs = super()._apply_image_or_video_transform  # type: ignore[misc]

        def stock(inpt: Any, *_: Any) -> Any:
            return theirs(inpt, transform_id, magnitude, interpolation, fill)

        arguments = transform_id, magnitude, interpolation, fill.get(type(image), fill.get("others"))
        return _kernels.run(_kernels.named_operation, _OPERATION_ON_TENSORS, stock, image, *arguments)

    def _any_name(self) -> str:
        names = list(self._AUGMENTATION_SPACE)
        return names[randomness.torch_generator().up_to(len(names) - 1)]

    def _apply_named(self, image: Any, size: tuple[int, int], name: str, bins: int, level: int | None) -> Any:
        """The operation with a random sign, at this `level` or else at a random one. `size` is the image's."""
        make, is_signed = self._AUGMENTATION_SPACE[name]
        magnitudes, magnitude = _magnitudes(make, bins, size[1], size[0]), 0.0
        if magnitudes is not None:
            random = randomness.torch_generator()
            magnitude = magnitudes[random.up_to(bins - 1) if level is None else level]
            if is_signed and random.chance(0.5, inclusive=True):
                magnitude = -magnitude
        return self._apply_image_or_video_transform(image, name, magnitude, self.interpolation, self._fill)


class AutoAugment(_Automatic, Deferring, v2.AutoAugment):
    """Applies one of the 25 pairs of operations that were learned for a dataset."""

    def _apply_to(self, image: DeferredImage) -> Any:
        random, size = randomness.torch_generator(), image.size
        for name, probability, level in self._policies[random.up_to(len(self._policies) - 1)]:
            if random.chance(probability, inclusive=True):
                image = self._apply_named(image, size, name, 10, level)
        return image


class RandAugment(_Automatic, Deferring, v2.RandAugment):
    """Applies `num_ops` random operations, all at one magnitude."""

    def _apply_to(self, image: DeferredImage) -> Any:
        size = image.size
        for _ in range(self.num_ops):
            image = self._apply_named(image, size, self._any_name(), self.num_magnitude_bins, self.magnitude)
        return image


class TrivialAugmentWide(_Automatic, Deferring, v2.TrivialAugmentWide):
    """Applies one random operation at a random magnitude."""

    def _apply_to(self, image: DeferredImage) -> Any:
        return self._apply_named(image, image.size, self._any_name(), self.num_magnitude_bins, None)


class AugMix(_Automatic, v2.AugMix):
    """Mixes the image at random with the results of several chains of random operations on it."""
