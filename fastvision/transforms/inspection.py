"""What can be known about a transform without running it."""

from collections.abc import Iterator
from typing import Any

from fastvision.transforms._chaining import OWN_STEPS
from fastvision.transforms._containers import Lambda

# torchvision's v2 classes that we export as they are, and that call nothing of the user's.
_STOCK = "ClampBoundingBoxes ClampKeyPoints ConvertBoundingBoxFormat Identity SetClampingMode ToPILImage"
_STOCK_WITH_LABELS = "CutMix MixUp SanitizeBoundingBoxes SanitizeKeyPoints"
_KNOWN_STOCK = {*_STOCK.split(), *_STOCK_WITH_LABELS.split(), "UniformTemporalSubsample"}
_NEVER_RANDOM = f"""
    CenterCrop Compose ConvertImageDtype FiveCrop Grayscale LinearTransformation Normalize Pad PILToTensor Resize RGB
    SanitizeBoundingBoxes SanitizeKeyPoints TenCrop ToDtype ToImage ToPureTensor ToTensor {_STOCK}
""".split()


def _is_stock(step: Any) -> bool:
    return type(step).__module__.startswith("torchvision.transforms.v2.") and type(step).__name__ in _KNOWN_STOCK


def _is_known(step: Any) -> bool:
    """Whether all that it calls, other than the transforms that it holds, is ours or torchvision's."""
    if not (type(step) in OWN_STEPS or _is_stock(step)) or type(step) is Lambda:
        return False
    attributes = vars(step)
    if attributes.get("_forward_hooks") or attributes.get("_forward_pre_hooks"):
        return False
    if callable(attributes.get("labels_getter")):
        return False
    return not any(callable(getattr(type(step), name, None)) for name in attributes)  # a method that was replaced


def _steps(transform: Any) -> Iterator[Any]:
    """The transform and, if we know it, all that it holds."""
    yield transform
    if _is_known(transform):
        for step in getattr(transform, "transforms", ()):
            yield from _steps(step)


def foreign_step(transform: object) -> str | None:
    """The name of the first step that may run users' code; None if the transform is wholly ours.

    Args:
        transform: A v1 or v2 transform, a container of them, any other callable, or None.
    """
    if transform is None:
        return None
    for step in _steps(transform):
        if not _is_known(step):
            return getattr(step, "__qualname__", None) or f"{type(step).__module__}.{type(step).__qualname__}"
    return None


def uses_torch_generator(transform: object) -> bool:
    """Whether it may draw from torch's global generator even when the sample has a keyed one, as v2 transforms do.

    Args:
        transform: As for `foreign_step`. Foreign steps are taken to draw.
    """
    return transform is not None and any(map(_may_draw_from_torch, _steps(transform)))


def _may_draw_from_torch(step: Any) -> bool:
    if not _is_known(step):
        return True
    return ".v2." in type(step).__module__ and type(step).__name__ not in _NEVER_RANDOM
