"""Finding a folder's classes and files, in torchvision's order."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from fastvision.datasets.vision import PathLike

_CLUTTER_FOLDERS = frozenset(
    {"__MACOSX", ".ipynb_checkpoints", ".AppleDouble", "@eaDir", ".git", ".cache", ".Trashes", "__pycache__"}
)
_CLUTTER_PREFIX = "._"  # macOS keeps a file's metadata beside it under this name

Extensions = str | tuple[str, ...]


class Listing(Sequence[tuple[str, int]]):
    """(path, class index) pairs in a few flat buffers.

    Reading a list of tuples changes their reference counts, so every forked worker ends up with its own copy.
    """

    def __init__(self, folders: list[tuple[str, int, bytes]]) -> None:
        """Takes each folder's path (ending in a separator), class index, and file names (each ending in a zero)."""
        self._folders = [(path, label) for path, label, _ in folders]
        self._names = b"".join(names for _, _, names in folders)
        self._name_ends = np.flatnonzero(np.frombuffer(self._names, np.uint8) == 0)
        counts = [names.count(0) for _, _, names in folders]
        self._folder_of = np.repeat(np.arange(len(folders), dtype=np.uint32), counts)

    def __len__(self) -> int:
        return len(self._name_ends)

    def __getitem__(self, index: int) -> tuple[str, int]:  # type: ignore[override]
        end = self._name_ends.item(index)
        folder, label = self._folders[self._folder_of.item(index)]
        return folder + os.fsdecode(self._names[self._names.rfind(0, 0, end) + 1 : end]), label

    def labels(self) -> list[int]:
        return np.array([label for _, label in self._folders], dtype=object)[self._folder_of].tolist()


def has_file_allowed_extension(filename: str, extensions: Extensions) -> bool:
    return filename.lower().endswith(extensions if isinstance(extensions, str) else tuple(extensions))


def find_classes(directory: PathLike) -> tuple[list[str], dict[str, int]]:
    """The sorted names of the class folders, and each one's index."""
    with os.scandir(directory) as entries:
        folders = sorted(entry.name for entry in entries if entry.is_dir())
    classes = [name for name in folders if name not in _CLUTTER_FOLDERS]
    if not classes:
        raise FileNotFoundError(
            f"Found no class folder in {directory}. Put each class's images in a folder of its own: "
            f"{os.path.join(directory, 'cat', '1.jpg')}"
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
) -> Listing:
    if not class_to_idx:
        raise ValueError("class_to_idx is empty: it must name at least one class")
    if (extensions is None) == (is_valid_file is None):
        raise ValueError("Pass exactly one of extensions and is_valid_file")
    endings = (extensions,) if isinstance(extensions, str) else tuple(extensions or ())
    folders, empty = [], set(class_to_idx)
    for name in sorted(class_to_idx):
        top = os.path.join(os.path.expanduser(directory), name)
        for folder, files in sorted(walk(top)) if os.path.isdir(top) else ():
            prefix = os.path.join(folder, "")
            if is_valid_file:
                files = [file for file in files if is_valid_file(prefix + file)]
            else:
                files = [file for file in files if file.lower().endswith(endings)]
            if files:
                folders.append((prefix, class_to_idx[name], os.fsencode("\0".join(files) + "\0")))
                empty.discard(name)
    if empty and not allow_empty:
        wanted = f" ending in {', '.join(endings)}" if endings else ""
        raise FileNotFoundError(
            f"Found no valid file{wanted} for the classes {', '.join(sorted(empty))} in {directory}. "
            "Remove those folders, or pass allow_empty=True."
        )
    return Listing(folders)


def walk(folder: str, ancestors: frozenset[tuple[int, int]] = frozenset()) -> Iterator[tuple[str, list[str]]]:
    """Each folder with its sorted files, without clutter. Links are followed, except back into an enclosing folder."""
    status = os.stat(folder)
    identity = status.st_dev, status.st_ino
    if identity in ancestors:
        return
    files, subfolders = [], []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir():
                subfolders.append(entry.name)
            elif not entry.name.startswith(_CLUTTER_PREFIX):
                files.append(entry.name)
    yield folder, sorted(files)
    for name in subfolders:
        if name not in _CLUTTER_FOLDERS:
            yield from walk(os.path.join(folder, name), ancestors | {identity})
