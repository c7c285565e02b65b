"""torchvision's named datasets, with its own downloading and parsing, yielding deferred images.

Each runs torchvision's `__init__`, whose signature is repeated here for type checkers, which do not read torchvision.
"""

import copy
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from PIL import Image

from fastvision.datasets.folder import ImageFolder
from fastvision.datasets.vision import Indexed, PathLike, Transform, VisionDataset
from fastvision.frameworks import require
from fastvision.image import _native, arrays, open_image, pillow

if TYPE_CHECKING:
    from torchvision import datasets as theirs
else:
    theirs = require("torchvision.datasets")


# As a second base, each of these gets the call that torchvision's class makes to its own base's `__init__`.
class _Base(VisionDataset, theirs.VisionDataset): ...


class _Folder(ImageFolder, theirs.ImageFolder): ...


def _open_as_is(path: Any) -> Image.Image:
    data = _native.read_file(os.fspath(path))
    with pillow.opened(data, path) as file:
        return pillow.loaded(file, data)


class ImageNet(theirs.ImageNet, _Folder):
    """ImageNet 2012. A sample is (image, class index).

    Args:
        root: The folder that holds the three published archives, or what torchvision unpacked from them.
        split: "train" or "val".
        **kwargs: `ImageFolder`'s arguments, such as `transform` and `listing_cache`.
    """

    if TYPE_CHECKING:

        def __init__(
            self,
            root: PathLike,
            split: str = "train",
            *,
            transform: Transform | None = None,
            target_transform: Transform | None = None,
            loader: Callable[[str], Any] = open_image,
            is_valid_file: Callable[[str], bool] | None = None,
            allow_empty: bool = False,
            extensions: str | tuple[str, ...] | None = None,
            class_to_idx: Mapping[str, int] | None = None,
            listing_cache: PathLike | None = None,
            apply_exif_orientation: bool = False,
        ) -> None: ...


class OxfordIIITPet(theirs.OxfordIIITPet, _Base):
    """Oxford-IIIT Pet: 37 breeds of cats and dogs, with masks. A sample is (image, target).

    Args:
        root: The folder that holds, or is to hold, oxford-iiit-pet/.
        split: "trainval" or "test".
        target_types: "category", "binary-category" or "segmentation"; or a list of them, for a tuple.
        transforms: Takes an image and its target, and returns both. It excludes `transform` and `target_transform`.
        transform: Takes a PIL image, and returns what the sample holds in its place.
        target_transform: Takes the target, and returns what the sample holds in its place.
        download: Whether to download the dataset into `root` if it is not there.
    """

    if TYPE_CHECKING:

        def __init__(
            self,
            root: PathLike,
            split: str = "trainval",
            target_types: Sequence[str] | str = "category",
            transforms: Transform | None = None,
            transform: Transform | None = None,
            target_transform: Transform | None = None,
            download: bool = False,
        ) -> None: ...

    def __getitem__(self, idx: int) -> tuple[Any, Any]:
        labels = {"category": self._labels, "binary-category": self._bin_labels}
        targets = [labels[kind][idx] if kind in labels else _open_as_is(self._segs[idx]) for kind in self._target_types]
        target = tuple(targets) if len(targets) > 1 else next(iter(targets), None)
        return self.apply_transforms(open_image(self._images[idx]), target)


class VOCSegmentation(theirs.VOCSegmentation, _Base):
    """Pascal VOC for segmentation. A sample is (image, palette mask).

    Args:
        root: The folder that holds, or is to hold, VOCdevkit/.
        year: The edition, from "2007" to "2012".
        image_set: "train", "trainval" or "val"; for 2007 also "test".
        download: Whether to download the dataset into `root` if it is not there.
        transform: Takes a PIL image, and returns what the sample holds in its place.
        target_transform: Takes the target, and returns what the sample holds in its place.
        transforms: Takes an image and its target, and returns both. It excludes `transform` and `target_transform`.
    """

    if TYPE_CHECKING:

        def __init__(
            self,
            root: PathLike,
            year: str = "2012",
            image_set: str = "train",
            download: bool = False,
            transform: Transform | None = None,
            target_transform: Transform | None = None,
            transforms: Transform | None = None,
        ) -> None: ...

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return self.apply_transforms(open_image(self.images[index]), _open_as_is(self.masks[index]))


class VOCDetection(theirs.VOCDetection, _Base):
    """Pascal VOC for detection. A sample is (image, its XML annotation as a dictionary).

    Args:
        root: The folder that holds, or is to hold, VOCdevkit/.
        year: The edition, from "2007" to "2012".
        image_set: "train", "trainval" or "val"; for 2007 also "test".
        download: Whether to download the dataset into `root` if it is not there.
        transform: Takes a PIL image, and returns what the sample holds in its place.
        target_transform: Takes the target, and returns what the sample holds in its place.
        transforms: Takes an image and its target, and returns both. It excludes `transform` and `target_transform`.
    """

    if TYPE_CHECKING:

        def __init__(
            self,
            root: PathLike,
            year: str = "2012",
            image_set: str = "train",
            download: bool = False,
            transform: Transform | None = None,
            target_transform: Transform | None = None,
            transforms: Transform | None = None,
        ) -> None: ...

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        target = self.parse_voc_xml(theirs.voc.ET_parse(self.annotations[index]).getroot())
        return self.apply_transforms(open_image(self.images[index]), target)


