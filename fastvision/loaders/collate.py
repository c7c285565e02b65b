"""From samples to a batch, as `default_collate` does it, with large arrays copied by the workers as they finish."""

import copy
import sys
import threading
import weakref
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from fastvision.frameworks import is_tensor, require
from fastvision.image import arrays
from fastvision.loaders.pool import shared_pool

Output = Literal["torch", "numpy"]
Path = tuple[Any, ...]  # the keys that lead to a field of a sample

_FLOAT32 = np.dtype(np.float32)
_MIN_POOLED_BYTES = 1024  # a sample's smaller arrays, such as boxes and labels, are stacked at the end


@dataclass(frozen=True)
class BatchFormat:
    output: Output | None = None  # None: NumPy if the samples hold arrays and no tensor
    pin_memory: bool = False


class _Column:
    """One field of all samples. It stands in a sample for the array that is now one of its rows."""

    def __init__(self, rows: np.ndarray, tensor: Any) -> None:
        self.rows, self.tensor = rows, tensor
        self.shape, self.dtype = rows.shape[1:], rows.dtype
        self.from_tensors = False


class Assembly:
    """What the batches of a loader share: recycled memory, and where float images went in earlier samples."""

    def __init__(self) -> None:
        self.pool = shared_pool()
        self.float_fields: dict[Path, tuple[int, ...]] = {}
        self.writes_in_place = True


class _Row:
    """One sample on its way into a batch.

    ToTensor is lent the sample's row, which spares a copy. That is only a guess: the dataset may keep the tensor, or
    return it in another field. So nothing else is written to the row unless the loan has ended.
    """

    def __init__(self, collator: "Collator", row: int) -> None:
        self._collator, self._row = collator, row
        self._loans: dict[Path, weakref.ref[np.ndarray]] = {}
        self._copies: list[tuple[_Column, np.ndarray]] = []

    def claim(self, shape: tuple[int, ...]) -> np.ndarray | None:
        for path, usual_shape in self._collator.float_fields:
            if usual_shape == shape and path not in self._loans:
                column = self._collator.column(path, shape, _FLOAT32)
                if column.shape == shape and column.dtype == _FLOAT32:
                    # Through a memoryview, so that every view of the loan keeps it alive, not just the column.
                    loan = np.asarray(column.rows[self._row].data)
                    self._loans[path] = weakref.ref(loan)
                    return loan
        return None

    def load(self, dataset: Any, index: Any) -> Any:
        arrays.destination.claim = self.claim
        try:
            sample = self._place(dataset[index], ())
        finally:
            arrays.destination.claim = None
        if any(loan() is not None for loan in self._loans.values()):
            self._collator.assembly.writes_in_place = False
            return self._unplaced(sample)
        for column, array in self._copies:
            column.rows[self._row] = array
        return sample

    def _place(self, value: Any, path: Path) -> Any:
        kind = type(value)
        if kind is int:
            return value
        if kind is tuple or kind is list:
            return [self._place(part, (*path, key)) for key, part in enumerate(value)]
        if kind is dict:
            return {key: self._place(part, (*path, key)) for key, part in value.items()}
        array = _as_array(value)
        if array is None or array.nbytes < _MIN_POOLED_BYTES:
            return value
        column = self._collator.column(path, array.shape, array.dtype)
        if column.shape != array.shape or column.dtype != array.dtype:
            return value
        column.from_tensors = array is not value
        if not (path in self._loans and _is_same_view(array, column.rows[self._row])):
            self._copies.append((column, array))
        return column

    def _unplaced(self, value: Any) -> Any:
        """The sample with its own arrays again. Its batch is then stacked anew, away from whoever holds the loan."""
        if type(value) is list:
            return [self._unplaced(part) for part in value]
        if type(value) is dict:
            return {key: self._unplaced(part) for key, part in value.items()}
        if not isinstance(value, _Column):
            return value
        array = next((array for column, array in self._copies if column is value), value.rows[self._row])
        return require("torch").from_numpy(array) if value.from_tensors else array


