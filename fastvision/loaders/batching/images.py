"""PIL images that a dataset leaves to the loader to convert."""

from typing import Any

from PIL import Image

from fastvision.frameworks import loaded
from fastvision.image import arrays
from fastvision.loaders.batching.formats import BatchFormat


def with_images_deferred(sample: Any, form: BatchFormat) -> Any:
    """Each image becomes what ToTensor and Normalize would give, or for uint8 PILToTensor, not yet computed."""
    found: list[Image.Image] = []
    converted = _converted(sample, form, found, is_input=True, is_top=True)
    if form.normalize and not found:
        raise ValueError(
            "normalize is for PIL images, and this sample has none. Take ToTensor and Normalize out of the transform, "
            "or leave out normalize."
        )
    return converted


def _converted(value: Any, form: BatchFormat, found: list[Image.Image], is_input: bool, is_top: bool = False) -> Any:
    if isinstance(value, Image.Image):
        found.append(value)
        return _deferred(value, form, is_input)
    if not isinstance(value, tuple | list | dict):
        return value
    parts = [
        _converted(part, form, found, is_input and not (is_top and number))
        for number, part in enumerate(value.values() if isinstance(value, dict) else value)
    ]
    if isinstance(value, dict):
        mapping = value.copy()
        mapping.update(zip(value, parts, strict=True))
        return mapping
    return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)


def _deferred(image: Image.Image, form: BatchFormat, is_input: bool) -> arrays.DeferredTensor:
    is_tensor = form.output == "torch" or loaded("torch") is not None
    mean, std = form.normalize or (0.0, 1.0)
    deferred = arrays.deferred_floats(image, mean, std, is_tensor) if is_input or image.mode == "RGB" else None
    if deferred is None:
        raise TypeError(
            f"Cannot tell how to batch an image of mode {image.mode}, which may be a mask. The loader converts RGB "
            "images, and grey ones in a sample's first field. Convert this one in the dataset, as with PILToTensor."
        )
    return arrays.DeferredTensor(deferred.plan, is_tensor, arrays.UINT8) if form.dtype == "uint8" else deferred
