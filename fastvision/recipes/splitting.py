"""Telling samples apart, and holding some of them out for validation."""

import copy
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import xxhash
from tqdm import tqdm

from fastvision.datasets import CifarDataset, IdxDataset, ImageFolder

_KEY_BYTES = 16 << 10
_READERS = 8
_FILES_IN_A_TASK = 256


def samples_of(dataset: Any, by_content: bool) -> np.ndarray:
    """A row for each sample, with a 64-bit key that depends on that sample alone, and its label.

    Args:
        dataset: A folder of classes, shards, a pack, MNIST or CIFAR. Shards without class names give 0 as labels.
        by_content: For a folder, whether keys come from the files' bytes. Their names and sizes are quicker to get.
    """
    keys: Any
    if isinstance(dataset, ImageFolder):
        paths, labels = zip(*copy.copy(dataset).samples, strict=True)  # the copy keeps that long list
        keys = _keys_of_files(paths, _content_key if by_content else partial(_name_key, root=str(dataset.root)))
    elif isinstance(dataset, IdxDataset | CifarDataset):
        keys, labels = [xxhash.xxh3_64_intdigest(pixels.data) for pixels in dataset.data], tuple(dataset.targets)
    else:
        keys = dataset.checksums
        labels = dataset.targets if getattr(dataset, "classes", None) else (0,) * len(dataset)
    return np.column_stack([np.array(keys, np.uint64), np.array(labels, np.uint64)])


def _content_key(path: str) -> int:
    """The size and the middle of a file tell images apart as well as all of it does."""
    with open(path, "rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        return xxhash.xxh3_64_intdigest(os.pread(file.fileno(), _KEY_BYTES, max(size - _KEY_BYTES, 0) // 2), size)


def _name_key(path: str, root: str) -> int:
    return xxhash.xxh3_64_intdigest(os.fsencode(path.removeprefix(root).lstrip(os.sep)), os.path.getsize(path))


def _keys_of_files(paths: tuple[str, ...], key_of: Callable[[str], int]) -> list[int]:
    def keys_from(start: int) -> list[int]:
        return [key_of(path) for path in paths[start : start + _FILES_IN_A_TASK]]

    keys: list[int] = []
    with (
        ThreadPoolExecutor(_READERS) as pool,
        tqdm(desc="Listing the data", total=len(paths), unit="file", delay=2, disable=None) as bar,
    ):
        for part in pool.map(keys_from, range(0, len(paths), _FILES_IN_A_TASK)):
            keys += part
            bar.update(len(part))
    return keys


def held_out_by_content(samples: np.ndarray, share: float, seed: int) -> np.ndarray:
    """Whether each sample is held out. Its key decides, so copies go together, and other files make no difference.

    Tiny datasets have two exceptions: a class is never held out whole, and some sample always is.

    Args:
        samples: From `samples_of`.
        share: The chance of being held out.
        seed: Another one gives another split.
    """
    keys, labels = samples.T
    draws = np.array([xxhash.xxh3_64_intdigest(key.to_bytes(8), seed) >> 11 for key in keys.tolist()]) / 2**53
    is_held_out = draws < share
    if 0 < share < 1:
        is_held_out &= np.isin(labels, labels[~is_held_out])
        has_company = np.bincount(labels.astype(int))[labels] > 1
        if has_company.any() and not is_held_out.any():
            is_held_out[np.where(has_company, draws, 1).argmin()] = True
    return is_held_out


def held_out_by_position(count: int, share: float, seed: int) -> np.ndarray:
    """Whether each sample is held out, in the split of 0.1. Any change of the list redraws all of it.

    Args:
        count: The number of samples.
        share: Of them, to hold out.
        seed: Another one gives another split.
    """
    is_held_out = np.zeros(count, bool)
    is_held_out[np.random.default_rng(seed).permutation(count)[: round(share * count)]] = True
    return is_held_out
