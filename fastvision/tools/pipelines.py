"""Named pipelines and users' own transforms, built from any package with torchvision's names."""

import importlib.util
import random
from collections.abc import Callable
from typing import Any

from PIL import Image, ImageFilter

from fastvision.frameworks import require
from fastvision.tools import importing

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BASIC = ("train", "validation")  # which every peer can run
RECIPES = (*BASIC, "randaugment", "simclr", "dino")


def check_recipe(recipe: str) -> None:
    """Raises unless `recipe` is the name of a pipeline, or module:name."""
    if recipe not in RECIPES and not importing.is_reference(recipe):
        raise ValueError(f"Unknown recipe {recipe!r}. Use one of {', '.join(RECIPES)}, or your own as module:name.")


def torchvisions() -> Any:
    """torchvision's transforms, with the nearest thing to the one name that only ours have."""
    transforms = require("torchvision.transforms")
    return importing.changed(transforms, ToArray=transforms.ToTensor, v2=require("torchvision.transforms.v2"))


def as_views(pipelines: list[Any]) -> Callable[[Any], list[Any]]:
    return lambda image: [pipeline(image) for pipeline in pipelines]


def pipeline(T: Any, recipe: str, ending: list[Any] | None = None) -> Any:
    """A transform, built from one package's classes.

    Args:
        T: The package, with the names of `torchvision.transforms`.
        recipe: The name of a pipeline, or the user's own as module:name.
        ending: Steps in place of a named pipeline's conversion to floats and its Normalize.
    """
    check_recipe(recipe)
    if recipe not in RECIPES:
        own = importing.load(recipe, T)
        if not callable(own) or isinstance(own, type):
            raise ValueError(f"{recipe} is not a transform. Name an instance, such as a Compose, or a function.")
        return own
    if ending is None:
        ending = [T.ToTensor() if importlib.util.find_spec("torch") else T.ToArray(), T.Normalize(MEAN, STD)]
    training = [T.RandomResizedCrop(224), T.RandomHorizontalFlip()]

    def colour(*jitter: float) -> list[Any]:
        return [T.RandomApply([T.ColorJitter(*jitter)], 0.8), T.RandomGrayscale(0.2)]

    def dino_view(size: int, scale: tuple[float, float], blur_chance: float, *more: Any) -> Any:
        on_tensors = T.GaussianBlur(9)

        def blur(image: Any) -> Any:
            """Pillow's, as in DINO's own code."""
            is_pillow = isinstance(image, Image.Image)
            return image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2))) if is_pillow else on_tensors(image)

        geometry = [T.RandomResizedCrop(size, scale, interpolation=3), T.RandomHorizontalFlip()]
        return T.Compose([*geometry, *colour(0.4, 0.4, 0.2, 0.1), T.RandomApply([blur], blur_chance), *more, *ending])

    match recipe:
        case "train":
            return T.Compose([*training, *ending])
        case "validation":
            return T.Compose([T.Resize(256), T.CenterCrop(224), *ending])
        case "randaugment":
            return T.Compose([*training, T.RandAugment(), *ending, T.RandomErasing(0.25)])
        case "simclr":
            blur = T.RandomApply([T.GaussianBlur(23)])
            return as_views([T.Compose([*training, *colour(0.8, 0.8, 0.8, 0.2), blur, *ending])] * 2)
    large = [dino_view(224, (0.4, 1), 1), dino_view(224, (0.4, 1), 0.1, T.RandomSolarize(128, 0.2))]
    return as_views(large + [dino_view(96, (0.05, 0.4), 0.5)] * 8)
