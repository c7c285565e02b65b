"""Putting each sample's large arrays into the batch as soon as it is loaded, while they are still in the cache."""

import threading
import weakref
from typing import Any, Protocol

import numpy as np

from fastvision.frameworks import is_tensor, loaded, require
from fastvision.image import arrays
from fastvision.loaders.formats import BatchFormat

Path = tuple[Any, ...]  # the keys that lead to a field of a sample

_FLOAT32 = np.dtype(np.float32)
_MIN_PLACED_BYTES = 16384  # smaller arrays are stacked at the end, which takes less Python


class Memory(Protocol):
    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray: ...


class Column:
    """One field of all samples. It stands in a sample for the array that is now one of its rows."""

    def __init__(self, batch: "Batch", shape: tuple[int, ...], dtype: np.dtype, from_tensors: bool) -> None:
        self.shape, self.dtype, self.from_tensors = shape, dtype, from_tensors
        form, is_image = batch.form, len(shape) == 3
        self.is_halved = bool(form.is_half and is_image and dtype == _FLOAT32 and loaded("torch"))
        self._is_interleaved = form.channels_last and is_image and from_tensors
        stored_shape = (*shape[1:], shape[0]) if self._is_interleaved else shape
        self._tensor = None
        stored_dtype = np.dtype(np.float16) if self.is_halved else dtype  # NumPy has no bfloat16, so it lends the bytes
        if form.pin_for is None:
            self._stored = batch.memory.empty((batch.capacity, *stored_shape), stored_dtype)[: batch.size]
        else:  # torch recycles pinned memory itself, and knows when a copy out of it has ended
            torch = require("torch")
            with form.pinning():
                like = torch.from_numpy(np.empty(0, stored_dtype))
                self._tensor = torch.empty((batch.size, *stored_shape), dtype=like.dtype, device="cpu", pin_memory=True)
            self._stored = self._tensor.numpy()
        self.rows = self._stored.transpose(0, 3, 1, 2) if self._is_interleaved else self._stored
        self._half = getattr(require("torch"), str(form.dtype)) if self.is_halved else None

    def tensor(self) -> Any:
        tensor = require("torch").from_numpy(self._stored) if self._tensor is None else self._tensor
        tensor = tensor.view(self._half) if self._half else tensor
        return tensor.permute(0, 3, 1, 2) if self._is_interleaved else tensor

    def write(self, row: int, array: np.ndarray) -> None:
        if self.is_halved and array.flags.writeable and min(array.strides) >= 0:
            self.tensor()[row] = require("torch").from_numpy(array)
        elif self.is_halved:
            self.write(row, array.copy())
        elif (
            array.dtype == np.uint8
            and len(self.shape) == 3
            and self.shape[0] == 3 == array.strides[2] > array.strides[0]
        ):
            arrays.copy_pixels(array.transpose(1, 2, 0), self.rows[row])
        else:
            self.rows[row] = array


class Habits:
    """Where float images went in a loader's earlier samples."""

    def __init__(self) -> None:
        self.float_fields: dict[Path, tuple[tuple[int, ...], bool]] = {}  # a column's shape and `from_tensors`
        self.writes_in_place = True


class Batch:
    """The columns of one batch. Any thread may `load` a row."""

    def __init__(self, size: int, capacity: int, memory: Memory, habits: Habits, form: BatchFormat) -> None:
        self.size, self.capacity = size, max(size, capacity)  # a short batch reuses a full one's buffer
        self.memory, self.habits, self.form = memory, habits, form
        self._columns: dict[Path, Column] = {}
        self._lock = threading.Lock()

    def load(self, row: int, dataset: Any, index: Any) -> Any:
        """The sample, with columns for its large arrays."""
        return _Row(self, row).load(dataset, index)

    def column(self, path: Path, shape: tuple[int, ...], dtype: np.dtype, from_tensors: bool) -> Column | None:
        """The first caller decides what it holds; None if that is something else."""
        column = self._columns.get(path)
        if column is None:
            with self._lock:
                column = self._columns.get(path) or Column(self, shape, dtype, from_tensors)
                self._columns[path] = column
            if dtype == _FLOAT32 and not column.is_halved:
                self.habits.float_fields = self.habits.float_fields | {path: (shape, from_tensors)}
        return (
            column if column.shape == shape and column.dtype == dtype and column.from_tensors == from_tensors else None
        )


