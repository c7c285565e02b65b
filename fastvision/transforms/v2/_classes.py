"""Subclasses of torchvision's transforms. They draw the same parameters from the same generator."""

from functools import partial
from typing import Any

from PIL import Image
from torchvision.transforms import v2

from fastvision.image import DeferredImage
from fastvision.transforms import functional as F
from fastvision.transforms.v2 import _kernels
from fastvision.transforms.v2 import functional as F2
from fastvision.transforms.v2._stand_ins import STAND_INS

_ALIASES = {Image.Image: DeferredImage, **STAND_INS}
_OPERATION_ON_TENSORS = _kernels.for_tensors(_kernels.named_operation)


class _Fast:
    def _call_kernel(self, functional: Any, inpt: Any, *args: Any, **kwargs: Any) -> Any:
        fallback = partial(super()._call_kernel, functional)  # type: ignore[misc]
        return _kernels.call(functional, fallback, inpt, *args, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_fill":  # torchvision looks a fill up by the input's exact type
            value = value | {alias: value[kind] for kind, alias in _ALIASES.items() if kind in value}
        super().__setattr__(name, value)


class _Deferring(_Fast):
    """It treats a stand-in as it would treat the tensor."""


class _Automatic(_Fast):
    def _apply_image_or_video_transform(
        self, image: Any, transform_id: str, magnitude: float, interpolation: Any, fill: dict[Any, Any]
    ) -> Any:
        theirs = super()._apply_image_or_video_transform  # type: ignore[misc]
        own_fill = fill.get(type(image), fill.get("others"))

        def fallback(inpt: Any, *_: Any) -> Any:
            return theirs(inpt, transform_id, magnitude, interpolation, fill)

        arguments = transform_id, magnitude, interpolation, own_fill
        return _kernels.run(_kernels.named_operation, _OPERATION_ON_TENSORS, fallback, image, *arguments)


class Resize(_Deferring, v2.Resize): ...


class RandomResize(_Deferring, v2.RandomResize): ...


class RandomResizedCrop(_Deferring, v2.RandomResizedCrop): ...


class RandomShortestSize(_Deferring, v2.RandomShortestSize): ...


class ScaleJitter(_Deferring, v2.ScaleJitter): ...


class CenterCrop(_Deferring, v2.CenterCrop): ...


class RandomCrop(_Deferring, v2.RandomCrop): ...


class RandomIoUCrop(_Deferring, v2.RandomIoUCrop): ...


class Pad(_Deferring, v2.Pad): ...


class RandomZoomOut(_Deferring, v2.RandomZoomOut): ...


class RandomHorizontalFlip(_Deferring, v2.RandomHorizontalFlip): ...


class RandomVerticalFlip(_Deferring, v2.RandomVerticalFlip): ...


class RandomRotation(_Deferring, v2.RandomRotation): ...


class RandomAffine(_Deferring, v2.RandomAffine): ...


class RandomPerspective(_Deferring, v2.RandomPerspective): ...


class ElasticTransform(_Deferring, v2.ElasticTransform): ...


class ColorJitter(_Deferring, v2.ColorJitter): ...


class RandomPhotometricDistort(_Deferring, v2.RandomPhotometricDistort): ...


class Grayscale(_Deferring, v2.Grayscale): ...


class RandomGrayscale(_Deferring, v2.RandomGrayscale): ...


class RandomInvert(_Deferring, v2.RandomInvert): ...


class RandomPosterize(_Deferring, v2.RandomPosterize): ...


class RandomSolarize(_Deferring, v2.RandomSolarize): ...


class RandomAutocontrast(_Deferring, v2.RandomAutocontrast): ...


class RandomEqualize(_Deferring, v2.RandomEqualize): ...


class RandomAdjustSharpness(_Deferring, v2.RandomAdjustSharpness): ...


class GaussianBlur(_Deferring, v2.GaussianBlur): ...


class AutoAugment(_Automatic, _Deferring, v2.AutoAugment): ...


class RandAugment(_Automatic, _Deferring, v2.RandAugment): ...


class TrivialAugmentWide(_Automatic, _Deferring, v2.TrivialAugmentWide): ...


class AugMix(_Automatic, v2.AugMix): ...


class Normalize(_Fast, v2.Normalize): ...


class ToDtype(_Fast, v2.ToDtype): ...


class ConvertImageDtype(_Fast, v2.ConvertImageDtype): ...


class PILToTensor(v2.PILToTensor):
    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return F.pil_to_tensor(inpt)


class ToImage(v2.ToImage):
    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return F2.to_image(inpt)


class ToTensor(v2.ToTensor):
    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return F.to_tensor(inpt)


__all__ = [
    name for name, value in list(globals().items()) if name[0] != "_" and getattr(value, "__module__", "") == __name__
]
