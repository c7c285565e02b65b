"""Our pixels and labels beside torchvision's, on a user's files.

Our v1 classes have a random stream of their own. So that both sides get the same parameters, torchvision's classes
draw them here, and on our side they call our functions.
"""

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from PIL import Image
from tqdm import tqdm

from fastvision import transforms
from fastvision.datasets import ImageFolder
from fastvision.datasets.opening import open_first_split
from fastvision.frameworks import require
from fastvision.randomness import borrowed_globals
from fastvision.tools import importing, pictures, pipelines

_ALSO_THEIRS = {"ColorJitter", "GaussianBlur", "ElasticTransform", "AugMix", "InterpolationMode"}
_MAX_MEAN, _NEAR, _MIN_NEAR_SHARE = 0.5, 2.01, 0.999  # the pixel contract's widest bound; 0.01 is for float rounding


def _ours_with_their_draws() -> Any:
    theirs = vars(require("torchvision.transforms"))
    drawing = [name for name in theirs if name.startswith("Random") or "Augment" in name or name in _ALSO_THEIRS]
    return importing.changed(transforms, **{name: theirs[name] for name in drawing})


@contextmanager
def _on_our_functions() -> Iterator[None]:
    modules = [require(f"torchvision.transforms.{name}") for name in ("transforms", "autoaugment")]
    original = modules[0].F
    ours = {name: value for name, value in vars(transforms.functional).items() if name[0] != "_"}
    for module in modules:
        module.F = importing.changed(original, **ours)
    try:
        yield
    finally:
        for module in modules:
            module.F = original


def _label_differences(dataset: Any) -> list[str]:
    if not isinstance(dataset, ImageFolder):
        return []
    theirs = require("torchvision.datasets").ImageFolder(dataset.root, allow_empty=True)
    classes = [
        f"class {name}: ours {dataset.class_to_idx.get(name)}, torchvision's {label}"
        for name, label in theirs.class_to_idx.items()
        if dataset.class_to_idx.get(name) != label
    ]
    own, other = ({os.fspath(path) for path, _ in side.samples} for side in (dataset, theirs))
    return classes + [
        f"{path}: only {'we list' if path in own else 'torchvision lists'} it" for path in sorted(own ^ other)
    ]


def _difference(image: Any, ours: Any, theirs: Any, seed: int) -> np.ndarray:
    """Of all values of all views, in levels."""
    with warnings.catch_warnings(action="ignore"):
        plain = (
            Image.open(io.BytesIO(image.file[0])).convert("RGB") if image.file else Image.fromarray(np.asarray(image))
        )
    with borrowed_globals(seed):
        expected = pictures.pictures_in(theirs(plain), normalisation := pictures.normalisation_of(theirs))
    with borrowed_globals(seed), _on_our_functions():
        found = pictures.pictures_in(ours(image), normalisation)
    shapes = [[view.shape for view in views] for views in (found, expected)]
    if shapes[0] != shapes[1]:
        raise ValueError(f"our result has the shapes {shapes[0]}, and torchvision's {shapes[1]}")
    return np.concatenate([np.abs(own - other).ravel() for own, other in zip(found, expected, strict=True)])


def verify(path: str, recipe: str, count: int, seed: int) -> dict[str, Any]:
    theirs = pipelines.pipeline(pipelines.torchvisions(), recipe)
    ours, dataset = pipelines.pipeline(_ours_with_their_draws(), recipe), open_first_split(path)
    rows: list[dict[str, Any]] = []
    failures = []
    for index in tqdm(pictures.spread_over(len(dataset), count, seed), "Comparing", unit="image", disable=None):
        name = f"sample {index}"
        try:
            image = dataset[index][0]
            name = image.file[1] if image.file else name
            difference = _difference(image, ours, theirs, seed + index)
        except Exception as error:
            failures.append(f"{name}: {type(error).__name__}: {error}")
            continue
        spread = {"largest": round(float(difference.max()), 2), "mean": round(float(difference.mean()), 4)}
        rows.append({"file": name, **spread, "share_within_2": float((difference <= _NEAR).mean())})
    outside = [row for row in rows if not (row["mean"] < _MAX_MEAN and row["share_within_2"] >= _MIN_NEAR_SHARE)]
    labels = _label_differences(dataset)
    return {
        "passed": not (outside or failures or labels),
        "compared": len(rows),
        "identical": sum(row["largest"] == 0 for row in rows),
        "largest_difference": max((row["largest"] for row in rows), default=0),
        "mean_difference": sum(row["mean"] for row in rows) / max(len(rows), 1),
        "outside_the_contract": sorted(outside, key=lambda row: -row["mean"]),
        "failures": failures,
        "label_differences": labels,
    }
