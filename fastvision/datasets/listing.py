"""Finding a folder's classes and files, in torchvision's order."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from fastvision.datasets.vision import PathLike
from fastvision.datasets.walking import CLUTTER_FOLDERS, Walker
from fastvision.image import formats

Extensions = str | tuple[str, ...]


class Listing(Sequence[tuple[str, int]]):
    """(path, class index) pairs in a few flat buffers.

    Reading a list of tuples changes their reference counts, so every forked worker ends up with its own copy.

    Args:
        folders: Each folder's path (ending in a separator), class index, and file names (each ending in a zero).
    """

    def __init__(self, folders: list[tuple[str, int, bytes]]) -> None:
        self._folders = [(path, label) for path, label, _ in folders]
        self._names = b"".join(names for _, _, names in folders)
        counts = [names.count(0) for _, _, names in folders]
        self._name_ends = np.empty(sum(counts), np.min_scalar_type(len(self._names)))
        first = start = 0
        for (_, _, names), count in zip(folders, counts, strict=True):
            self._name_ends[first : first + count] = start + np.flatnonzero(np.frombuffer(names, np.uint8) == 0)
            first, start = first + count, start + len(names)
        self._folder_of = np.repeat(np.arange(len(folders), dtype=np.min_scalar_type(len(folders))), counts)

    @classmethod
    def of_paths(cls, paths: Iterable[str]) -> "Listing":
        """The `paths` in their order, all in class 0."""
        return cls([("", 0, os.fsencode("".join(f"{path}\0" for path in paths)))])

    def __len__(self) -> int:
        return len(self._name_ends)

    def __getitem__(self, index: int) -> tuple[str, int]:  # type: ignore[override]
        end = self._name_ends.item(index)
        folder, label = self._folders[self._folder_of.item(index)]
        return folder + os.fsdecode(self._names[self._names.rfind(0, 0, end) + 1 : end]), label

    def endings_among(self, endings: Iterable[str]) -> tuple[str, ...]:
        """Those of the lower-case `endings` that a file has."""
        names = self._names.lower()
        return tuple(ending for ending in endings if os.fsencode(ending) + b"\0" in names)

    def labels(self) -> list[int]:
        """Each file's class index."""
        return np.array([label for _, label in self._folders], dtype=object)[self._folder_of].tolist()


def has_file_allowed_extension(filename: str, extensions: Extensions) -> bool:
    """Whether `filename`, in lower case, ends in one of the `extensions`."""
    return filename.lower().endswith(extensions if isinstance(extensions, str) else tuple(extensions))


def find_classes(directory: PathLike) -> tuple[list[str], dict[str, int]]:
    """The sorted names of the class folders in `directory`, and each one's index."""
    with os.scandir(directory) as entries:
        folders = sorted(entry.name for entry in entries if entry.is_dir())
    classes = [name for name in folders if name not in CLUTTER_FOLDERS]
    if not classes:
        raise FileNotFoundError(
            f"Found no class folder in {directory}. Put each class's images in a folder of its own: "
            f"{os.path.join(directory, 'cat', '1.jpg')}. ImageFiles reads images that have no labels."
        )
    if classes != folders:
        warnings.warn(
            f"{', '.join(sorted(set(folders) - set(classes)))} in {directory} is not a class and was skipped. "
            "torchvision would count it, and may number the classes differently.",
            stacklevel=2,
        )
    return classes, {name: index for index, name in enumerate(classes)}


def list_files(
    directory: PathLike,
    class_to_idx: Mapping[str, int],
    extensions: Extensions | None,
    is_valid_file: Callable[[str], bool] | None,
    allow_empty: bool,
    cache: PathLike | None = None,
) -> Listing:
    """The files in the class folders of `directory`. `cache` and the other arguments are as in `DatasetFolder`."""
    if not class_to_idx:
        raise ValueError("class_to_idx is empty: it must name at least one class")
    if (extensions is None) == (is_valid_file is None):
        raise ValueError("Pass exactly one of extensions and is_valid_file")
    endings = (extensions,) if isinstance(extensions, str) else tuple(extensions or ())
    folders, empty, walker = [], set(class_to_idx), Walker(cache)
    is_for_images = set(formats.TORCHVISION_ENDINGS) <= set(endings)
    left_out: list[str] = []
    for name in sorted(class_to_idx):
        top = os.path.join(os.path.expanduser(directory), name)
        for folder, names in sorted(walker.walk(top)) if os.path.isdir(top) else ():
            prefix = os.path.join(folder, "")
            if is_valid_file:
                files = [file for file in names if is_valid_file(prefix + file)]
            else:
                files = [file for file in names if file.lower().endswith(endings)]
            if is_for_images and len(files) < len(names):
                others = set(names) - set(files)
                left_out += [prefix + file for file in others if file.lower().endswith(formats.PHONE_ENDINGS)]
            if files:
                folders.append((prefix, class_to_idx[name], os.fsencode("\0".join(files) + "\0")))
                empty.discard(name)
    walker.save()
    if left_out:
        _warn_of_phone_photos(left_out)
    if empty and not allow_empty:
        wanted = f" ending in {', '.join(endings)}" if endings else ""
        raise FileNotFoundError(
            f"Found no valid file{wanted} for the classes {', '.join(sorted(empty))} in {directory}. "
            "Add files, move those folders away, or give the dataset allow_empty=True."
        )
    return Listing(folders)


def _warn_of_phone_photos(left_out: list[str]) -> None:
    are_readable = all(path.lower().endswith(formats.readable_phone_endings()) for path in left_out)
    remedy = "Add their endings to `extensions`." if are_readable else formats.INSTALL_PHONE_FORMATS
    warnings.warn(f"Left out {len(left_out)} HEIC or AVIF file(s), such as {min(left_out)}. {remedy}", stacklevel=3)
