"""Which dataset a path or URL holds."""

import glob
import os
import re
from typing import Any

from fastvision.datasets import storage, tar, tfrecord
from fastvision.datasets.folder import ImageFolder
from fastvision.datasets.packed import MANIFEST, PackedDataset
from fastvision.datasets.segmentation import SegmentationImageFolder
from fastvision.datasets.vision import PathLike

_SPLITS = "train", "val", "validation", "valid", "test"


def open_dataset(location: PathLike, allow_empty: bool = False, **options: Any) -> Any:
    """A pack, shards, a folder with images/ and masks/, or a folder of classes. `options` go to the dataset."""
    path = os.path.expanduser(location)
    is_folder = os.path.isdir(path)
    names = os.listdir(path) if is_folder else [os.path.basename(path.partition("?")[0])]
    if MANIFEST in names:
        return PackedDataset(path, **options)
    if is_folder and {"images", "masks"} <= set(names):
        return SegmentationImageFolder(path, **options)
    # An archive may lie beside the folders that were unpacked from it.
    if is_folder and any(os.path.isdir(os.path.join(path, name)) for name in names):
        return ImageFolder(path, allow_empty=allow_empty, **options)
    if any(re.fullmatch(tar.USUAL_NAME, name) for name in names):
        return tar.TarDataset(path, **options)
    if any(re.fullmatch(tfrecord.USUAL_NAME, name) or "*" in name for name in names):
        return tfrecord.TFRecordDataset(path, **options)
    if not (is_folder or storage.is_url(path)):
        raise FileNotFoundError(f"{path} is not a folder, a tar file or a TFRecord file")
    return (ImageFolder if is_folder else PackedDataset)(path, **options)


def find_splits(path: str) -> dict[str, str]:
    """The folders or shard patterns named train, val and so on, training first; or else the path itself, as "all"."""
    places = {name: place for name in _SPLITS if (place := _place(os.path.expanduser(path), name))}
    for name in ("train", "test"):  # the one may be a class, and the other often has no labels
        if os.path.isdir(places.get(name, "")) and not _holds_a_dataset(places[name]):
            del places[name]
    return places if "train" in places else {"all": path}


def _place(path: str, name: str) -> str | None:
    if os.path.isdir(folder := os.path.join(path, name)):
        return folder
    start = os.path.join(glob.escape(path), f"{name}-*")
    shards = sorted(glob.glob(f"{start}[0-9]") + glob.glob(f"{start}[0-9].t*"))
    return start + os.path.splitext(shards[0])[1] if shards else None


def _holds_a_dataset(folder: str) -> bool:
    pattern = f"{tar.USUAL_NAME}|{tfrecord.USUAL_NAME}|{re.escape(MANIFEST)}"
    with os.scandir(folder) as entries:
        return any((entry.is_dir() and entry.name[0] != ".") or re.fullmatch(pattern, entry.name) for entry in entries)


def open_first_split(path: str) -> Any:
    return open_dataset(next(iter(find_splits(path).values())))
