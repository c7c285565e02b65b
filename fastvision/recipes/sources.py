"""Opening the datasets that a recipe names, and finding their classes."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fastvision.datasets import CifarDataset, IdxDataset, Layout, Split, TFRecordDataset, is_url, read_layout, shown
from fastvision.datasets.folder import IMG_EXTENSIONS
from fastvision.recipes import downloads, labels
from fastvision.recipes.config import Config

_RELEASED_SPLITS = "val", "validation", "valid", "test"  # the only folders that 0.1 validated on
_SAMPLED_LABELS = 2000
_MAX_CLASSES = 1 << 20


@dataclass(frozen=True)
class Source:
    """A dataset that gives (image, class index) and has no transform yet.

    Args:
        dataset: One of fastvision's.
        name: What to call it in messages.
    """

    dataset: Any
    name: str


@dataclass(frozen=True)
class Sources:
    """A recipe's data, as it lies on disk.

    Args:
        training: Everything, if the data is not divided.
        validation: The data's own part for validation, if it has one.
        classes: The names, or the indices as text if the data has none.
    """

    training: Source
    validation: Source | None
    classes: list[str]


def open_sources(config: Config) -> Sources:
    """The datasets of a recipe. MNIST and CIFAR are downloaded if they are missing.

    Args:
        config: With `split_by="position"` only the files that 0.1 read are taken, so that positions are the same.
    """
    if config.dataset != "images":
        return _published(config)
    if config.dataset_path is None:
        raise ValueError("Pass --dataset-path, or --synthetic-data to run without data")
    layout = _layout(config, config.dataset_path)
    training = _opened(config, layout.training)
    validation = None
    if layout.validation:
        validation = _opened(config, layout.validation, getattr(training.dataset, "class_to_idx", None))
    if getattr(training.dataset, "classes", None):
        return Sources(training, validation, _own_classes(config, training, validation))
    sources = [source for source in (training, validation) if source]
    return Sources(training, validation, _shard_classes(config, sources, _labels_file(config, layout.training)))


def _published(config: Config) -> Sources:
    folder = downloads.fetched(config.dataset, Path(config.dataset_path or "data"))
    parts: list[IdxDataset | CifarDataset]
    if config.dataset.endswith("mnist"):
        parts = [IdxDataset(folder, train) for train in (True, False)]
    else:
        parts = [CifarDataset(folder, train, fine=config.dataset == "cifar100") for train in (True, False)]
    training = Source(parts[0], f"the training set of {config.dataset}")
    validation = Source(parts[1], f"the test set of {config.dataset}")
    return Sources(training, validation, _own_classes(config, training, None))


def _layout(config: Config, path: str) -> Layout:
    is_as_released = config.split_by == "position"
    layout = read_layout(path, "classes" if is_as_released or config.layout == "classes" else "auto")
    if layout.training.kind == "masks":
        raise ValueError(f"{shown(path)} holds masks, but a recipe trains a classifier")
    if not layout.training.has_labels:
        raise ValueError(
            f"The images in {shown(layout.training.location)} have no labels. Put them in a folder for each class."
        )
    other = layout.validation
    has_own_folder = other and other.location != layout.training.location
    if is_as_released and other and has_own_folder and os.path.basename(other.location) not in _RELEASED_SPLITS:
        return Layout({"train": layout.training})
    return layout


def _opened(config: Config, split: Split, class_to_idx: dict[str, int] | None = None) -> Source:
    turns_upright, extensions = config.apply_exif_orientation, None
    if config.split_by == "position":
        turns_upright, extensions = turns_upright or None, IMG_EXTENSIONS  # 0.1 let a pack decide
    dataset = split.open(apply_exif_orientation=turns_upright, class_to_idx=class_to_idx, extensions=extensions)
    place = shown(split.location)
    return Source(dataset, place if split.name == "all" else f"the {split.name} split in {place}")


def _own_classes(config: Config, training: Source, validation: Source | None) -> list[str]:
    names = [str(name) for name in training.dataset.classes]
    if validation and list(map(str, getattr(validation.dataset, "classes", None) or names)) != names:
        raise ValueError(f"{training.name} and {validation.name} have different classes. Pack them with one class map.")
    if config.num_classes not in (None, len(names)):
        raise ValueError(f"num_classes={config.num_classes}, but {training.name} has {len(names)} classes")
    return names


def _labels_file(config: Config, split: Split) -> Path | None:
    if config.labels_file:
        return Path(config.labels_file)
    if is_url(split.location) or config.split_by == "position":
        return None
    places = [Path(split.location), Path(str(config.dataset_path))]
    paths = ((place if place.is_dir() else place.parent) / labels.FILE_NAME for place in places)
    return next(filter(Path.is_file, paths), None)


@dataclass(frozen=True)
class _ClassIndex:
    """Checks each label as it is loaded, as reading a whole batch's would have to wait for the GPU."""

    first: int
    count: int
    origin: str

    def __call__(self, label: object) -> int:
        if not isinstance(label, int) or not 0 <= label - self.first < self.count:
            raise ValueError(
                f"A sample has the label {label!r:.40}, but by {self.origin} they go from {self.first} to "
                f"{self.first + self.count - 1}. Correct that, or pass --first-label."
            )
        return label - self.first


def _shard_classes(config: Config, sources: list[Source], labels_file: Path | None) -> list[str]:
    """Shards store numbers. This finds their names, and makes the datasets give them from 0."""
    training, first = sources[0], config.first_label
    usual_first = getattr(training.dataset, "first_label", 0)
    for source in sources:
        if isinstance(source.dataset, TFRecordDataset):
            source.dataset.first_label = 0
    if labels_file:
        names, stated_first = labels.read_labels(labels_file)
        if config.num_classes not in (None, len(names)):
            raise ValueError(f"num_classes={config.num_classes}, but {labels_file} names {len(names)} classes")
        if first is None:
            first = _first_label(training, len(names), labels_file) if stated_first is None else stated_first
        origin = str(labels_file)
    else:
        first = usual_first if first is None else first
        count = config.num_classes or max(_stored_labels(training, everywhere=True)) + 1 - first
        if not 2 <= count <= _MAX_CLASSES:
            raise ValueError(
                f"The labels in {training.name} end at {first + count - 1}, and are taken to start at {first}, which "
                f"is not 2 to {_MAX_CLASSES} classes. Correct them, or pass --first-label."
            )
        names = list(map(str, range(count)))
        origin = f"num_classes={count}"
    class_index = _ClassIndex(first, len(names), origin)
    for source in sources:
        source.dataset.target_transform = class_index
        for label in _stored_labels(source, everywhere=False):
            class_index(label)
    return names


def _stored_labels(source: Source, everywhere: bool) -> set[int]:
    count = len(source.dataset)
    found = set()
    for index in range(0, count, 1 if everywhere else count // _SAMPLED_LABELS + 1):
        if not isinstance(label := source.dataset.target_at(index), int):
            raise ValueError(f"A recipe needs a class number for each image, but {source.name} has {label!r:.40}")
        found.add(label)
    return found


def _first_label(source: Source, class_count: int, labels_file: Path) -> int:
    """Some tools count from 0 and some from 1. The first or the last class's label tells which."""
    for everywhere in (False, True):
        found = _stored_labels(source, everywhere)
        if min(found) <= 0:
            return 0
        if max(found) >= class_count:
            return 1
    raise ValueError(
        f"The labels in {source.name} go from {min(found)} to {max(found)}, so the first of the {class_count} lines of "
        f"{labels_file} may be for label 0 or 1. Pass --first-label 0 or --first-label 1."
    )
