"""Datasets in a few large files, with a table of where each sample lies, so that any order is possible."""

import bisect
import functools
import itertools
import os
import re
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import xxhash
from braceexpand import braceexpand
from tqdm import tqdm

from fastvision.datasets import storage
from fastvision.datasets.cache import Cache
from fastvision.datasets.segmentation import MaskedDataset
from fastvision.datasets.storage import File, Options
from fastvision.datasets.vision import PathLike

Shards = PathLike | Iterable[PathLike]
NO_LABEL = -1

_COMPRESSED = {b"\x1f\x8b\x08": "gzip", b"BZh9": "bzip2", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zstd"}
_NUMBERED = re.compile(r"(.*?)[-_.]?\d+(?:-of-(\d+))?(?:\.[a-z]+)?")
_OPENERS = 32  # requests at a time, as a scan waits for one after another


class ShardedDataset(MaskedDataset):
    """The base of datasets in a few large files, on disk or at URLs. Its arguments are `VisionDataset`'s.

    A file that is replaced or rewritten after the dataset was opened raises an OSError.
    """

    _files: Sequence[File]
    _table: np.ndarray
    _ends: list[int]  # of each file's rows

    def _scan(self, file: File) -> Iterable[tuple[int, ...]]:
        """The file's rows."""
        raise NotImplementedError

    def _sample(self, file: File, row: tuple[int, ...]) -> tuple[Any, Any]:
        raise NotImplementedError

    def _target(self, file: File, row: tuple[int, ...]) -> Any:
        raise NotImplementedError

    def _open(self, locations: list[str], options: Options, row_type: np.dtype, scan_settings: object) -> None:
        """Finds the samples. A file's table is cached, under the settings that `_scan` depends on."""
        cache = Cache()
        part = xxhash.xxh3_64_hexdigest(repr((type(self).__name__, row_type, scan_settings)).encode())

        def table_of(file: File) -> np.ndarray:
            cache.tidy(file.key)
            if (stored := cache.get(file.key, part)) is None:
                stored = np.array(list(self._scan(file)), row_type).tobytes()
                file.confirm_reads()
                cache.put(file.key, part, stored)
            return np.frombuffer(stored, row_type)

        self._files = open_files(locations, options)
        pool = ThreadPoolExecutor(_OPENERS if storage.is_url(locations[0]) else 1)
        try:
            scans = pool.map(table_of, self._files)
            tables = list(tqdm(scans, "Finding samples", len(locations), unit="shard", delay=2, disable=None))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        self._table, self._ends = np.concatenate(tables), list(itertools.accumulate(map(len, tables)))
        if not len(self._table):
            raise ValueError(f"Found no sample in {storage.shown(str(self.root))}")

    def _locate(self, index: int) -> tuple[File, tuple[int, ...]]:
        row = self._table.item(index)
        return self._files[bisect.bisect(self._ends, index % len(self._table))], row

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return self.apply_transforms(*self._sample(*self._locate(index)))

    @property
    def checksums(self) -> np.ndarray:
        """An integer for each sample that depends on that sample alone, and costs no read."""
        return self._table["checksum"]

    @property
    def stored_bytes(self) -> int:
        """The size of all its files."""
        return sum(file.size for file in self._files)

    def target_at(self, index: int) -> Any:
        """The target of the sample at `index`, from before any transform, without decoding its image."""
        return self._target(*self._locate(index))

    @functools.cached_property
    def targets(self) -> list[Any]:
        """Each sample's target. They are read from every sample on first use."""
        return [self.target_at(index) for index in range(len(self))]


def open_files(locations: list[str], options: Options) -> list[File]:
    """The files at `locations`, with room made in the cache for remote ones. `options` are for fsspec."""
    if not any(map(storage.is_url, locations)):
        return [storage.LocalFile(location) for location in locations]
    with ThreadPoolExecutor(_OPENERS) as pool:
        files = list(pool.map(lambda location: storage.open_file(location, options), locations))
    Cache().make_room({file.key: file.size for file in files})
    return files


def refuse_compressed(file: File) -> None:
    """Raises if `file` is a compressed archive."""
    start = file.read(0, min(file.size, 8))
    if method := next((name for magic, name in _COMPRESSED.items() if start.startswith(magic)), None):
        raise OSError(
            f"Cannot read {file.name}: it is compressed with {method}, so it has no random access. Unpack it."
        )


def find_shards(shards: Shards, options: Options, usual_name: str) -> list[str]:
    """The location of each shard.

    Args:
        shards: A file, folder, pattern or URL, or a list of them.
        options: For fsspec.
        usual_name: A regular expression for the names that count in a folder.
    """
    found = []
    for given in map(os.path.expanduser, [shards] if isinstance(shards, str | os.PathLike) else shards):
        for location in [given] if os.path.exists(given) else braceexpand(given, escape=False):
            paths, is_folder = storage.matches(location, options)
            if is_folder:
                paths = [path for path in paths if re.fullmatch(usual_name, os.path.basename(path))]
                check_one_set(location, paths)
            if not paths:
                raise FileNotFoundError(
                    f"Found no shard at {storage.shown(location)}. Give files, or a pattern with *."
                )
            found += paths
    if not found:
        raise ValueError("The list of shards is empty")
    return found


def check_one_set(folder: str, paths: list[str]) -> None:
    """Raises unless the shards at `paths`, found in `folder`, are one whole set.

    Otherwise validation shards would be trained on, or an unfinished copy would go unnoticed.
    """
    names = [os.path.basename(path) for path in paths]
    sets = {match.groups() if (match := _NUMBERED.fullmatch(name)) else (name, None) for name in names}
    if len(sets) > 1:
        patterns = ", ".join(sorted({f"{prefix}*" for prefix, _ in sets})[:5])
        raise ValueError(f"{storage.shown(folder)} holds several sets of shards. Name one with a pattern: {patterns}")
    for prefix, count in sets:
        if count and int(count) != len(paths):
            raise FileNotFoundError(
                f"{storage.shown(folder)} holds {len(paths)} of {int(count)} shards. Copy the rest, or use just these "
                f"with the pattern {prefix}*."
            )
