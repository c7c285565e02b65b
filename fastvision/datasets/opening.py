"""Which dataset a path or URL holds."""

import os
import re
from typing import Any

from fastvision.datasets import storage, tar, tfrecord
from fastvision.datasets.folder import ImageFolder
from fastvision.datasets.packed import MANIFEST, PackedDataset
from fastvision.datasets.segmentation import SegmentationImageFolder
from fastvision.datasets.vision import PathLike


def open_dataset(location: PathLike, **options: Any) -> Any:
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
        return ImageFolder(path, **options)
    if any(re.fullmatch(tar.USUAL_NAME, name) for name in names):
        return tar.TarDataset(path, **options)
    if any(re.fullmatch(tfrecord.USUAL_NAME, name) or "*" in name for name in names):
        return tfrecord.TFRecordDataset(path, **options)
    if not (is_folder or storage.is_url(path)):
        raise FileNotFoundError(f"{path} is not a folder, a tar file or a TFRecord file")
    return (ImageFolder if is_folder else PackedDataset)(path, **options)