class _Row:
    """One sample on its way into a batch.

    ToTensor is lent the sample's row, which spares a copy. That is only a guess: the dataset may keep the tensor, or
    return it in another field. So nothing else is written to the row unless the loan has ended.
    """

    def __init__(self, batch: Batch, row: int) -> None:
        self._batch, self._row = batch, row
        self._loans: dict[Path, weakref.ref[np.ndarray]] = {}
        self._copies: list[tuple[Column, np.ndarray]] = []

    def claim(self, shape: tuple[int, ...]) -> np.ndarray | None:
        for path, (usual_shape, from_tensors) in self._batch.habits.float_fields.items():
            if usual_shape == shape and path not in self._loans:
                column = self._batch.column(path, shape, _FLOAT32, from_tensors)
                if column:
                    # Through a memoryview, so that every view of the loan keeps it alive, not just the column.
                    loan = np.asarray(column.rows[self._row].data)
                    self._loans[path] = weakref.ref(loan)
                    return loan
        return None

    def load(self, dataset: Any, index: Any) -> Any:
        habits = self._batch.habits
        arrays.destination.claim = self.claim if habits.writes_in_place else None
        try:
            sample = self._place(dataset[index], ())
        finally:
            arrays.destination.claim = None
        for loan in self._loans.values():
            if loan() is not None:
                habits.writes_in_place = False
                return self._unplaced(sample)
        for column, array in self._copies:
            column.write(self._row, array)
        return sample

    def _place(self, value: Any, path: Path) -> Any:
        kind = type(value)
        if kind is arrays.Unconverted:
            column = self._batch.column(path, value.shape, _FLOAT32, value.is_planar)
            floats = value.convert(column and column.rows[self._row])
            return column or (require("torch").from_numpy(floats) if value.is_planar else floats)
        if kind is tuple or kind is list:
            return [part if type(part) is int else self._place(part, (*path, key)) for key, part in enumerate(value)]
        if kind is dict:
            return {key: self._place(part, (*path, key)) for key, part in value.items()}
        array = _as_array(value)
        column = None if array is None else self._batch.column(path, array.shape, array.dtype, array is not value)
        if array is None or not column:
            return value
        if not (path in self._loans and _is_same_view(array, column.rows[self._row])):
            self._copies.append((column, array))
        return column

    def _unplaced(self, value: Any) -> Any:
        """The sample with its own arrays again. Its batch is then stacked anew, away from whoever holds the loan."""
        if type(value) is list:
            return [self._unplaced(part) for part in value]
        if type(value) is dict:
            return {key: self._unplaced(part) for key, part in value.items()}
        if not isinstance(value, Column):
            return value
        array = next((array for column, array in self._copies if column is value), value.rows[self._row])
        return require("torch").from_numpy(array) if value.from_tensors else array


def _as_array(value: Any) -> np.ndarray | None:
    """If it is worth a column."""
    if isinstance(value, np.ndarray):
        is_plain = value.dtype.kind in "biuf" and value.dtype.isnative
        return value if is_plain and value.nbytes >= _MIN_PLACED_BYTES else None
    try:
        return value.numpy() if is_tensor(value) and value.nbytes >= _MIN_PLACED_BYTES else None
    except (TypeError, RuntimeError):  # bfloat16, sparse, on a GPU, or part of a graph
        return None


def _is_same_view(first: np.ndarray, second: np.ndarray) -> bool:
    """For arrays of one shape and type."""
    return first.strides == second.strides and np.may_share_memory(first[0, :1], second[0, :1])
