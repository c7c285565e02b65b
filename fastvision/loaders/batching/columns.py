"""Putting each sample's large arrays into the batch as soon as it is loaded, while they are still in the cache."""

import functools
import threading
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from fastvision.frameworks import is_tensor, loaded, require
from fastvision.image import arrays
from fastvision.image.arrays import DeferredTensor
from fastvision.image.kernels.allocation import LINE_BYTES
from fastvision.image.kernels.copying import copy_past_caches
from fastvision.loaders.batching.formats import BatchFormat

Path = tuple[Any, ...]  # the keys that lead to a field of a sample

MIN_PLACED_BYTES = 16384  # smaller arrays are stacked at the end, which takes less Python


class Memory(Protocol):
    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray: ...


class Column:
    """One field of all samples. It stands in a sample for the array that is now one of its rows."""

    def __init__(
        self, size: int, shape: tuple[int, ...], dtype: np.dtype, from_tensors: bool, memory: Memory, form: BatchFormat
    ) -> None:
        self.shape, self.dtype, self.from_tensors = shape, dtype, from_tensors
        is_image = len(shape) == 3
        self.is_halved = bool(form.is_half and is_image and dtype == np.float32 and loaded("torch"))
        self._is_interleaved = form.channels_last and is_image and from_tensors
        stored_shape = (size, *shape[1:], shape[0]) if self._is_interleaved else (size, *shape)
        stored_dtype = np.dtype(np.float16) if self.is_halved else dtype  # NumPy has no bfloat16, so it lends the bytes
        self._pinned = None if form.pin_for is None else pinned_tensor(stored_shape, stored_dtype, form)
        self._stored = memory.empty(stored_shape, stored_dtype) if self._pinned is None else self._pinned.numpy()
        self.rows = self._stored.transpose(0, 3, 1, 2) if self._is_interleaved else self._stored
        self._half = getattr(require("torch"), str(form.dtype)) if self.is_halved else None

    @functools.cached_property
    def _takes_whole_lines(self) -> bool:
        is_aligned = self._stored.ctypes.data % LINE_BYTES == self._stored.strides[0] % LINE_BYTES == 0
        return len(self.shape) == 3 and self.dtype == np.float32 and is_aligned and not self._is_interleaved

    def tensor(self) -> Any:
        tensor = require("torch").from_numpy(self._stored) if self._pinned is None else self._pinned
        tensor = tensor.view(self._half) if self._half else tensor
        return tensor.permute(0, 3, 1, 2) if self._is_interleaved else tensor

    def render(self, row: int, image: DeferredTensor) -> None:
        if self.is_halved:
            self.write(row, image.array())
        else:
            image.write(self.rows[row])

    def write(self, row: int, array: np.ndarray) -> None:
        if self.is_halved:
            is_usable = array.flags.writeable and min(array.strides) >= 0
            self.tensor()[row] = require("torch").from_numpy(array if is_usable else array.copy())
        elif array.dtype == np.uint8 and array.ndim == 3 and len(array) == 3 == array.strides[2] > array.strides[0]:
            arrays.copy_pixels(array.transpose(1, 2, 0), self.rows[row])
        elif self._takes_whole_lines and array.flags.c_contiguous:
            copy_past_caches(array.reshape(-1), self._stored[row].reshape(-1))
        else:
            self.rows[row] = array

    def keep(self, rows: Sequence[int]) -> None:
        """Closes the gaps of dropped samples."""
        for new, old in enumerate(rows):
            if new != old:
                self._stored[new] = self._stored[old]
        self._stored, self.rows = self._stored[: len(rows)], self.rows[: len(rows)]
        self._pinned = None if self._pinned is None else self._pinned[: len(rows)]


def pinned_tensor(shape: tuple[int, ...], dtype: np.dtype, form: BatchFormat) -> Any:
    """torch recycles pinned memory itself, and knows when a copy out of it has ended."""
    torch = require("torch")
    with form.pinning():
        return torch.empty(shape, dtype=torch.from_numpy(np.empty(0, dtype)).dtype, device="cpu", pin_memory=True)


class Columns:
    """Those of one batch. Any thread may `place` a row."""

    def __init__(self, size: int, memory: Memory, form: BatchFormat) -> None:
        self._size, self._memory, self._form = size, memory, form
        self._columns: dict[Path, Column] = {}
        self._lock = threading.Lock()

    def place(self, value: Any, row: int, path: Path = ()) -> Any:
        """The sample, with columns for its large arrays."""
        kind = type(value)
        if kind is tuple or kind is list:
            parts = enumerate(value)
            return kind([part if type(part) is int else self.place(part, row, (*path, key)) for key, part in parts])
        if kind is dict:
            return {key: self.place(part, row, (*path, key)) for key, part in value.items()}
        if image := arrays.unrendered(value):
            if column := self._column(path, image.shape, image.dtype, image.is_tensor):
                column.render(row, image)
            return column or image.result()
        array = _large_array(value)
        if array is not None and (column := self._column(path, array.shape, array.dtype, array is not value)):
            column.write(row, array)
            return column
        return value

    def keep(self, rows: Sequence[int]) -> None:
        for column in self._columns.values():
            column.keep(rows)

    def _column(self, path: Path, shape: tuple[int, ...], dtype: np.dtype, from_tensors: bool) -> Column | None:
        """The first caller decides what it holds; None if that is something else."""
        column = self._columns.get(path)
        if column is None:
            with self._lock:
                if path not in self._columns:
                    self._columns[path] = Column(self._size, shape, dtype, from_tensors, self._memory, self._form)
                column = self._columns[path]
        is_alike = column.shape == shape and column.dtype == dtype and column.from_tensors == from_tensors
        return column if is_alike else None


def _large_array(value: Any) -> np.ndarray | None:
    """The value as an array, if it is worth a column."""
    if type(value) is np.ndarray or type(value) is np.memmap:
        is_plain = value.dtype.kind in "biuf" and value.dtype.isnative
        return value if is_plain and value.nbytes >= MIN_PLACED_BYTES else None
    if not is_tensor(value):
        return None
    try:
        # A user's subclass may have its own way to be stacked.
        is_suitable = value.nbytes >= MIN_PLACED_BYTES and type(value).__module__.startswith(("torch", "fastvision."))
        return value.numpy() if is_suitable else None
    except (TypeError, RuntimeError):  # bfloat16, sparse, on a GPU, or part of a graph
        return None
