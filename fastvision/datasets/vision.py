"""The base of all datasets."""

import os
from collections.abc import Callable
from typing import Any

from fastvision.frameworks import require
from fastvision.image import render_all
from fastvision.image.arena import shared_arena

Transform = Callable[..., Any]
PathLike = str | os.PathLike[str]


class VisionDataset:
    """torchvision's `VisionDataset`, without torch."""

    def __init__(
        self,
        root: Any = None,
        transforms: Transform | None = None,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
    ) -> None:
        if transforms is not None and (transform is not None or target_transform is not None):
            raise ValueError("Pass either transforms, or transform and target_transform, not both")
        self.root = os.path.expanduser(root) if isinstance(root, str) else root
        self.transform, self.target_transform = transform, target_transform
        self.transforms = transforms
        if transform is not None or target_transform is not None:
            self.transforms = self._separately
        self._arena = shared_arena()

    def __getitem__(self, index: int) -> Any:
        raise NotImplementedError

    def __len__(self) -> int:
        raise NotImplementedError

    def _separately(self, image: Any, target: Any) -> tuple[Any, Any]:
        if self.transform is not None:
            image = self.transform(image)
        if self.target_transform is not None:
            target = self.target_transform(target)
        render_all(image)
        render_all(target)
        return image, target

    def __add__(self, other: Any) -> Any:
        return require("torch.utils.data").ConcatDataset([self, other])

    def extra_repr(self) -> str:
        return ""

    def __repr__(self) -> str:
        lines = [f"Number of datapoints: {len(self)}", f"Root location: {self.root}", *self.extra_repr().splitlines()]
        for label, transform in (("Transform", self.transform), ("Target transform", self.target_transform)):
            if transform is not None:
                lines += f"{label}: {transform!r}".splitlines()
        return "\n    ".join([f"Dataset {type(self).__name__}", *lines])
