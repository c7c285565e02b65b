"""Where images and labels come from. Every dataset yields deferred images."""

import importlib.util
from typing import TYPE_CHECKING, Any

from fastvision.datasets.files import ImageFiles
from fastvision.datasets.folder import DatasetFolder, ImageFolder
from fastvision.datasets.huggingface import from_huggingface
from fastvision.datasets.layouts import AmbiguousLayoutError, read_layout
from fastvision.datasets.originals import untransformed
from fastvision.datasets.packed import PackedDataset
from fastvision.datasets.packing import pack
from fastvision.datasets.remote import is_url, shown
from fastvision.datasets.segmentation import SegmentationImageFolder
from fastvision.datasets.small import CifarDataset, IdxDataset
from fastvision.datasets.splits import Layout, Split
from fastvision.datasets.table import ImageTable
from fastvision.datasets.tar import TarDataset
from fastvision.datasets.tfrecord import TFRecordDataset
from fastvision.datasets.vision import VisionDataset

if TYPE_CHECKING:  # what `__getattr__` gives
    from torchvision.datasets import (
        DTD,
        EMNIST,
        FER2013,
        GTSRB,
        HD1K,
        HMDB51,
        KMNIST,
        LSUN,
        PCAM,
        QMNIST,
        SBU,
        SEMEION,
        STL10,
        SUN397,
        SVHN,
        UCF101,
        USPS,
        Caltech101,
        Caltech256,
        CarlaStereo,
        CelebA,
        Cityscapes,
        CLEVRClassification,
        CocoCaptions,
        Country211,
        CREStereo,
        ETH3DStereo,
        EuroSAT,
        FakeData,
        FallingThingsStereo,
        FGVCAircraft,
        Flickr8k,
        Flickr30k,
        Flowers102,
        FlyingChairs,
        FlyingThings3D,
        Food101,
        Imagenette,
        INaturalist,
        InStereo2k,
        Kinetics,
        Kitti,
        Kitti2012Stereo,
        Kitti2015Stereo,
        KittiFlow,
        LFWPairs,
        LFWPeople,
        LSUNClass,
        Middlebury2014Stereo,
        MovingMNIST,
        Omniglot,
        PhotoTour,
        Places365,
        RenderedSST2,
        SBDataset,
        SceneFlowStereo,
        Sintel,
        SintelStereo,
        StanfordCars,
        WIDERFace,
    )

    from fastvision.datasets.named import CIFAR10 as CIFAR10
    from fastvision.datasets.named import CIFAR100 as CIFAR100
    from fastvision.datasets.named import MNIST as MNIST
    from fastvision.datasets.named import CocoDetection as CocoDetection
    from fastvision.datasets.named import FashionMNIST as FashionMNIST
    from fastvision.datasets.named import ImageNet as ImageNet
    from fastvision.datasets.named import OxfordIIITPet as OxfordIIITPet
    from fastvision.datasets.named import VOCDetection as VOCDetection
    from fastvision.datasets.named import VOCSegmentation as VOCSegmentation
    from fastvision.datasets.named import wrap_dataset_for_transforms_v2 as wrap_dataset_for_transforms_v2

__all__ = [
    "AmbiguousLayoutError",
    "CifarDataset",
    "DatasetFolder",
    "IdxDataset",
    "ImageFiles",
    "ImageFolder",
    "ImageTable",
    "Layout",
    "PackedDataset",
    "SegmentationImageFolder",
    "Split",
    "TFRecordDataset",
    "TarDataset",
    "VisionDataset",
    "from_huggingface",
    "is_url",
    "pack",
    "read_layout",
    "shown",
    "untransformed",
]
_NAMED = (
    "ImageNet",
    "OxfordIIITPet",
    "VOCSegmentation",
    "VOCDetection",
    "CocoDetection",
    "MNIST",
    "FashionMNIST",
    "CIFAR10",
    "CIFAR100",
    "wrap_dataset_for_transforms_v2",
)


def __dir__() -> list[str]:
    return sorted({*globals(), *(_NAMED if importlib.util.find_spec("torchvision") else ())})


def __getattr__(name: str) -> Any:
    # torchvision's named datasets load on first use, as they import torch.
    if name[0].isupper() or name in (*_NAMED, "utils"):
        named = importlib.import_module(f"{__name__}.named")
        if found := getattr(named if name in _NAMED else named.theirs, name, None):
            return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
