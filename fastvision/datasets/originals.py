"""What a pack stores of any dataset's samples: the images and targets from before its transforms."""

import copy
import io
import json
import os
from numbers import Integral
from typing import Any

import numpy as np
from PIL import Image

from fastvision.datasets import packed
from fastvision.datasets.tfrecord import IMAGE_KEY
from fastvision.datasets.vision import Indexed
from fastvision.frameworks import is_tensor
from fastvision.image import DeferredImage, _native, defer, open_image, orientation_of, render_all
from fastvision.image.baseline import as_baseline
from fastvision.image.jpeg import seek_index_of
from fastvision.image.tiles import encode_tiles

_DEFAULT_QUALITY = 90
_TURNED_OFF = {
    "transform": None,
    "target_transform": None,
    "transforms": None,
    "apply_exif_orientation": False,
    "masks_are_tensors": False,
}


def untransformed(dataset: Indexed) -> Indexed:
    """A shallow copy of a dataset that gives its images and targets as they are stored: not transformed, nor turned.

    Args:
        dataset: Any dataset. The ones inside a Subset or ConcatDataset are copied too.
    """
    if not hasattr(dataset, "__dict__"):
        return dataset
    plain: Any = copy.copy(dataset)
    fields = vars(plain)
    fields.update({name: off for name, off in _TURNED_OFF.items() if name in fields})
    if getattr(fields.get("loader"), "__module__", None) == "torchvision.datasets.folder":
        plain.loader = open_image
    if "dataset" in fields:
        plain.dataset = untransformed(plain.dataset)
    if "datasets" in fields:
        plain.datasets = list(map(untransformed, plain.datasets))
    return plain


def attribute_of(dataset: Any, name: str) -> Any:
    """The attribute `name` of the `dataset`, or of the ones inside it; None if there is none."""
    if hasattr(dataset, name):
        value = getattr(dataset, name)
        return value.tolist() if isinstance(value, np.ndarray) else value
    inner = [dataset.dataset] if hasattr(dataset, "dataset") else getattr(dataset, "datasets", ())
    values = [attribute_of(part, name) for part in inner]
    if any(value != values[0] for value in values if value or values[0]):
        raise ValueError(f"The joined datasets differ in {name}, but a pack has only one. Make them agree.")
    return next(iter(values), None)


def _encoded(image: Image.Image, file_format: str, **options: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, file_format, exif=image.info.get("exif", b""), **options)
    return file.getvalue()


def features_of(
    sample: Any, max_side: int | None, quality: int | None, transcode: bool = False
) -> dict[str, bytes | int]:
    """The features of the record that stores `sample`. `max_side`, `quality` and `transcode` are `pack`'s arguments."""
    if not isinstance(sample, tuple | list) or len(sample) != 2:
        raise TypeError(f"A pack holds (image, target) pairs, but the dataset gave a {type(sample).__name__}")
    image, target = sample
    if isinstance(image, np.ndarray) and image.dtype == np.uint8:
        image = Image.fromarray(image[:, :, 0] if image.shape[2:] == (1,) else image)
    if not isinstance(image, Image.Image):
        raise TypeError(f"A pack holds PIL images or uint8 arrays, but the dataset gave a {type(image).__name__}")
    data, name = (isinstance(image, DeferredImage) and image.file) or (None, "")
    render_all(image)
    size = image.size
    if max_side and max(size) > max_side:
        size = max(round(size[0] * max_side / max(size)), 1), max(round(size[1] * max_side / max(size)), 1)
    features = _target_features(target, None if size == image.size else size)
    is_grey = image.mode == "L"
    if quality or size != image.size:
        image = defer(image if is_grey else image.convert("RGB")).resize(size, Image.Resampling.BICUBIC)
        data = _encoded(image, "JPEG", quality=quality or _DEFAULT_QUALITY)
    elif transcode:
        data = data and _as_quick_file(data, name)
    elif data is None:
        data = _encoded(image if image.mode in ("L", "RGB") else image.convert("RGB"), "PNG")
    if is_grey:
        features[packed.GREY_KEY] = 1
    features[packed.NAME_KEY] = os.fsencode(os.path.basename(name))
    return features | ({IMAGE_KEY: data, packed.INDEX_KEY: seek_index_of(data)} if data else _tile_features(image))


def _as_quick_file(data: bytes, name: str) -> bytes | None:
    """A JPEG file with the same pixels that can be indexed, if there is one. It is several times smaller than tiles."""
    _, layout, is_progressive = _native.probe(data) or (None, None, False)
    if is_progressive:
        return as_baseline(data, name)
    return data if layout else None


def _tile_features(image: Image.Image) -> dict[str, bytes | int]:
    features: dict[str, bytes | int] = {packed.TILES_KEY: encode_tiles(np.asarray(image.convert("RGB")))}
    if (orientation := orientation_of(image)) != 1:
        features[packed.ORIENTATION_KEY] = orientation
    return features


def _target_features(target: Any, new_size: tuple[int, int] | None) -> dict[str, bytes | int]:
    if isinstance(target, Image.Image) and target.mode in ("L", "P", "I", "I;16"):
        mask = target.resize(new_size, Image.Resampling.NEAREST) if new_size else target
        options = (
            {"file_format": "TIFF", "compression": "tiff_adobe_deflate"} if mask.mode == "I" else {"file_format": "PNG"}
        )
        return {packed.MASK_KEY: _encoded(mask, **options)}
    if (is_tensor(target) or isinstance(target, np.ndarray | np.generic)) and target.ndim == 0:
        target = target.item()
    if isinstance(target, Integral):
        return {packed.LABEL_KEY: int(target)}
    if new_size and not isinstance(target, str | float | None):
        raise ValueError("max_side would move the pixels away from any boxes or points in the target. Leave it out.")
    try:
        return {packed.JSON_KEY: json.dumps(target, default=_as_list).encode()}
    except TypeError as error:
        raise TypeError(f"A pack's targets are numbers, masks or what JSON can hold: {error}") from None


def _as_list(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"found a {type(value).__name__}")
    return value.tolist()
