"""What a loader can tell about a dataset by looking at it. Types must match exactly, as a subclass may do anything."""

import os
import statistics
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from fastvision.datasets.shards import ShardedDataset
from fastvision.datasets.vision import StandardTransform, VisionDataset
from fastvision.frameworks import is_tensor, loaded
from fastvision.image import open_image
from fastvision.transforms.inspection import foreign_step, uses_torch_generator

_SMALL_FILE_BYTES = 12_000  # a JPEG file of about 160 px
_MANY_FILES = 2000  # fewer are loaded in the time that processes take to start
_MEASURED_FILES = 16


def is_torchs(value: Any, *names: str) -> bool:
    """Whether its type is one of these of `torch.utils.data`."""
    data = loaded("torch.utils.data")
    return bool(data) and any(type(value) is getattr(data, name) for name in names)


def is_ours(value: Any) -> bool:
    return type(value).__module__.startswith("fastvision.")


def is_iterable(dataset: Any) -> bool:
    """Whether the dataset is a stream, as opposed to map-style."""
    data = loaded("torch.utils.data")
    if (data and isinstance(dataset, data.IterableDataset)) or type(dataset).__name__ == "IterableDataset":
        return True
    if hasattr(dataset, "__getitem__"):
        return False
    if isinstance(dataset, Iterator) or not isinstance(dataset, Iterable):
        raise TypeError(
            f"dataset must support dataset[index], or iter() in every epoch; a {type(dataset).__name__} does not"
        )
    return True


def length_of(value: Any) -> int | None:
    """None if it has none. Wrappers such as BatchSampler have a `__len__` even if what they wrap does not."""
    try:
        return len(value)
    except (TypeError, NotImplementedError):
        return None


def parts_of(dataset: Any) -> list[Any]:
    """The datasets inside any Subset and ConcatDataset."""
    if is_torchs(dataset, "ConcatDataset"):
        return [part for inner in dataset.datasets for part in parts_of(inner)]
    return parts_of(dataset.dataset) if is_torchs(dataset, "Subset") else [dataset]


def part_with(dataset: Any, index: int) -> Any:
    """The one of `parts_of(dataset)` that has this sample."""
    if is_torchs(dataset, "ConcatDataset"):
        index = int(index) % len(dataset)
        number = bisect_right(dataset.cumulative_sizes, index)
        return part_with(dataset.datasets[number], index - (dataset.cumulative_sizes[number - 1] if number else 0))
    return part_with(dataset.dataset, dataset.indices[index]) if is_torchs(dataset, "Subset") else dataset


def reads_batches(dataset: Any) -> bool:
    """Whether it has a `__getitems__` that is more than a loop."""
    return reads_batches(dataset.dataset) if is_torchs(dataset, "Subset") else bool(getattr(dataset, "__getitems__", 0))


def is_container(dataset: Any) -> bool:
    """Whether it only holds its samples."""
    return type(dataset) in (list, tuple, range, np.ndarray) or is_torchs(dataset, "TensorDataset")


def foreign_code(dataset: Any) -> str | None:
    """The name of something in it that may use global generators, hold the GIL or not be thread-safe."""
    for part in parts_of(dataset):
        if is_container(part):
            continue
        if not (is_ours(part) and isinstance(part, VisionDataset)) or is_iterable(part):
            return type(part).__qualname__
        if name := next(filter(None, map(foreign_step, _steps_of(part))), None):
            return name
    return None


def draws_from_torch(dataset: Any) -> bool:
    """Whether a pipeline without foreign code still uses torch's global generator, as v2 transforms do."""
    parts = [part for part in parts_of(dataset) if isinstance(part, VisionDataset)]
    return any(uses_torch_generator(step) for part in parts for step in _steps_of(part))


def has_light_samples(dataset: Any) -> bool:
    """Whether its images are in memory, or are many small files. Loading them is then mostly Python."""
    parts = parts_of(dataset)
    if not all(map(is_ours, parts)):
        return False
    on_disk = [part for part in parts if not hasattr(part, "data")]
    return not on_disk or (len(dataset) >= _MANY_FILES and all(map(_has_small_files, on_disk)))


def _has_small_files(dataset: Any) -> bool:
    if isinstance(dataset, ShardedDataset):
        return dataset.stored_bytes < _SMALL_FILE_BYTES * len(dataset)
    if not hasattr(dataset, "path_at"):
        return False
    try:
        indices = range(0, len(dataset), len(dataset) // _MEASURED_FILES + 1)
        return statistics.mean(os.path.getsize(dataset.path_at(index)) for index in indices) < _SMALL_FILE_BYTES
    except (OSError, ValueError, TypeError):  # loading the sample will say what is wrong with it
        return False


def has_unforkable_tensors(dataset: Any) -> bool:
    """Whether its own attributes, or a list's first sample, have tensors that are on a device or need gradients."""
    for part in parts_of(dataset):
        values = part[:1] if type(part) in (list, tuple) else [part, *getattr(part, "__dict__", {}).values()]
        firsts = [first for value in values for first in (value[:1] if type(value) in (list, tuple) else [value])]
        if any(is_tensor(first) and (first.requires_grad or not first.is_cpu) for first in firsts):
            return True
    return False


def images_in_memory(dataset: Any) -> np.ndarray | None:
    """The one array that has all its images, as for CIFAR."""
    part, *others = parts_of(dataset)
    images = getattr(part, "data", None) if is_ours(part) and not others else None
    images = images.numpy() if images is not None and is_tensor(images) else images
    return images if isinstance(images, np.ndarray) else None


def _steps_of(dataset: VisionDataset) -> list[Any]:
    joint, read = dataset.transforms, getattr(dataset, "loader", open_image)
    steps = [dataset.transform, dataset.target_transform, None if read is open_image else read]
    return [*steps, None if type(joint) is StandardTransform else joint]
