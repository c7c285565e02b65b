"""Noticing that a dataset has changed between passes."""

import array
import logging
import mmap
import os
import pickle
from collections import deque
from pathlib import PurePath
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import xxhash
from PIL import Image, ImageFile

from fastvision.frameworks import is_tensor, loaded
from fastvision.loaders.reachable import referents

_KNOWN_BY_IDENTITY = (ModuleType, logging.Logger, mmap.mmap)


class _Describer(pickle.Pickler):
    """Pickles what objects hold, never by their own methods. The result is only hashed."""

    def reducer_override(self, value: Any) -> Any:
        if value is tuple:
            return NotImplemented
        return tuple, (), _description(value)


def _description(value: Any) -> Any:
    kind = type(value)
    if is_tensor(value):
        is_plain = value.is_cpu and value.layout == loaded("torch").strided
        content = value.detach().contiguous().view(-1).view(loaded("torch").uint8).numpy() if is_plain else None
        return str(value.dtype), tuple(value.shape), id(value) if content is None else _description(content)
    if issubclass(kind, np.memmap):  # not read, as it may be larger than the memory
        return value.ctypes.data, value.shape, value.strides
    if issubclass(kind, np.ndarray | np.generic):
        content = (
            value.tolist() if value.dtype.hasobject else xxhash.xxh3_128_digest(np.ravel(value).view(np.uint8).data)
        )
        return value.dtype.str, value.shape, content
    if issubclass(kind, PurePath):
        return str(value)
    if issubclass(kind, array.array):
        return value.typecode, xxhash.xxh3_128_digest(value)
    if kind is range:
        return repr(value)
    if issubclass(kind, _KNOWN_BY_IDENTITY):
        return id(value)
    items = [*dict.items(value)] if issubclass(kind, dict) else None
    if issubclass(kind, list | tuple | deque):
        items = list(value)
    return id(value), items, referents(value)


def fingerprint(dataset: Any) -> bytes:
    """Equal only if the dataset, and what its code names, are as they were. Files are not looked at."""
    torch, hasher = loaded("torch"), xxhash.xxh3_128()
    settings = [os.getcwd(), dict(os.environ), Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES]
    settings.append(torch and str(torch.get_default_dtype()))
    try:
        _Describer(SimpleNamespace(write=hasher.update), 5).dump((dataset, settings))
    except Exception:  # too deep, changing in another thread, or an object that objects to being looked at
        return os.urandom(16)
    return hasher.digest()
