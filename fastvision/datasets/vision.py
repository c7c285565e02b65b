"""The base of all datasets."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

from fastvision import machine
from fastvision.datasets.remote import shown
from fastvision.frameworks import require
from fastvision.image import render_all, upright
from fastvision.image.arena import shared_arena

Transform = Callable[..., Any]
PathLike = str | os.PathLike[str]


class Indexed(Protocol):
    """Any dataset with a length and samples by index."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


@dataclass
class StandardTransform:
    """Two separate transforms as a joint one.

    Args:
        transform: Takes the image.
        target_transform: Takes the target.
    """

    transform: Transform | None = None
    target_transform: Transform | None = None

    def __call__(self, image: Any, target: Any) -> tuple[Any, Any]:
        image = image if self.transform is None else self.transform(image)
        return image, target if self.target_transform is None else self.target_transform(target)


class Transforming:
    """What datasets with an index and streams share: their transforms. The arguments are `VisionDataset`'s."""

    apply_exif_orientation = False

    def __init__(
        self,
        root: PathLike | Iterable[PathLike] | None = None,
        transforms: Transform | None = None,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
    ) -> None:
        if transforms is not None and (transform is not None or target_transform is not None):
            raise ValueError("Pass either transforms, or transform and target_transform, not both")
        self.root: Any = os.path.expanduser(root) if isinstance(root, str) else root
        self.transform, self.target_transform = transform, target_transform
        self.transforms = transforms
        if transform is not None or target_transform is not None:
            self.transforms = StandardTransform(transform, target_transform)
        self._arena = shared_arena()
        machine.expect_large_blocks()  # or each sample's pixels would be fresh pages

    def apply_transforms(self, image: Any, target: Any) -> tuple[Any, Any]:
        """The last step of `__getitem__`: turns the image upright if asked, and applies the dataset's transforms.

        It then computes any pixels that are still deferred, so that a damaged file raises here and not in the training
        loop. It heeds a `transform` that was assigned after construction.

        Args:
            image: What `open_image` or `decode_image` gave, or anything else that the transform takes.
            target: The label, mask or other target.
        """
        if self.apply_exif_orientation:
            image = upright(image)
        if self.transforms is not None and type(self.transforms) is not StandardTransform:
            image, target = self.transforms(image, target)
        else:
            image = image if self.transform is None else self.transform(image)
            target = target if self.target_transform is None else self.target_transform(target)
        render_all(image)
        if type(target) is not int:  # the usual label is spared a call, which counts at a GPU's pace
            render_all(target)
        return image, target


class VisionDataset(Transforming):
    """torchvision's `VisionDataset`, without torch: the base of datasets whose samples have an index.

    A subclass defines `__len__`, and a `__getitem__` that ends with `apply_transforms`.

    Args:
        root: Where the data is. It is only kept, and shown by `repr`.
        transforms: Takes an image and its target, and returns both. It excludes the next two.
        transform: Takes an image, and returns what the sample holds in its place.
        target_transform: Takes a target, and returns what the sample holds in its place.
    """

    def _transformed(self, image: Any, target: Any) -> tuple[Any, Any]:
        """The name by which the guide of 0.1 calls `apply_transforms`."""
        return self.apply_transforms(image, target)

    def __class_getitem__(cls, _: Any) -> type:
        return cls

    def __getitem__(self, index: int) -> Any:
        raise NotImplementedError

    def __len__(self) -> int:
        raise NotImplementedError

    def __add__(self, other: Any) -> Any:
        return require("torch.utils.data").ConcatDataset([self, other])

    def extra_repr(self) -> str:
        """More lines for `repr`. Subclasses may override it."""
        return ""

    def __repr__(self) -> str:
        lines = [
            f"Number of datapoints: {len(self)}",
            f"Root location: {shown(str(self.root))}",
            *self.extra_repr().splitlines(),
        ]
        for label, transform in (("Transform", self.transform), ("Target transform", self.target_transform)):
            if transform is not None:
                lines += f"{label}: {transform!r}".splitlines()
        return "\n    ".join([f"Dataset {type(self).__name__}", *lines])
