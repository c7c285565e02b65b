"""Finding the files that a table names."""

import os
import unicodedata
from collections import defaultdict
from contextlib import suppress

from fastvision.datasets.table_cells import Column
from fastvision.image.formats import is_image_name


def paths_of(column: Column, root: str) -> list[str]:
    """The file that each cell of `column` names under `root`. It raises now if one is missing, and not in mid-run."""
    finder = _Finder()
    paths = []
    for cell in column.cells:
        found = finder.find(os.path.join(root, cell)) if cell else []
        if cell and not found:  # as Windows writes it
            found = finder.find(os.path.join(root, cell.replace("\\", "/")))
        if len(found) > 1:
            raise ValueError(f"{column.place_of(cell)} is {cell!r}, which may be {' or '.join(found)}. Name one.")
        paths.append(found[0] if found else "")
    missing = [cell for cell, path in zip(column.cells, paths, strict=True) if not path]
    if missing:
        cell = missing[0]
        problem = f"names {os.path.join(root, cell)}, which does not exist" if cell else "is empty"
        remedy = "Correct or remove those rows."
        if cell.isdecimal():
            remedy = "If a spreadsheet dropped leading zeros, format the column as text."
        elif len(missing) == len(paths):
            remedy = "Pass the folder that the paths start from as root."
        raise FileNotFoundError(
            f"{column.place_of(cell)} {problem}. {len(missing)} of {len(paths)} rows have no file. {remedy}"
        )
    return paths


def _loosely(name: str) -> str:
    """Windows and macOS ignore case, and macOS writes accents as letters of their own."""
    return unicodedata.normalize("NFKC", name).casefold()


class _Finder:
    """Lists each folder once, which on a network is far quicker than asking for each file."""

    def __init__(self) -> None:
        self._files: dict[str, set[str]] = {}
        self._alike: dict[str, dict[str, list[str]]] = {}

    def find(self, path: str) -> list[str]:
        """The file itself; or else those that differ from it only in case, in accents, or by an image's ending."""
        folder, name = os.path.split(path)
        if name in self._files_in(folder):
            return [path]
        return [found for found in self._entries_like(path) if not os.path.isdir(found)]

    def _files_in(self, folder: str) -> set[str]:
        if folder not in self._files:
            self._files[folder] = set()
            with suppress(FileNotFoundError, NotADirectoryError, ValueError), os.scandir(folder or ".") as entries:
                self._files[folder] = {entry.name for entry in entries if not entry.is_dir()}
        return self._files[folder]

    def _entries_like(self, path: str) -> list[str]:
        folder, name = os.path.split(path)
        if folder not in self._alike:
            is_there = not folder or os.path.isdir(folder)
            alike = self._alike[folder] = defaultdict[str, list[str]](list)
            for real in [folder] if is_there else filter(os.path.isdir, self._entries_like(folder)):
                for entry in sorted(os.listdir(real or ".")):
                    alike[_loosely(entry)].append(os.path.join(real, entry))
                    if is_image_name(entry):
                        alike[_loosely(os.path.splitext(entry)[0])].append(os.path.join(real, entry))
        return self._alike[folder].get(_loosely(name), [])
