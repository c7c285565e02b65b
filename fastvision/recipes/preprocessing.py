"""From an image to a model's input. Both frameworks get the same NHWC batches."""

from typing import Any

from fastvision import transforms as T
from fastvision.recipes.config import Config
from fastvision.recipes.models import MEAN, STD


def description(config: Config) -> dict[str, Any]:
    """The steps of validation and prediction, in their order. The resize is bilinear and antialiased.

    Args:
        config: A run's settings.
    """
    size = config.image_size
    return {
        "apply_exif_orientation": bool(config.apply_exif_orientation),
        "resize": round(size / 0.875) if config.augmentation == "crop_flip" else [size, size],
        "center_crop": size,
        "scale": 1 / 255,
        "mean": list(MEAN),
        "std": list(STD),
    }


def transform_for(config: Config, is_training: bool) -> T.Compose:
    """The transform for a dataset that has already turned its images upright.

    Args:
        config: A run's settings.
        is_training: Whether to augment.
    """
    size = config.image_size
    resize = T.Resize(description(config)["resize"])
    steps: list[Any]
    if is_training and config.augmentation == "crop_flip":
        steps = [T.RandomResizedCrop(size), T.RandomHorizontalFlip()]
    elif is_training and config.augmentation == "shift_flip":
        steps = [resize, T.RandomCrop(size, size // 8), T.RandomHorizontalFlip()]
    else:
        steps = [resize, T.CenterCrop(size)]
    if config.dataset.endswith("mnist"):
        steps.append(T.Grayscale(3))
    return T.Compose([*steps, T.ToArray(), T.Normalize(MEAN, STD)])
