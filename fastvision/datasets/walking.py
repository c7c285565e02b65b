"""Walking a tree of folders, optionally remembering them between runs."""

import json
import os
import time
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from fastvision.datasets.vision import PathLike
from fastvision.saving import write_whole

CLUTTER_FOLDERS = frozenset(
    {"__MACOSX", ".ipynb_checkpoints", ".AppleDouble", "@eaDir", ".git", ".cache", ".Trashes", "__pycache__"}
)
CLUTTER_PREFIX = "._"  # macOS keeps a file's metadata beside it under this name

_HEADER = b"fastvision listing "
_VERSION = b"1\n"
_SETTLING_NS = 2 * 10**9  # the coarsest clock of a file system: a change within one tick would go unnoticed


class Walker:
    def __init__(self, cache: PathLike | None = None) -> None:
        self._cache = None if cache is None else Path(cache).expanduser()
        # For each folder: what `stat` said, then its files and its subfolders, each joined by slashes.
        self._known: dict[str, Any] = _read(self._cache) if self._cache else {}
        self._has_news = False

    def walk(self, folder: str, ancestors: frozenset[tuple[int, int]] = frozenset()) -> Iterator[tuple[str, list[str]]]:
        """Each folder with its sorted files, without clutter. Links are followed, except into an enclosing folder."""
        status = os.stat(folder)
        identity = status.st_dev, status.st_ino
        if identity in ancestors:
            return
        if not ancestors:  # a link to the dataset's root would bring in every other class
            ancestors = frozenset(
                (above.st_dev, above.st_ino) for above in map(os.stat, Path(folder).absolute().parents)
            )
        files, subfolders = self._remembered(folder, status) if self._cache else _entries(folder)
        yield folder, files
        for name in subfolders:
            yield from self.walk(os.path.join(folder, name), ancestors | {identity})

    def _remembered(self, folder: str, status: os.stat_result) -> tuple[list[str], list[str]]:
        key, stamp = os.path.abspath(folder), [status.st_ino, status.st_mtime_ns, status.st_ctime_ns]
        known = self._known.get(key)
        if known and known[0] == stamp:
            return known[1].split("/") if known[1] else [], known[2].split("/") if known[2] else []
        is_settled = time.time_ns() - status.st_ctime_ns > _SETTLING_NS
        files, subfolders = _entries(folder)
        self._known[key], self._has_news = [stamp if is_settled else None, "/".join(files), "/".join(subfolders)], True
        return files, subfolders

    def save(self) -> None:
        if self._cache and self._has_news:
            try:
                self._cache.parent.mkdir(parents=True, exist_ok=True)
                write_whole(self._cache, _HEADER + _VERSION + json.dumps(self._known).encode())
            except OSError as error:
                warnings.warn(f"Could not save listing_cache={self._cache}: {error.strerror}.", stacklevel=2)


def _entries(folder: str) -> tuple[list[str], list[str]]:
    files: list[str] = []
    subfolders: list[str] = []
    with os.scandir(folder) as entries:
        for entry in entries:
            try:
                (subfolders if entry.is_dir() else files).append(entry.name)
            except OSError:  # a link to itself
                continue
    files = [name for name in files if name[:2] != CLUTTER_PREFIX]
    return sorted(files), [name for name in subfolders if name not in CLUTTER_FOLDERS]


def _read(cache: Path) -> dict[str, Any]:
    with suppress(FileNotFoundError), cache.open("rb") as file:
        if file.read(len(_HEADER)) not in (_HEADER, b""):
            raise FileExistsError(f"listing_cache={cache} is a file of another kind. Choose a new name for the cache.")
        with suppress(ValueError):  # a damaged cache is only a slow one
            return json.load(file) if file.readline() == _VERSION else {}
    return {}
