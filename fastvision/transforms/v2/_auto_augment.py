"""Transforms that pick their operations at random from a common set."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from torchvision.transforms import v2

from fastvision import randomness
from fastvision.image import DeferredImage
from fastvision.transforms.v2 import _kernels
from fastvision.transforms.v2._base import Accelerated, Deferring, Fill
from fastvision.transforms.v2._interpolation import Interpolation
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

    def _on_lone_tensor(self, tensor: Any) -> Any:
        return self._stock_forward(tensor)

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
    """Applies one of the 25 pairs of operations that were learned for a dataset.

    Args:
        policy: The dataset whose learned operations to use.
        interpolation: An `InterpolationMode`, its name, or Pillow's code for it.
        fill: The colour outside the image: a number, or one for each channel. A dict gives one for each class of input,
            and for "others".
    """

    if TYPE_CHECKING:

        def __init__(
            self,
            policy: AutoAugmentPolicy = AutoAugmentPolicy.IMAGENET,
            interpolation: Interpolation = "nearest",
            fill: Fill = None,
        ) -> None: ...

    def _apply_to(self, image: DeferredImage) -> Any:
        random, size = randomness.torch_generator(), image.size
        for name, probability, level in self._policies[random.up_to(len(self._policies) - 1)]:
            if random.chance(probability, inclusive=True):
                image = self._apply_named(image, size, name, 10, level)
        return image


class RandAugment(_Automatic, Deferring, v2.RandAugment):
    """Applies `num_ops` random operations, all at one magnitude.

    Args:
        num_ops: How many operations to apply.
        magnitude: Their strength, from 0 to `num_magnitude_bins` - 1.
        num_magnitude_bins: How many strengths there are.
        interpolation: An `InterpolationMode`, its name, or Pillow's code for it.
        fill: The colour outside the image: a number, or one for each channel. A dict gives one for each class of input,
            and for "others".
    """

    if TYPE_CHECKING:

        def __init__(
            self,
            num_ops: int = 2,
            magnitude: int = 9,
            num_magnitude_bins: int = 31,
            interpolation: Interpolation = "nearest",
            fill: Fill = None,
        ) -> None: ...

    def _apply_to(self, image: DeferredImage) -> Any:
        size = image.size
        for _ in range(self.num_ops):
            image = self._apply_named(image, size, self._any_name(), self.num_magnitude_bins, self.magnitude)
        return image


class TrivialAugmentWide(_Automatic, Deferring, v2.TrivialAugmentWide):
    """Applies one random operation at a random magnitude.

    Args:
        num_magnitude_bins: How many strengths there are.
        interpolation: An `InterpolationMode`, its name, or Pillow's code for it.
        fill: The colour outside the image: a number, or one for each channel. A dict gives one for each class of input,
            and for "others".
    """

    if TYPE_CHECKING:

        def __init__(
            self, num_magnitude_bins: int = 31, interpolation: Interpolation = "nearest", fill: Fill = None
        ) -> None: ...

    def _apply_to(self, image: DeferredImage) -> Any:
        return self._apply_named(image, image.size, self._any_name(), self.num_magnitude_bins, None)


class AugMix(_Automatic, v2.AugMix):
    """Mixes the image at random with the results of several chains of random operations on it.

    Args:
        severity: The greatest strength of an operation, from 1 to 10.
        mixture_width: How many chains to mix.
        chain_depth: The operations in each chain. -1 draws 1 to 3.
        alpha: The concentration of the Dirichlet distributions that the weights come from.
        all_ops: Whether to include brightness, contrast, colour and sharpness.
        interpolation: An `InterpolationMode`, its name, or Pillow's code for it.
        fill: The colour outside the image: a number, or one for each channel. A dict gives one for each class of input,
            and for "others".
    """

    if TYPE_CHECKING:

        def __init__(
            self,
            severity: int = 3,
            mixture_width: int = 3,
            chain_depth: int = -1,
            alpha: float = 1.0,
            all_ops: bool = True,
            interpolation: Interpolation = "bilinear",
            fill: Fill = None,
        ) -> None: ...
