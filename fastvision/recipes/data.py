"""A run's datasets and their transforms. Both frameworks get the same NHWC batches."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastvision import transforms as T
from fastvision.datasets import ImageFolder, SegmentationImageFolder
from fastvision.datasets.opening import find_splits, open_dataset
from fastvision.datasets.small import CifarDataset, IdxDataset
from fastvision.datasets.storage import shown
from fastvision.recipes.config import Config

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_CHECKED_LABELS = 2000


@dataclass
class Part:
    """Some of a dataset's samples."""

    dataset: Any
    indices: Any

    def __len__(self) -> int:
        return len(self.indices)


@dataclass
class Data:
    training: Part | None
    validation: Part | None
    classes: list[str]


def preprocessing(config: Config) -> dict[str, Any]:
    """What validation does to an RGB image: an antialiased bilinear resize, a central crop, and normalisation."""
    size = config.image_size
    resize = round(size / 0.875) if config.augmentation == "crop_flip" else [size, size]
    return {"resize": resize, "center_crop": size, "scale": 1 / 255, "mean": list(MEAN), "std": list(STD)}


def transform_for(config: Config, is_training: bool) -> T.Compose:
    size = config.image_size
    geometry: list[Any] = [T.Resize(preprocessing(config)["resize"]), T.CenterCrop(size)]
    if is_training and config.augmentation == "crop_flip":
        geometry = [T.RandomResizedCrop(size), T.RandomHorizontalFlip()]
    elif is_training and config.augmentation == "shift_flip":
        geometry = [geometry[0], T.RandomCrop(size, size // 8), T.RandomHorizontalFlip()]
    as_rgb = [T.Grayscale(3)] * config.dataset.endswith("mnist")
    return T.Compose([*geometry, *as_rgb, T.ToArray(), T.Normalize(MEAN, STD)])


def load(config: Config) -> Data:
    if config.synthetic_data:
        return Data(None, None, list(map(str, range(config.num_classes or 10))))
    if config.dataset_path is None:
        raise ValueError("Pass --dataset-path, or --synthetic-data to run without data")
    training, validation = open_parts(config, config.dataset_path)
    if isinstance(training, SegmentationImageFolder):
        raise ValueError(f"{config.dataset_path} holds masks, but a recipe trains a classifier")
    classes = _classes(config, training, validation)
    parts = [np.arange(len(training)), np.arange(0 if validation is None else len(validation))]
    if validation is None:
        order = np.random.default_rng(config.seed).permutation(len(training))
        held_out = round(config.validation_share * len(training))
        parts, validation = [np.sort(order[held_out:]), np.sort(order[:held_out])], copy.copy(training)
    if config.validation and not len(parts[1]):
        raise ValueError(
            f"validation_share={config.validation_share} holds out none of {len(training)} images. Raise it."
        )
    training.transform, validation.transform = transform_for(config, True), transform_for(config, False)
    return Data(Part(training, parts[0]), Part(validation, parts[1]), classes)


def open_parts(config: Config, path: str) -> tuple[Any, Any]:
    if config.dataset.endswith("mnist"):
        return IdxDataset(path, True), IdxDataset(path, False)
    if config.dataset.startswith("cifar"):
        training, validation = (CifarDataset(path, train, fine=config.dataset == "cifar100") for train in (True, False))
        return training, validation
    training_place, *others = find_splits(path).values()
    training = open_dataset(training_place)
    options: Any = {"class_to_idx": training.class_to_idx} if isinstance(training, ImageFolder) else {}
    return training, open_dataset(others[0], **options) if others else None


def _classes(config: Config, training: Any, validation: Any) -> list[str]:
    where, names = shown(str(config.dataset_path)), [str(name) for name in getattr(training, "classes", ())]
    if names and [str(name) for name in getattr(validation, "classes", None) or names] != names:
        raise ValueError(
            f"The training and validation data in {where} have different classes. Pack them with one class map."
        )
    if names and config.num_classes not in (None, len(names)):
        raise ValueError(f"num_classes={config.num_classes}, but {where} has {len(names)} classes")
    if names:
        return names
    # Shards have no list of classes. With a stated number, a sample of their labels is checked now and the rest in use.
    step = len(training) // _CHECKED_LABELS + 1 if config.num_classes else 1
    labels = [training._target(*training._locate(index)) for index in range(0, len(training), step)]
    if not all(isinstance(label, int) and 0 <= label < (config.num_classes or 1 << 20) for label in labels):
        raise ValueError(
            f"num_classes={config.num_classes}, but the labels in {where} go from {min(labels)} to {max(labels)}"
        )
    return list(map(str, range(config.num_classes or max(labels) + 1)))
