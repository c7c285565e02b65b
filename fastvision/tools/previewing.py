"""A grid of augmented samples, with their labels, masks and boxes."""

import colorsys
import inspect
import math
import os
from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from numbers import Integral
from typing import Any, Literal

import numpy as np
from PIL import Image, ImageDraw, ImageOps
from tqdm import tqdm

from fastvision import transforms
from fastvision.datasets import read_layout
from fastvision.datasets.originals import attribute_of, untransformed
from fastvision.datasets.vision import Indexed
from fastvision.frameworks import loaded, require
from fastvision.image import upright
from fastvision.randomness import borrowed_globals
from fastvision.structures import leaves
from fastvision.tools import captions, importing, pictures, pipelines

SIDE, _GAP = 224, 4
_IGNORED = 255  # in a mask, by convention


def _colour(number: int) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(number * 0.618 % 1, 0.9, 1))


def _is_a(value: Any, kind: str) -> bool:
    kinds = loaded("torchvision.tv_tensors")
    return bool(kinds) and isinstance(value, getattr(kinds, kind))


def _marked(target: Any, image: Image.Image) -> Any:
    """Masks and boxes as the types that v2 moves along with the image; None if the target has neither."""
    if any(_is_a(part, "TVTensor") for part in leaves(target)):
        return target
    if isinstance(target, Image.Image):
        return require("torchvision.tv_tensors").Mask(target)
    if isinstance(target, dict) and "boxes" in target:
        boxes, layout = target["boxes"], "XYXY"
    elif isinstance(target, list) and target and all(isinstance(part, dict) and "bbox" in part for part in target):
        boxes, layout = [part["bbox"] for part in target], "XYWH"  # COCO's
    else:
        return None
    boxes = np.asarray(boxes, np.float32).reshape(-1, 4)
    boxes = require("torchvision.tv_tensors").BoundingBoxes(boxes, format=layout, canvas_size=image.size[::-1])
    return (target if isinstance(target, dict) else {}) | {"boxes": boxes}


def _takes_two(transform: Any) -> bool:
    try:
        inspect.signature(getattr(transform, "forward", transform)).bind(None, None)
    except TypeError:
        return False
    return True


class _Augmenter:
    def __init__(self, pipeline: str) -> None:
        self._name, self.transform = pipeline, pipelines.pipeline(transforms, pipeline)

    def __call__(self, image: Any, target: Any) -> tuple[Any, Any]:
        is_named, marked = self._name in pipelines.RECIPES, _marked(target, image)
        if marked is None:
            return self.transform(image), target
        joint = pipelines.pipeline(transforms.v2, self._name, []) if is_named else self.transform
        if not _takes_two(joint) or self._name == "randaugment":
            raise ValueError(
                f"{self._name} would move an image away from its masks or boxes. Use train, validation, a v2 "
                "transform, or a function of (image, target)."
            )
        return joint(image, marked if isinstance(joint, transforms.v2.Transform) else target)


def _with_mask(picture: Image.Image, mask: np.ndarray) -> Image.Image:
    if mask.ndim == 3 and len(mask) != 1:  # a layer for each object
        mask = (mask.astype(bool) * np.arange(1, len(mask) + 1)[:, None, None]).max(0, initial=0)
    mask = mask.reshape(mask.shape[-2:])
    if mask.shape != picture.size[::-1]:
        raise ValueError(f"A mask of shape {mask.shape} came with an image of {picture.size[::-1]}. Transform both.")
    pixels = np.array(picture)
    for number in np.unique(mask[mask != 0]).tolist():
        colour = np.array((255,) * 3 if number == _IGNORED else _colour(number))
        pixels[mask == number] = (pixels[mask == number] + colour) // 2
    return Image.fromarray(pixels)


def _tile(levels: np.ndarray, target: Any) -> Image.Image:
    channels = levels[:, :, :3] if levels.shape[2] >= 3 else levels[:, :, :1].repeat(3, 2)
    picture = Image.fromarray(channels.round().clip(0, 255).astype(np.uint8))
    is_array = getattr(target, "ndim", 0) >= 2 and tuple(target.shape[-2:]) == levels.shape[:2]
    parts = leaves(target if is_array or isinstance(target, Image.Image) else _marked(target, picture))
    for mask in (part for part in parts if is_array or isinstance(part, Image.Image) or _is_a(part, "Mask")):
        picture = _with_mask(picture, np.asarray(mask))
    scale = SIDE / max(picture.size)
    size = [max(round(side * scale), 1) for side in picture.size]
    picture = picture.resize(size, Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BILINEAR)  # type: ignore[arg-type]
    for boxes in (part for part in parts if _is_a(part, "BoundingBoxes")):
        corners = transforms.v2.functional.convert_bounding_box_format(boxes, new_format="XYXY")
        for number, box in enumerate((corners * scale).tolist(), 1):
            if box[0] < box[2] and box[1] < box[3]:
                ImageDraw.Draw(picture).rectangle(box, outline=_colour(number), width=2)
    return ImageOps.pad(picture, (SIDE, SIDE), color="white")


