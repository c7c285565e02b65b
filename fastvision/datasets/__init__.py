"""Where images and labels come from. Every dataset yields deferred images."""

import importlib
from typing import Any

from fastvision.datasets.files import ImageFiles
from fastvision.datasets.folder import DatasetFolder, ImageFolder
from fastvision.datasets.layouts import AmbiguousLayoutError, read_layout
from fastvision.datasets.originals import untransformed
from fastvision.datasets.packed import PackedDataset
from fastvision.datasets.packing import pack
from fastvision.datasets.segmentation import SegmentationImageFolder
from fastvision.datasets.small import CifarDataset, IdxDataset
from fastvision.datasets.splits import Layout, Split
from fastvision.datasets.tar import TarDataset
from fastvision.datasets.tfrecord import TFRecordDataset
from fastvision.datasets.vision import VisionDataset

__all__ = [
    "AmbiguousLayoutError",
    "CifarDataset",
    "DatasetFolder",
    "IdxDataset",
    "ImageFiles",
    "ImageFolder",
    "Layout",
    "PackedDataset",
    "SegmentationImageFolder",
    "Split",
    "TFRecordDataset",
    "TarDataset",
    "VisionDataset",
    "pack",
    "read_layout",
    "untransformed",
]


def __getattr__(name: str) -> Any:
    # torchvision's named datasets load on first use, as they import torch.
    if name[0].isupper() or name in ("wrap_dataset_for_transforms_v2", "utils"):
        named = importlib.import_module(f"{__name__}.named")
        if found := getattr(named, name, None) or getattr(named.theirs, name, None):
            return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
