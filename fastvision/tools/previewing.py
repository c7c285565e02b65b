"""A grid of augmented samples, with their labels, masks and boxes."""

import colorsys
import inspect
import math
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageOps
from tqdm import tqdm

from fastvision import transforms
from fastvision.datasets.opening import open_first_split
from fastvision.datasets.originals import attribute_of, untransformed
from fastvision.frameworks import loaded, require
from fastvision.randomness import borrowed_globals
from fastvision.structures import leaves
from fastvision.tools import importing, pictures, pipelines

SIDE, _CAPTION, _GAP = 224, 18, 4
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
    def __init__(self, recipe: str) -> None:
        self._recipe, self.transform = recipe, pipelines.pipeline(transforms, recipe)

    def __call__(self, image: Any, target: Any) -> tuple[Any, Any]:
        is_named, marked = self._recipe in pipelines.RECIPES, _marked(target, image)
        if marked is None:
            return self.transform(image), target
        joint = pipelines.pipeline(transforms.v2, self._recipe, []) if is_named else self.transform
        if not _takes_two(joint) or self._recipe == "randaugment":
            raise ValueError(
                f"{self._recipe} would move an image away from its masks or boxes. Use train, validation, a v2 "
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


def _label(target: Any, classes: Any) -> str:
    if isinstance(target, int | np.integer):
        return str(classes[target]) if classes and 0 <= target < len(classes) else str(target)
    return str(target) if isinstance(target, str | float) else ""


def _tiles(source: str, recipe: str | None, count: int, seed: int) -> Iterator[tuple[Image.Image, dict[str, Any]]]:
    is_own = importing.is_reference(source)
    dataset = importing.load(source) if is_own else open_first_split(source)
    if not (hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__") and len(dataset)):
        raise ValueError(f"{source} is not a dataset with a length and samples by index")
    augment = None if is_own and recipe is None else _Augmenter(recipe or "train")
    own_steps = [attribute_of(dataset, name) for name in ("transform", "transforms")] if is_own else []
    normalisation = pictures.normalisation_of(augment.transform if augment else own_steps)
    classes, dataset = attribute_of(dataset, "classes"), untransformed(dataset) if augment else dataset
    for index in tqdm(pictures.spread_over(len(dataset), count, seed), "Drawing", unit="image", disable=None):
        with borrowed_globals(seed + index):
            output, target = augment(*dataset[index]) if augment else dataset[index]
        for view in pictures.pictures_in(output, normalisation):
            yield _tile(view, target), {"index": index, "label": _label(target, classes)}


def preview(source: str, recipe: str | None, count: int, seed: int) -> tuple[Image.Image, list[dict[str, Any]]]:
    """The grid, and what each tile shows. A sample with several views takes several of the `count` tiles."""
    tiles = list(islice(_tiles(source, recipe, count, seed), count))
    columns, width, height = math.ceil(math.sqrt(len(tiles))), SIDE + _GAP, SIDE + _CAPTION + _GAP
    grid = Image.new("RGB", (columns * width, math.ceil(len(tiles) / columns) * height), "white")
    for number, (tile, shown) in enumerate(tiles):
        caption = Image.new("RGB", (SIDE, _CAPTION), "white")
        text = f"{shown['index']}  {shown['label']}".encode(errors="replace").decode()
        ImageDraw.Draw(caption).text((2, 2), text, "black", font_size=12)
        x, y = number % columns * width, number // columns * height
        grid.paste(tile, (x, y))
        grid.paste(caption, (x, y + SIDE))
    return grid, [shown for _, shown in tiles]
