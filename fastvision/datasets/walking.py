"""Walking a tree of folders, optionally remembering them between runs."""

import json
import os
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import xxhash

from fastvision.datasets.vision import PathLike
from fastvision.saving import remove_leftovers, write_whole

CLUTTER_FOLDERS = frozenset(
    {"__MACOSX", ".AppleDouble", ".Trashes", ".Spotlight-V100", ".fseventsd", "@eaDir", ".thumbnails", "$RECYCLE.BIN"}
    | {".ipynb_checkpoints", "__pycache__", ".git", ".dvc", ".cache", ".idea", ".vscode"}
)
CLUTTER_PREFIX = "._"  # macOS keeps a file's metadata beside it under this name

_SIGNATURE = b"fastvision listing "
_VERSION = 2  # 1 had no checksum, so it is rebuilt rather than trusted
_SETTLING_NS = 2 * 10**9  # the coarsest clock of a file system: a change within one tick would go unnoticed


class Walker:
    """Lists trees of folders, without the clutter that operating systems and editors leave.

    Args:
        cache: A file in which `save` keeps the folders' entries. One that is damaged is rebuilt. One that cannot be
            read or written, or is of another kind, is bypassed with a warning.
    """

    def __init__(self, cache: PathLike | None = None) -> None:
        self._cache = None if cache is None else Path(cache).expanduser()
        # For each folder: what `stat` said, then its files and its subfolders, each joined by slashes.
        self._known: dict[str, Any] = {}
        self._has_news = False
        if self._cache:
            try:
                self._known = _read_cache(self._cache)
            except OSError as error:
                warnings.warn(f"Not using listing_cache={self._cache}: {error.strerror or error}.", stacklevel=2)
                self._cache = None

    def walk(self, folder: str) -> Iterator[tuple[str, list[str]]]:
        """`folder` and each one below it, with its sorted files. Links are followed, except into an enclosing one."""
        # A link to the dataset's root would bring in every other class.
        enclosing = frozenset(_identity(os.stat(above)) for above in Path(os.path.abspath(folder)).parents)
        return self._walk(folder, enclosing - {_identity(os.stat(folder))})

    def _walk(self, folder: str, enclosing: frozenset[tuple[int, int]]) -> Iterator[tuple[str, list[str]]]:
        status = os.stat(folder)
        if _identity(status) in enclosing:
            return
        files, subfolders = self._remembered(folder, status) if self._cache else _entries(folder)
        yield folder, files
        for name in subfolders:
            yield from self._walk(os.path.join(folder, name), enclosing | {_identity(status)})

    def _remembered(self, folder: str, status: os.stat_result) -> tuple[list[str], list[str]]:
        key, stamp = os.path.abspath(folder), [status.st_ino, status.st_mtime_ns, status.st_ctime_ns]
        known = self._known.get(key)
        if known and known[0] == stamp:
            return _split(known[1]), _split(known[2])
        is_settled = time.time_ns() - status.st_ctime_ns > _SETTLING_NS
        files, subfolders = _entries(folder)
        self._known[key] = [stamp if is_settled else None, "/".join(files), "/".join(subfolders)]
        self._has_news = True
        return files, subfolders

    def save(self) -> None:
        """Writes the cache, if there is one and a folder has changed."""
        if self._cache is None:
            return
        if not self._has_news:
            remove_leftovers(self._cache.parent)
            return
        content = json.dumps(self._known).encode()
        try:
            self._cache.parent.mkdir(parents=True, exist_ok=True)
            write_whole(self._cache, _SIGNATURE + _version_line(content) + content)
        except OSError as error:
            warnings.warn(f"Could not save listing_cache={self._cache}: {error.strerror}.", stacklevel=2)


def _split(names: str) -> list[str]:
    return names.split("/") if names else []


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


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


def _version_line(content: bytes) -> bytes:
    return f"{_VERSION} {xxhash.xxh3_64_hexdigest(content)}\n".encode()


def _read_cache(cache: Path) -> dict[str, Any]:
    if not cache.exists():
        return {}
    with cache.open("rb") as file:
        signature = file.read(len(_SIGNATURE))
        is_lost_write = _SIGNATURE.startswith(signature) or not any(signature)  # a crash leaves a stump, or zeros
        if not is_lost_write:
            raise FileExistsError("it is damaged, or a file of another kind. Remove it, or choose another name")
        version_line, content = file.readline(), file.read()
    return json.loads(content) if version_line == _version_line(content) else {}