class Collator:
    """Builds one batch. Any thread may `load` a row; `finish` follows the last."""

    def __init__(self, size: int, capacity: int, assembly: Assembly, form: BatchFormat) -> None:
        self._samples: list[Any] = [None] * size
        self._capacity = max(size, capacity)  # a short batch reuses a full one's buffer
        self.assembly, self._form = assembly, form
        self._columns: dict[Path, _Column] = {}
        self._lock = threading.Lock()

    @property
    def float_fields(self) -> list[tuple[Path, tuple[int, ...]]]:
        return list(self.assembly.float_fields.items()) if self.assembly.writes_in_place else []

    def load(self, row: int, dataset: Any, index: Any) -> None:
        self._samples[row] = _Row(self, row).load(dataset, index)

    def column(self, path: Path, shape: tuple[int, ...], dtype: np.dtype) -> _Column:
        """The first caller decides its shape."""
        return self._columns.get(path) or self._add_column(path, shape, dtype)

    def _add_column(self, path: Path, shape: tuple[int, ...], dtype: np.dtype) -> _Column:
        with self._lock:
            if path not in self._columns:
                size, tensor = len(self._samples), None
                if self._form.pin_memory:
                    # torch recycles pinned memory itself, and knows when a copy out of it has ended.
                    torch = require("torch")
                    torch_dtype = torch.from_numpy(np.empty(0, dtype)).dtype
                    tensor = torch.empty((size, *shape), dtype=torch_dtype, device="cpu", pin_memory=True)
                rows = self.assembly.pool.empty((self._capacity, *shape), dtype) if tensor is None else tensor.numpy()
                self._columns[path] = _Column(rows[:size], tensor)
                if dtype == _FLOAT32:
                    self.assembly.float_fields[path] = shape
            return self._columns[path]

    def finish(self) -> Any:
        samples, self._samples, self._columns = self._samples, [], {}
        output = self._form.output or _natural_output(samples[0])
        batch = _collate(samples, require("torch") if output == "torch" else None, "sample")
        return pinned(batch) if self._form.pin_memory else batch


def pinned(batch: Any) -> Any:
    return require("torch.utils.data._utils.pin_memory").pin_memory(batch)


def _as_array(value: Any) -> np.ndarray | None:
    if isinstance(value, np.ndarray):
        return value if value.dtype.kind in "biuf" and value.dtype.isnative else None
    if not is_tensor(value):
        return None
    try:
        return value.numpy()
    except (TypeError, RuntimeError):  # bfloat16, on a GPU, or part of a graph
        return None


def _is_same_view(first: np.ndarray, second: np.ndarray) -> bool:
    """For arrays of one shape and type."""
    return first.strides == second.strides and np.may_share_memory(first[:1], second[:1])


def _leaves(value: Any) -> list[Any]:
    if isinstance(value, Mapping | list | tuple):
        return [leaf for part in (value.values() if isinstance(value, Mapping) else value) for leaf in _leaves(part)]
    return [value]


def _natural_output(sample: Any) -> Output:
    leaves = _leaves(sample)
    if any(is_tensor(leaf) or getattr(leaf, "from_tensors", False) for leaf in leaves):
        return "torch"
    has_arrays = any(isinstance(leaf, np.ndarray | _Column) for leaf in leaves)
    return "torch" if "torch" in sys.modules and not has_arrays else "numpy"


def _collate(values: Sequence[Any], torch: Any, name: str) -> Any:
    first = values[0]
    if isinstance(first, str | bytes):
        return list(values)
    if isinstance(first, Mapping):
        _check_alike(name, "keys", [sorted(map(str, value)) for value in values])
        fields = {key: _collate([value[key] for value in values], torch, f"{name}[{key!r}]") for key in first}
        if type(first) is dict or not isinstance(first, MutableMapping):
            return fields
        batch = copy.copy(first)
        batch.update(fields)
        return batch
    if isinstance(first, Sequence):
        _check_alike(name, "lengths", [len(value) for value in values])
        parts = [_collate(part, torch, f"{name}[{key}]") for key, part in enumerate(zip(*values, strict=True))]
        return type(first)(*parts) if hasattr(first, "_fields") else parts
    if isinstance(first, _Column) and all(value is first for value in values):
        return first.rows if not torch else torch.from_numpy(first.rows) if first.tensor is None else first.tensor
    if not isinstance(first, int | float | np.generic | np.ndarray | _Column) and not is_tensor(first):
        raise TypeError(
            f"Cannot batch {name}, a {type(first).__name__}. End the transform with ToTensor or ToArray, "
            "or pass a collate_fn."
        )
    return _stack(values, torch, name)


def _stack(values: Sequence[Any], torch: Any, name: str) -> Any:
    if not isinstance(values[0], int | float):
        _check_alike(name, "shapes", [tuple(getattr(value, "shape", ())) for value in values])
        values = [value.rows[row] if isinstance(value, _Column) else value for row, value in enumerate(values)]
    if torch and any(map(is_tensor, values)):
        return torch.stack([torch.as_tensor(value) for value in values])
    array = np.array(values)
    return torch.from_numpy(array) if torch else array


def _check_alike(name: str, quality: str, found: list[Any]) -> None:
    for other in found:
        if other != found[0]:
            raise ValueError(
                f"Cannot batch {name}: it has different {quality}, {found[0]} and {other}. Resize or crop images to "
                "one size; for targets of varying size, pass a collate_fn."
            )


class CustomCollator:
    """Hands the samples to the user's `collate_fn`."""

    def __init__(self, size: int, collate_fn: Any, form: BatchFormat) -> None:
        self._samples: list[Any] = [None] * size
        self._collate_fn, self._form = collate_fn, form

    def load(self, row: int, dataset: Any, index: Any) -> None:
        self._samples[row] = dataset[index]

    def finish(self) -> Any:
        samples, self._samples = self._samples, []
        batch = self._collate_fn(samples)
        return pinned(batch) if self._form.pin_memory else batch
