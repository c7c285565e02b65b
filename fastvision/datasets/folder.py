"""Datasets with a folder for each class."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from fastvision import machine
from fastvision.datasets.listing import Extensions, Listing, find_classes, has_file_allowed_extension, list_files
from fastvision.datasets.vision import PathLike, Transform, VisionDataset
from fastvision.image import open_image

IMG_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
_LARGE_LISTING = 100_000

default_loader = pil_loader = open_image


def is_image_file(filename: str) -> bool:
    return has_file_allowed_extension(filename, IMG_EXTENSIONS)


def make_dataset(
    directory: PathLike,
    class_to_idx: Mapping[str, int] | None = None,
    extensions: Extensions | None = None,
    is_valid_file: Callable[[str], bool] | None = None,
    allow_empty: bool = False,
) -> list[tuple[str, int]]:
    """Every (path, class index) under `directory`."""
    if class_to_idx is None:
        class_to_idx = find_classes(directory)[1]
    return list(list_files(directory, class_to_idx, extensions, is_valid_file, allow_empty))


class DatasetFolder(VisionDataset):
    """Files of any kind, as `root/class/**/file`. Subclasses may override `find_classes` and `make_dataset`."""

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
        """`class_to_idx` gives the labels, and may name classes that this folder lacks.

        `listing_cache` is a file that spares later runs from listing the folders that have not changed.
        """
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.loader, self.extensions = loader, extensions
        self.classes, present = self.find_classes(self.root)
        self.class_to_idx = present
        if class_to_idx is not None:
            if unknown := sorted(present.keys() - class_to_idx.keys()):
                raise ValueError(f"class_to_idx lacks {', '.join(unknown)}, found in {self.root}. Add or remove them.")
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
        return find_classes(directory)

    def __getattr__(self, name: str) -> Any:
        # `samples`, `imgs` and `targets` are ordinary lists that users may change or replace. They are made on first
        # use, as they take several times the listing's memory.
        if name not in ("samples", "imgs", "targets") or "_found" not in vars(self):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        found = self._found
        if name == "targets":
            packed = isinstance(found, Listing) and "samples" not in vars(self)
            value = found.labels() if packed else [label for _, label in self.samples]  # type: ignore[attr-defined]
        else:
            value = self.samples if name == "imgs" else list(found)
        return vars(self).setdefault(name, value)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        path, target = vars(self).get("samples", self._found)[index]
        return self._transformed(self.loader(path), target)

    def __len__(self) -> int:
        return len(vars(self).get("samples", self._found))


class ImageFolder(DatasetFolder):
    """Images, as `root/class/**/image.jpg`. Each is read as RGB, and only as far as the transform needs it."""

    def __init__(
        self,
        root: PathLike,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        loader: Callable[[str], Any] = default_loader,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
        *,
        class_to_idx: Mapping[str, int] | None = None,
        listing_cache: PathLike | None = None,
        apply_exif_orientation: bool = False,
    ) -> None:
        self.apply_exif_orientation = apply_exif_orientation
        extensions = IMG_EXTENSIONS if is_valid_file is None else None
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
