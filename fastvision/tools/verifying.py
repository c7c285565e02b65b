"""Our pixels, random draws and labels beside torchvision's, on a user's files."""

import io
import os
import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from tqdm import tqdm

from fastvision import randomness, transforms
from fastvision.datasets import ImageFolder
from fastvision.frameworks import require
from fastvision.image import arrays, gpu, upright
from fastvision.structures import leaves
from fastvision.tools import importing, pictures, pipelines

_MAX_MEAN, _NEAR, _MIN_NEAR_SHARE = 0.5, 2.01, 0.999  # the pixel contract's widest bound; 0.01 is for float rounding


def _torchvisions() -> Any:
    """Its transforms, with stand-ins for the names that only ours have."""
    additions = {
        "MultiView": pipelines.as_views,
        "Transform": transforms.Transform,
        "transform_class": transforms.transform_class,
    }
    return importing.changed(pipelines.torchvisions(), **additions)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """As a script of one process would be, whatever the environment says of ranks."""
    with randomness.borrowed_globals(seed), randomness.samples():
        randomness.begin_sample_on_globals(seed)
        yield


def _outcome(transform: Any, image: Any, seed: int) -> tuple[Any, tuple[float, float]]:
    """The result, and the next number from each generator that torchvision draws from."""
    with _seeded(seed):
        return transform(image), (require("torch").rand(1).item(), random.random())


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


def _stock_image(image: Any) -> Image.Image:
    with warnings.catch_warnings(action="ignore"):
        return (
            Image.open(io.BytesIO(image.file[0])).convert("RGB") if image.file else Image.fromarray(np.asarray(image))
        )


def _difference(found: Any, expected: Any, normalisation: pictures.Normalisation) -> np.ndarray:
    """Of all values of all views, in levels."""
    sides = [pictures.pictures_in(result, normalisation) for result in (found, expected)]
    shapes = [[view.shape for view in views] for views in sides]
    if shapes[0] != shapes[1]:
        raise ValueError(f"our result has the shapes {shapes[0]}, and torchvision's {shapes[1]}")
    return np.concatenate([np.abs(own - other).ravel() for own, other in zip(*sides, strict=True)])


def _agreement_on_device(renderer: gpu.Renderer, transform: Any, image: Any, seed: int) -> bool | None:
    """Whether the device gives the CPU's bytes; None if the transform leaves it nothing to render."""
    with _seeded(seed), arrays.deferring(stand_ins=transforms.inspection.foreign_step(transform) is not None):
        views = [view for leaf in leaves(transform(image)) if (view := arrays.unrendered(leaf))]
    if not views:
        return None
    tensors = renderer.render_now([views])
    return all(np.array_equal(tensor[0].cpu(), view.array()) for tensor, view in zip(tensors, views, strict=True))


def verify(dataset: Any, recipe: str, count: int, seed: int, device: str | None = None) -> dict[str, Any]:
    """Runs some images through torchvision's transform and through ours, each from the same seed.

    Args:
        dataset: One of ours, without a transform.
        recipe: The name of a pipeline, or a user's as module:name.
        count: How many images to compare.
        seed: Chooses them, and the parameters.
        device: A GPU whose renderer to compare with the CPU's as well.

    Returns:
        What `fastvision verify --json` prints.
    """
    theirs, ours = pipelines.pipeline(_torchvisions(), recipe), pipelines.pipeline(transforms, recipe)
    normalisation, renderer = pictures.normalisation_of(theirs), device and gpu.Renderer(device)
    # Each side turns a photograph upright in its own way.
    turns, dataset.apply_exif_orientation = dataset.apply_exif_orientation, False
    rows: list[dict[str, Any]] = []
    failures, other_draws, on_device = [], [], []
    for index in tqdm(pictures.spread_over(len(dataset), count, seed), "Comparing", unit="image", disable=None):
        name = f"sample {index}"
        try:
            image = dataset[index][0]
            name, stock_image = image.file[1] if image.file else name, _stock_image(image)
            if turns:
                image, stock_image = upright(image), ImageOps.exif_transpose(stock_image)
            if renderer:
                on_device.append((name, _agreement_on_device(renderer, ours, image.copy(), seed + index)))
            expected, expected_draws = _outcome(theirs, stock_image, seed + index)
            found, draws = _outcome(ours, image, seed + index)
            if draws != expected_draws:
                other_draws.append(name)
            difference = _difference(found, expected, normalisation)
        except Exception as error:
            failures.append(f"{name}: {type(error).__name__}: {error}")
            continue
        spread = {"largest": round(float(difference.max()), 2), "mean": round(float(difference.mean()), 4)}
        rows.append({"file": name, **spread, "share_within_2": float((difference <= _NEAR).mean())})
    outside = [row for row in rows if not (row["mean"] < _MAX_MEAN and row["share_within_2"] >= _MIN_NEAR_SHARE)]
    labels = _label_differences(dataset)
    device_differences = [name for name, agrees in on_device if agrees is False]
    rendered_on_device = sum(agrees is not None for _, agrees in on_device)
    if on_device and not rendered_on_device:
        failures.append(
            f"Nothing was left for {device} to render. End the transform with a conversion of fastvision's."
        )
    return {
        "passed": not (outside or failures or labels or other_draws or device_differences),
        "compared": len(rows),
        "identical": sum(row["largest"] == 0 for row in rows),
        "largest_difference": max((row["largest"] for row in rows), default=0),
        "mean_difference": sum(row["mean"] for row in rows) / max(len(rows), 1),
        "outside_the_contract": sorted(outside, key=lambda row: -row["mean"]),
        "draw_differences": other_draws,
        "rendered_on_device": rendered_on_device,
        "device_differences": device_differences,
        "failures": failures,
        "label_differences": labels,
    }