def _class_names(dataset: Any) -> dict[int, Any]:
    """By index, from the attributes in which datasets usually keep them."""
    for attribute in ("classes", "class_names", "class_to_idx", "categories"):
        names = attribute_of(dataset, attribute)
        if isinstance(names, Mapping) and names:
            is_by_index = all(isinstance(key, Integral) for key in names)
            return dict(names) if is_by_index else {int(index): name for name, index in names.items()}
        if isinstance(names, Collection) and len(names):
            return dict(enumerate(names))
    return {}


def _label(target: Any, names: Mapping[int, Any]) -> str:
    if getattr(target, "ndim", None) == 0:
        target = target.item()
    if isinstance(target, Integral):
        name = names.get(int(target), target)
        return str(name[0] if isinstance(name, tuple | list) and name else name)  # ImageNet lists synonyms
    return str(target) if isinstance(target, str | float) else ""


def open_source(source: str, layout: Literal["auto", "classes", "flat"]) -> Indexed:
    """The dataset that `source` names as module:name, or the training split at that path, read with `layout`."""
    if not importing.is_reference(source):
        return read_layout(source, layout).training.open()
    dataset = importing.load(source)
    if not (hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__") and len(dataset)):
        raise ValueError(f"{source} is not a dataset with a length and samples by index")
    return dataset


def _tiles(
    dataset: Any, pipeline: str | None, count: int, seed: int, is_upright: bool | None
) -> Iterator[tuple[Image.Image, dict[str, Any]]]:
    augment = _Augmenter(pipeline) if pipeline else None
    if augment is None and is_upright is not None:
        raise ValueError(
            "A dataset with its own transforms decides the orientation. Set it there, or pass --transform."
        )
    if is_upright is None:
        is_upright = attribute_of(dataset, "apply_exif_orientation")
    steps = augment.transform if augment else [attribute_of(dataset, name) for name in ("transform", "transforms")]
    normalisation, names = pictures.normalisation_of(steps), _class_names(dataset)
    shows_paths = attribute_of(dataset, "is_unlabelled")
    dataset = untransformed(dataset) if augment else dataset
    for index in tqdm(pictures.spread_over(len(dataset), count, seed), "Drawing", unit="image", disable=None):
        with borrowed_globals(seed + index):
            output, target, *_ = dataset[index]
            if augment:
                output, target = augment(*(map(_upright, (output, target)) if is_upright else (output, target)))
        label = os.path.basename(_label(target, names)) if shows_paths else _label(target, names)
        for view in pictures.pictures_in(output, normalisation):
            yield _tile(view, target), {"index": index, "label": label}


def _upright(value: Any) -> Any:
    return upright(value) if isinstance(value, Image.Image) else value


def preview(
    dataset: Indexed, pipeline: str | None, count: int, seed: int, apply_exif_orientation: bool | None = None
) -> tuple[Image.Image, list[dict[str, Any]]]:
    """A grid of samples, and the index and label that each tile shows.

    Args:
        dataset: The samples.
        pipeline: The name of a pipeline, or module:name, to use in place of the dataset's own transforms.
        count: The most tiles to draw. A sample with several views takes several.
        seed: Chooses the samples and the random parameters.
        apply_exif_orientation: Whether to turn photographs upright before `pipeline`. By default, as the dataset does.
    """
    tiles = list(islice(_tiles(dataset, pipeline, count, seed, apply_exif_orientation), count))
    columns, width, height = math.ceil(math.sqrt(len(tiles))), SIDE + _GAP, SIDE + captions.HEIGHT + _GAP
    grid = Image.new("RGB", (columns * width, math.ceil(len(tiles) / columns) * height), "white")
    for number, (tile, shown) in enumerate(tiles):
        x, y = number % columns * width, number // columns * height
        grid.paste(tile, (x, y))
        grid.paste(captions.caption(f"{shown['index']}  {shown['label']}", SIDE), (x, y + SIDE))
    return grid, [shown for _, shown in tiles]
