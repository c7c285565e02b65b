"""torchvision's named datasets, with its own downloading and parsing, yielding deferred images."""

import copy
import os
from typing import Any

import numpy as np
from PIL import Image

from fastvision.datasets.folder import ImageFolder
from fastvision.datasets.vision import VisionDataset
from fastvision.frameworks import require
from fastvision.image import _native, arrays, open_image, pillow

theirs: Any = require("torchvision.datasets")


# As a second base, each of these gets the call that torchvision's class makes to its own base's `__init__`.
class _Base(VisionDataset, theirs.VisionDataset): ...


class _Folder(ImageFolder, theirs.ImageFolder): ...


def _open_as_is(path: Any) -> Image.Image:
    with pillow.opened(_native.read_file(os.fspath(path)), path) as image:
        image.load()
        return image


class ImageNet(theirs.ImageNet, _Folder):
    """Takes `ImageFolder`'s options too."""


class OxfordIIITPet(theirs.OxfordIIITPet, _Base):
    def __getitem__(self, idx: int) -> tuple[Any, Any]:
        labels = {"category": self._labels, "binary-category": self._bin_labels}
        targets = [labels[kind][idx] if kind in labels else _open_as_is(self._segs[idx]) for kind in self._target_types]
        target = tuple(targets) if len(targets) > 1 else next(iter(targets), None)
        return self.apply_transforms(open_image(self._images[idx]), target)


class VOCSegmentation(theirs.VOCSegmentation, _Base):
    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return self.apply_transforms(open_image(self.images[index]), _open_as_is(self.masks[index]))


class VOCDetection(theirs.VOCDetection, _Base):
    def __getitem__(self, index: int) -> tuple[Any, Any]:
        target = self.parse_voc_xml(theirs.voc.ET_parse(self.annotations[index]).getroot())
        return self.apply_transforms(open_image(self.images[index]), target)


class CocoDetection(theirs.CocoDetection, _Base):
    def _load_image(self, id: int) -> Image.Image:
        return open_image(os.path.join(self.root, self.coco.loadImgs(id)[0]["file_name"]))

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return self.apply_transforms(self._load_image(self.ids[index]), self._load_target(self.ids[index]))


class _InMemory:
    data: Any
    targets: Any
    apply_transforms: Any

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        # Indexing a tensor takes ten times as long as indexing its array.
        pixels = self.data[index] if isinstance(self.data, np.ndarray) else self.data.numpy()[index]
        target = self.targets.numpy()[index].tolist() if hasattr(self.targets, "numpy") else self.targets[index]
        return self.apply_transforms(
            arrays.image_over(pixels) if arrays.is_pixels(pixels) else Image.fromarray(pixels), target
        )


class MNIST(_InMemory, theirs.MNIST, _Base): ...


class FashionMNIST(_InMemory, theirs.FashionMNIST, _Base): ...


class CIFAR10(_InMemory, theirs.CIFAR10, _Base):
    def _load_meta(self) -> None:
        """The last step of `__init__`."""
        super()._load_meta()
        self.data = np.ascontiguousarray(self.data)


class CIFAR100(CIFAR10, theirs.CIFAR100): ...


def wrap_dataset_for_transforms_v2(dataset: Any, target_keys: Any = None) -> Any:
    """A dataset whose boxes and masks are `tv_tensors`."""
    if isinstance(dataset, theirs.VisionDataset) or not isinstance(dataset, VisionDataset):
        return theirs.wrap_dataset_for_transforms_v2(dataset, target_keys)
    if target_keys is not None:
        raise ValueError(f"target_keys={target_keys!r}: {type(dataset).__name__} has no keys in its targets")
    wrapped: Any = copy.copy(dataset)
    wrapped.masks_are_tensors = True
    return wrapped
