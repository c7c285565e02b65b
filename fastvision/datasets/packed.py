"""Reading a pack. docs/pack-format.md specifies it."""

import functools
import itertools
import json
import os
from typing import Any

import numpy as np
import xxhash
from PIL import ExifTags, Image

from fastvision.datasets import records, storage, tfrecord
from fastvision.datasets.shards import ShardedDataset, open_files
from fastvision.datasets.storage import File, Options
from fastvision.datasets.tfrecord import IMAGE_KEY
from fastvision.datasets.vision import PathLike, Transform
from fastvision.image import DeferredImage, decode_image, decode_mask
from fastvision.image.tiles import Tiles

FORMAT, MANIFEST = "fastvision pack", "pack.json"
PLAIN_VERSION, VERSION = 1, 2  # the second adds tiles
NAME_KEY, INDEX_KEY, LABEL_KEY, MASK_KEY, JSON_KEY = "name", "seek", "label", "mask", "json"
GREY_KEY, TILES_KEY, ORIENTATION_KEY = "grey", "tiles", "orientation"
ROW = np.dtype([*tfrecord.ROW.descr, ("label", "<i8")])

_MAX_MANIFEST_BYTES = 1 << 28
_MANIFEST_SHAPE = {
    "classes": list,
    "class_to_idx": dict,
    "apply_exif_orientation": bool,
    "labels": bool,
    "table": {"name": str, "bytes": int, "checksum": str},
    "shards": [{"name": str, "bytes": int, "samples": int}],
}


def manifest_checksum(manifest: dict[str, Any]) -> str:
    """The checksum of the other keys of `manifest`."""
    content = {key: value for key, value in manifest.items() if key != "checksum"}
    return xxhash.xxh3_64_hexdigest(json.dumps(content, sort_keys=True).encode())


class PackedDataset(ShardedDataset):
    """What `pack` wrote. A sample is (image, target).

    Args:
        root: The pack's folder, or its URL.
        transform: Takes a PIL image, and returns what the sample holds in its place.
        target_transform: Takes the target, and returns what the sample holds in its place.
        transforms: Takes an image and its target, and returns both. It excludes the two before it.
        apply_exif_orientation: Whether to turn photographs upright. By default, as the packed dataset did.
        storage_options: Passed to fsspec for a URL, such as credentials.

    Attributes:
        classes: The packed dataset's class names, if it had any.
        class_to_idx: Each class's index.
    """

    def __init__(
        self,
        root: PathLike,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        transforms: Transform | None = None,
        *,
        apply_exif_orientation: bool | None = None,
        storage_options: Options = None,
    ) -> None:
        super().__init__(root, transforms, transform, target_transform)
        folder = os.path.expanduser(root)
        manifest = _read_manifest(folder, storage_options)
        self.classes, self.class_to_idx = manifest["classes"], manifest["class_to_idx"]
        self.apply_exif_orientation = (
            manifest["apply_exif_orientation"] if apply_exif_orientation is None else apply_exif_orientation
        )
        self.is_unlabelled = bool(manifest.get("unlabelled"))
        self._has_labels = manifest["labels"]
        parts = [manifest["table"], *manifest["shards"]]
        if any(os.path.basename(part["name"]) != part["name"] for part in parts):
            raise OSError(f"Cannot read the pack {storage.shown(folder)}: {MANIFEST} names a file outside it")
        table, *self._files = files = open_files(
            [storage.joined(folder, part["name"]) for part in parts], storage_options
        )
        for file, part in zip(files, parts, strict=True):
            if file.size != part["bytes"]:
                raise file.damage(min(file.size, part["bytes"]), f"it has {file.size} bytes instead of {part['bytes']}")
        self._ends = list(itertools.accumulate(shard["samples"] for shard in manifest["shards"]))
        content = table.read(0, table.size)
        if xxhash.xxh3_64_hexdigest(content) != manifest["table"]["checksum"]:
            raise table.damage(0, "its checksum is wrong")
        if self._ends != sorted(self._ends) or not 0 < self._ends[-1] * ROW.itemsize <= table.size:
            raise table.damage(0, f"it does not have the rows that {MANIFEST} counts")
        self._table = np.frombuffer(content, ROW, offset=table.size - self._ends[-1] * ROW.itemsize)

    def _sample(self, file: File, row: tuple[int, ...]) -> tuple[Any, Any]:
        features = records.read_features(file, *row[:3])
        try:
            image = _stored_image(features, file)
        except IndexError:
            raise file.damage(row[0], "the record is not a pack's") from None
        image = image.convert("L") if GREY_KEY in features else image
        return image, row[3] if self._has_labels else _stored_target(features, file, row)

    def _target(self, file: File, row: tuple[int, ...]) -> Any:
        return _stored_target(records.read_features(file, *row[:3]), file, row)

    @functools.cached_property
    def targets(self) -> list[Any]:
        """Each sample's target. Unless all are whole numbers, they are read from every sample on first use."""
        return self._table["label"].tolist() if self._has_labels else super().targets


