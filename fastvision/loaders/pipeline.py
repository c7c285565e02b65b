"""What a loader can tell about a dataset by looking at it. Types must match exactly, as a subclass may do anything."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from fastvision.datasets.vision import StandardTransform, VisionDataset
from fastvision.frameworks import loaded, require
from fastvision.image import arrays, open_image
from fastvision.transforms import Compose, Lambda, Normalize, PILToTensor, ToArray, ToTensor
from fastvision.transforms._base import Transform
from fastvision.transforms.functional._conversion import kernel_statistics


def _is_torchs(dataset: Any, name: str) -> bool:
    data = loaded("torch.utils.data")
    return bool(data) and type(dataset) is getattr(data, name)


def parts_of(dataset: Any) -> list[Any]:
    """The datasets inside any Subset and ConcatDataset."""
    if _is_torchs(dataset, "ConcatDataset"):
        return [part for inner in dataset.datasets for part in parts_of(inner)]
    return parts_of(dataset.dataset) if _is_torchs(dataset, "Subset") else [dataset]


def _is_ours(value: Any, base: type) -> bool:
    return isinstance(value, base) and type(value).__module__.startswith("fastvision.")


def _foreign_step(step: Any) -> Any:
    if step is None or type(step) is StandardTransform:
        return step and (_foreign_step(step.transform) or _foreign_step(step.target_transform))
    if not _is_ours(step, Transform) or type(step) is Lambda:
        return getattr(step, "__qualname__", None) or f"{type(step).__module__}.{type(step).__qualname__}"
    return next(filter(None, map(_foreign_step, getattr(step, "transforms", ()))), None)


def foreign_code(dataset: Any) -> str | None:
    """The name of something in it that may use global generators, hold the GIL or not be thread-safe."""
    for part in parts_of(dataset):
        if type(part) in (list, tuple, range, np.ndarray) or _is_torchs(part, "TensorDataset"):
            continue
        if not _is_ours(part, VisionDataset):
            return type(part).__qualname__
        loader = None if getattr(part, "loader", open_image) is open_image else part.loader
        for step in (loader, part.transform, part.target_transform, part.transforms):
            if name := _foreign_step(step):
                return name
    return None


def is_in_memory(dataset: Any) -> bool:
    """Then loading is mostly Python."""
    return all(_is_ours(part, VisionDataset) and hasattr(part, "data") for part in parts_of(dataset))


def without_ending(dataset: Any, for_columns: bool = False) -> tuple[Any, Compose | None]:
    """A copy that yields 8-bit pixels, and the conversion to floats that was cut off; or else the dataset and None.

    `for_columns` yields them as `Unconverted`, which a batch converts itself. That spares making a tensor of each.
    """
    endings = [_ending(part) for part in parts_of(dataset)]
    if not endings[0] or len({repr(ending) for ending in endings}) > 1:
        return dataset, None
    ending = Compose(endings[0])
    return _cut(dataset, len(endings[0]), _Unconverting(ending) if for_columns else arrays.rendered), ending


def _ending(dataset: Any) -> list[Any]:
    is_separate = _is_ours(dataset, VisionDataset) and type(dataset.transforms) in (type(None), StandardTransform)
    if not is_separate or type(dataset.transform) is not Compose or foreign_code(dataset):
        return []
    steps = list(dataset.transform.transforms)
    kinds = [type(step) for step in steps]
    length = 2 if kinds[-1:] == [Normalize] else 1
    is_on_images = not any(map(_may_convert, steps[:-length]))
    return steps[-length:] if is_on_images and kinds[-length:][:1] in ([ToTensor], [ToArray]) else []


def _may_convert(step: Any) -> bool:
    return type(step) in (ToTensor, ToArray, PILToTensor) or any(map(_may_convert, getattr(step, "transforms", ())))


def _cut(dataset: Any, length: int, last: Callable[[Any], Any]) -> Any:
    shorter = copy.copy(dataset)
    if _is_torchs(dataset, "ConcatDataset"):
        shorter.datasets = [_cut(inner, length, last) for inner in dataset.datasets]
    elif _is_torchs(dataset, "Subset"):
        shorter.dataset = _cut(dataset.dataset, length, last)
    else:
        shorter.transform = Compose([*list(dataset.transform.transforms)[:-length], last])
    return shorter


class _Unconverting:
    def __init__(self, ending: Compose) -> None:
        convert, *normalize = ending.transforms
        self._ending, self._is_planar = ending, type(convert) is ToTensor
        mean, std = (normalize[0].mean, normalize[0].std) if normalize else (0.0, 1.0)
        is_float32 = not self._is_planar or require("torch").get_default_dtype() is require("torch").float32
        self._statistics = {channels: is_float32 and kernel_statistics(mean, std, channels) for channels in (1, 3)}

    def __call__(self, image: Any) -> Any:
        pixels = arrays.rendered(image)
        statistics = pixels is not None and self._statistics[pixels.shape[2]]
        return arrays.Unconverted(pixels, statistics, self._is_planar) if statistics else self._ending(image)  # type: ignore[arg-type]
