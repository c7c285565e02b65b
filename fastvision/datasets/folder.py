"""Datasets with a folder for each class."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from fastvision import machine
from fastvision.datasets.listing import Extensions, Listing, find_classes, has_file_allowed_extension, list_files
from fastvision.datasets.vision import PathLike, Transform, VisionDataset
from fastvision.image import formats, open_image

IMG_EXTENSIONS = formats.TORCHVISION_ENDINGS
_LARGE_LISTING = 100_000

default_loader = pil_loader = open_image


def is_image_file(filename: str) -> bool:
    """Whether `filename` has one of torchvision's endings for images."""
    return has_file_allowed_extension(filename, IMG_EXTENSIONS)


def make_dataset(
    directory: PathLike,
    class_to_idx: Mapping[str, int] | None = None,
    extensions: Extensions | None = None,
    is_valid_file: Callable[[str], bool] | None = None,
    allow_empty: bool = False,
) -> list[tuple[str, int]]:
    """Every (path, class index) in a folder of classes, in torchvision's order.

    Args:
        directory: The folder that holds the class folders.
        class_to_idx: The class folders to list, with their indices. By default all, numbered in sorted order.
        extensions: The lower-case endings of the files to list. Pass either this or `is_valid_file`.
        is_valid_file: Takes a path, and says whether to list it.
        allow_empty: Whether a class may have no file.
    """
    if class_to_idx is None:
        class_to_idx = find_classes(directory)[1]
    return list(list_files(directory, class_to_idx, extensions, is_valid_file, allow_empty))


class DatasetFolder(VisionDataset):
    """Files of any kind, as `root/class/**/file`. A sample is (what the loader gives, class index).

    Subclasses may override `find_classes` and `make_dataset`.

    Args:
        root: The folder that holds a folder for each class.
        loader: Takes a path, and returns the sample's content.
        extensions: The lower-case endings of the files to list. Pass either this or `is_valid_file`.
        transform: Takes what the loader gave, and returns what the sample holds in its place.
        target_transform: Takes the class index, and returns what the sample holds in its place.
        is_valid_file: Takes a path, and says whether to list it.
        allow_empty: Whether a class folder may have no file.
        class_to_idx: The labels to use. It may name classes that this folder lacks.
        listing_cache: A file that spares later runs from listing the folders that have not changed.

    Attributes:
        classes: The names of the classes, in the order of their indices.
        class_to_idx: Each class's index.
        samples: Each sample's path and class index. The list may be changed or replaced.
        targets: Each sample's class index.
    """

    samples: list[tuple[str, int]]
    imgs: list[tuple[str, int]]
    targets: list[int]

    make_dataset = staticmethod(make_dataset)

    def __init__(
        self,
        root: PathLike,
        loader: Callable[[str], Any],
        extensions: Extensions | None = None,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
        *,
        class_to_idx: Mapping[str, int] | None = None,
        listing_cache: PathLike | None = None,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.loader, self.extensions = loader, extensions
        self.classes, present = self.find_classes(self.root)
        self.class_to_idx = present
        if class_to_idx is not None:
            if unknown := sorted(present.keys() - class_to_idx.keys()):
                raise ValueError(
                    f"class_to_idx lacks {', '.join(unknown)}, found in {self.root}. Give the training set these "
                    "classes too, or remove their folders."
                )
            self.classes, self.class_to_idx = sorted(class_to_idx, key=class_to_idx.__getitem__), dict(class_to_idx)
            present, allow_empty = {name: class_to_idx[name] for name in present}, True
        lister = partial(list_files, cache=listing_cache) if self.make_dataset is make_dataset else self.make_dataset
        self._found: Sequence[tuple[str, int]] = lister(
            self.root,
            class_to_idx=present,
            extensions=extensions,
            is_valid_file=is_valid_file,
            allow_empty=allow_empty,
        )
        if len(self._found) > _LARGE_LISTING:
            machine.return_freed_memory()  # making it took more than it holds

    def find_classes(self, directory: PathLike) -> tuple[list[str], dict[str, int]]:
        """The names of the classes in `directory`, and each one's index."""
        return find_classes(directory)

    def __getattr__(self, name: str) -> Any:
        # `samples`, `imgs` and `targets` are ordinary lists that users may change or replace. They are made on first
        # use, as they take several times the listing's memory.
        if name not in ("samples", "imgs", "targets") or "_found" not in vars(self):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        if name == "targets":
            return vars(self).setdefault(name, self._labels())
        return vars(self).setdefault(name, self.samples if name == "imgs" else list(self._found))

    def _labels(self) -> list[int]:
        if isinstance(self._found, Listing) and "samples" not in vars(self):
            return self._found.labels()
        return [label for _, label in self.samples]

    def path_at(self, index: int) -> str:
        """The path of the sample at `index`, without reading its file."""
        return vars(self).get("samples", self._found)[index][0]

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        path, target = vars(self).get("samples", self._found)[index]
        return self.apply_transforms(self.loader(path), target)

    def __len__(self) -> int:
        return len(vars(self).get("samples", self._found))


class ImageFolder(DatasetFolder):
    """Images, as `root/class/**/image.jpg`. A sample is (image, class index).

    Each image is read as RGB, and only as far as the transform needs it. The attributes are `DatasetFolder`'s.

    Args:
        root: The folder that holds a folder for each class.
        transform: Takes a PIL image, and returns what the sample holds in its place.
        target_transform: Takes the class index, and returns what the sample holds in its place.
        loader: Takes a path, and returns an image. Any other than the default gives up the fast decoding.
        is_valid_file: Takes a path, and says whether to list it. It replaces the test of the ending.
        allow_empty: Whether a class folder may have no image.
        extensions: The lower-case endings of the files to list. By default torchvision's and, with the default loader,
            those of HEIC and AVIF.
        class_to_idx: The labels to use. It may name classes that this folder lacks.
        listing_cache: A file that spares later runs from listing the folders that have not changed.
        apply_exif_orientation: Whether to turn photographs upright, as their EXIF tag says.
    """

    def __init__(
        self,
        root: PathLike,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        loader: Callable[[str], Any] = default_loader,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
        *,
        extensions: Extensions | None = None,
        class_to_idx: Mapping[str, int] | None = None,
        listing_cache: PathLike | None = None,
        apply_exif_orientation: bool = False,
    ) -> None:
        self.apply_exif_orientation = apply_exif_orientation
        has_default_endings = extensions is None and is_valid_file is None
        phone_endings = formats.readable_phone_endings() if loader is default_loader else ()
        if has_default_endings:
            extensions = IMG_EXTENSIONS + phone_endings
        super().__init__(
            root,
            loader,
            extensions,
            transform,
            target_transform,
            is_valid_file,
            allow_empty,
            class_to_idx=class_to_idx,
            listing_cache=listing_cache,
        )
        if has_default_endings and isinstance(self._found, Listing):  # torchvision's value, where the files are too
            self.extensions = IMG_EXTENSIONS + self._found.endings_among(phone_endings)