class CocoDetection(theirs.CocoDetection, _Base):
    """COCO for detection, which needs pycocotools. A sample is (image, list of annotations).

    Args:
        root: The folder of the images.
        annFile: The JSON file of annotations.
        transform: Takes a PIL image, and returns what the sample holds in its place.
        target_transform: Takes the target, and returns what the sample holds in its place.
        transforms: Takes an image and its target, and returns both. It excludes `transform` and `target_transform`.
    """

    if TYPE_CHECKING:

        def __init__(
            self,
            root: PathLike,
            annFile: str,
            transform: Transform | None = None,
            target_transform: Transform | None = None,
            transforms: Transform | None = None,
        ) -> None: ...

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


class MNIST(_InMemory, theirs.MNIST, _Base):
    """MNIST: grey digits of 28x28 pixels. A sample is (image, class index).

    Args:
        root: The folder that holds, or is to hold, MNIST/raw/.
        train: The training split if True, and otherwise the test split.
        transform: Takes a PIL image, and returns what the sample holds in its place.
        target_transform: Takes the target, and returns what the sample holds in its place.
        download: Whether to download the dataset into `root` if it is not there.
    """

    if TYPE_CHECKING:

        def __init__(
            self,
            root: PathLike,
            train: bool = True,
            transform: Transform | None = None,
            target_transform: Transform | None = None,
            download: bool = False,
        ) -> None: ...


class FashionMNIST(_InMemory, theirs.FashionMNIST, _Base):
    """Fashion-MNIST: grey clothes of 28x28 pixels. A sample is (image, class index).

    Args:
        root: The folder that holds, or is to hold, FashionMNIST/raw/.
        train: The training split if True, and otherwise the test split.
        transform: Takes a PIL image, and returns what the sample holds in its place.
        target_transform: Takes the target, and returns what the sample holds in its place.
        download: Whether to download the dataset into `root` if it is not there.
    """

    if TYPE_CHECKING:

        def __init__(
            self,
            root: PathLike,
            train: bool = True,
            transform: Transform | None = None,
            target_transform: Transform | None = None,
            download: bool = False,
        ) -> None: ...


class CIFAR10(_InMemory, theirs.CIFAR10, _Base):
    """CIFAR-10: photographs of 32x32 pixels in 10 classes. A sample is (image, class index).

    Args:
        root: The folder that holds, or is to hold, cifar-10-batches-py/.
        train: The training split if True, and otherwise the test split.
        transform: Takes a PIL image, and returns what the sample holds in its place.
        target_transform: Takes the target, and returns what the sample holds in its place.
        download: Whether to download the dataset into `root` if it is not there.
    """

    if TYPE_CHECKING:

        def __init__(
            self,
            root: PathLike,
            train: bool = True,
            transform: Transform | None = None,
            target_transform: Transform | None = None,
            download: bool = False,
        ) -> None: ...

    def _load_meta(self) -> None:
        """The last step of `__init__`."""
        super()._load_meta()
        self.data = np.ascontiguousarray(self.data)


class CIFAR100(CIFAR10, theirs.CIFAR100):
    """CIFAR-100: photographs of 32x32 pixels in 100 classes. A sample is (image, class index).

    Args:
        root: The folder that holds, or is to hold, cifar-100-python/.
        train: The training split if True, and otherwise the test split.
        transform: Takes a PIL image, and returns what the sample holds in its place.
        target_transform: Takes the target, and returns what the sample holds in its place.
        download: Whether to download the dataset into `root` if it is not there.
    """


def wrap_dataset_for_transforms_v2(
    dataset: Indexed, target_keys: Collection[str] | Literal["all"] | None = None
) -> VisionDataset:
    """A view of a dataset whose boxes and masks are `tv_tensors`, so that v2 transforms move them with the image.

    Args:
        dataset: One of ours, or one of torchvision's that it can wrap.
        target_keys: For a target that is a dictionary, the keys to give, or "all". By default boxes and labels.
    """
    if isinstance(dataset, theirs.VisionDataset) or not isinstance(dataset, VisionDataset):
        return theirs.wrap_dataset_for_transforms_v2(dataset, target_keys)
    if target_keys is not None:
        raise ValueError(f"target_keys={target_keys!r}: {type(dataset).__name__} has no keys in its targets")
    wrapped: Any = copy.copy(dataset)
    wrapped.masks_are_tensors = True
    return wrapped