def _stored_image(features: Any, file: File) -> Image.Image:
    def content(key: str) -> bytes:
        return features[key].bytes_list.value[0]

    name = f"{os.fsdecode(content(NAME_KEY)) or 'an image'} in {file.name}"
    if TILES_KEY not in features:
        return decode_image(content(IMAGE_KEY), name, content(INDEX_KEY))
    image = DeferredImage(Tiles(content(TILES_KEY), name))
    if ORIENTATION_KEY in features and (orientation := features[ORIENTATION_KEY].int64_list.value[0]) in range(2, 9):
        tags = Image.Exif()
        tags[ExifTags.Base.Orientation] = orientation
        image.info = {"exif": tags.tobytes()}
    return image


def _stored_target(features: Any, file: File, row: tuple[int, ...]) -> Any:
    try:
        if MASK_KEY in features:
            return decode_mask(features[MASK_KEY].bytes_list.value[0], f"a mask in {file.name}")
        if JSON_KEY in features:
            return json.loads(features[JSON_KEY].bytes_list.value[0])
        return features[LABEL_KEY].int64_list.value[0]
    except (IndexError, ValueError, RecursionError):
        raise file.damage(row[0], "the record has no valid target") from None


def has_targets(folder: str) -> bool:
    """Whether the pack in `folder` was made from anything but `ImageFiles`, whose targets are only paths."""
    return not _read_manifest(folder, None).get("unlabelled")


def _fits(value: Any, shape: Any) -> bool:
    if isinstance(shape, dict):
        return isinstance(value, dict) and all(_fits(value.get(key), part) for key, part in shape.items())
    if isinstance(shape, list):
        return isinstance(value, list) and bool(value) and all(_fits(part, shape[0]) for part in value)
    return isinstance(value, shape)


def _read_manifest(folder: str, options: Options) -> dict[str, Any]:
    try:
        file = storage.open_file(storage.joined(folder, MANIFEST), options)
    except (FileNotFoundError, NotADirectoryError):
        raise FileNotFoundError(
            f"{storage.shown(folder)} is no pack, or its writing did not finish: it has no {MANIFEST}. "
            "Make one with `fastvision pack`."
        ) from None
    try:
        manifest = json.loads(file.read(0, min(file.size, _MAX_MANIFEST_BYTES)))
        version = manifest["format"] == FORMAT and manifest["version"] + 0
    except (ValueError, TypeError, KeyError, RecursionError):
        version = 0
    if version > VERSION:
        raise OSError(f"{file.name} has version {version}, but this fastvision reads up to {VERSION}. Upgrade it.")
    if not version or manifest.get("checksum") != manifest_checksum(manifest) or not _fits(manifest, _MANIFEST_SHAPE):
        raise file.damage(0, "it is damaged, edited or not a pack's")
    return manifest
