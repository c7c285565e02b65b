"""From labels to a distribution over the classes for each image: label smoothing, MixUp and CutMix.

A batch is NumPy arrays, or torch tensors on a GPU. It stays where it is, and none of its values is read.
"""

import math
from typing import Any

import numpy as np

from fastvision.frameworks import is_tensor, require
from fastvision.recipes.config import Config
from fastvision.recipes.engine import Array, Batch


def _library(array: Array) -> Any:
    return require("torch") if is_tensor(array) else np


def one_hot(labels: Array, class_count: int) -> Array:
    """A row of float32 for each label.

    Args:
        labels: Integers below `class_count`.
        class_count: The length of a row.
    """
    library = _library(labels)
    is_class = labels[:, None] == library.arange(class_count, device=labels.device)
    return library.asarray(is_class, dtype=library.float32, device=labels.device)


def augmented(images: Array, labels: Array, class_count: int, config: Config, seed: int) -> Batch:
    """A training batch. Each image is mixed with its neighbour; with both kinds of mixing on, a batch gets one.

    Args:
        images: NHWC floats, which are not changed.
        labels: Their classes.
        class_count: The length of a target.
        config: Has the smoothing and the two alphas.
        seed: Of this batch's draws.
    """
    smoothing, library = config.label_smoothing, _library(images)
    targets = one_hot(labels, class_count) * (1 - smoothing) + smoothing / class_count
    if not (config.mixup_alpha or config.cutmix_alpha):
        return images, targets
    random = np.random.default_rng(seed)
    if config.cutmix_alpha and (not config.mixup_alpha or random.random() < 0.5):
        side = math.sqrt(1 - random.beta(config.cutmix_alpha, config.cutmix_alpha))
        rows, columns = (_span(random, size, side) for size in images.shape[1:3])
        patches = library.roll(images[:, rows, columns], 1, 0)
        images = library.asarray(images, copy=True, device=images.device)
        images[:, rows, columns] = patches
        kept = 1 - math.prod(patches.shape) / math.prod(images.shape)
    else:
        kept = random.beta(config.mixup_alpha, config.mixup_alpha)
        images = kept * images + (1 - kept) * library.roll(images, 1, 0)
    return images, kept * targets + (1 - kept) * library.roll(targets, 1, 0)


def _span(random: np.random.Generator, size: int, share: float) -> slice:
    middle, half = int(random.integers(size)), int(size * share / 2)
    return slice(max(middle - half, 0), middle + half)
