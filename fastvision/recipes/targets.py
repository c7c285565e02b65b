"""From labels to a distribution over the classes for each image: label smoothing, MixUp and CutMix."""

import math
from typing import Any

import numpy as np

from fastvision.recipes.config import Config


def one_hot(labels: np.ndarray, classes: int) -> np.ndarray:
    if labels.min() < 0 or labels.max() >= classes:
        raise ValueError(f"num_classes={classes}, but the data has labels from {labels.min()} to {labels.max()}")
    return (labels[:, None] == np.arange(classes)).astype(np.float32)


def augmented(images: np.ndarray, labels: np.ndarray, classes: int, config: Config, seed: int) -> tuple[Any, Any]:
    """Each image is mixed with its neighbour in the batch. With both kinds on, a batch gets one of them."""
    targets = one_hot(labels, classes) * (1 - config.label_smoothing) + config.label_smoothing / classes
    if not (config.mixup_alpha or config.cutmix_alpha):
        return images, targets
    random = np.random.default_rng(seed)
    if config.cutmix_alpha and (not config.mixup_alpha or random.random() < 0.5):
        side = math.sqrt(1 - random.beta(config.cutmix_alpha, config.cutmix_alpha))
        rows, columns = (_span(random, size, side) for size in images.shape[1:3])
        images, patches = images.copy(), np.roll(images[:, rows, columns], 1, 0)
        images[:, rows, columns] = patches
        kept = 1 - patches.size / images.size
    else:
        kept = random.beta(config.mixup_alpha, config.mixup_alpha)
        images = kept * images + (1 - kept) * np.roll(images, 1, 0)
    return images, kept * targets + (1 - kept) * np.roll(targets, 1, 0)


def _span(random: np.random.Generator, size: int, share: float) -> slice:
    middle, half = int(random.integers(size)), int(size * share / 2)
    return slice(max(middle - half, 0), middle + half)
