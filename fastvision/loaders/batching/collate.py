"""From samples to a batch, as `default_collate` does it, except that targets of varying shape become lists."""

import copy
from collections.abc import Mapping, MutableMapping, MutableSequence, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from fastvision.frameworks import is_tensor, loaded, require
from fastvision.image.arrays import DeferredTensor
from fastvision.loaders.batching.columns import Column
from fastvision.loaders.batching.formats import BatchFormat
from fastvision.loaders.batching.gpu_fields import GpuField, NeedsCpuError
from fastvision.loaders.options import Output
from fastvision.structures import leaves, map_leaves

_NUMBERS = (int, float, np.generic, np.ndarray, Column)


def default_collate(samples: Sequence[Any]) -> Any:
    """The batch that a Loader without further arguments makes of these samples."""
    return collate(samples, BatchFormat())


def default_convert(sample: Any) -> Any:
    """What a Loader with `batch_size=None` and no further arguments delivers for this sample."""
    return convert(sample, BatchFormat())


def collate(samples: Sequence[Any], form: BatchFormat) -> Any:
    output = form.output or _natural_output(samples[0])
    return _Collation(require("torch") if output == "torch" else None, form).of(samples, "sample", is_first=True)


def convert(sample: Any, form: BatchFormat) -> Any:
    """For `batch_size=None`."""
    sample = map_leaves(lambda leaf: leaf.result() if type(leaf) is DeferredTensor else leaf, sample)
    if (form.output or _natural_output(sample)) == "torch":
        return require("torch.utils.data").default_convert(sample)
    return map_leaves(lambda leaf: _as_numpy(leaf.numpy(), form, True) if is_tensor(leaf) else leaf, sample)


def emptied(batch: Any) -> Any:
    """A batch of one sample, without it."""
    if isinstance(batch, Mapping):
        return _mapping_like(batch, {key: emptied(part) for key, part in batch.items()})
    if isinstance(batch, list | tuple) and not (len(batch) == 1 and isinstance(batch[0], str | bytes | None)):
        parts = [emptied(part) for part in batch]
        return type(batch)(*parts) if hasattr(batch, "_fields") else type(batch)(parts)
    return batch[:0] if getattr(batch, "ndim", 0) or isinstance(batch, list | tuple) else batch


def _natural_output(sample: Any) -> Output:
    parts = leaves(sample)
    if any(is_tensor(part) or getattr(part, "from_tensors", False) for part in parts):
        return "torch"
    return "torch" if loaded("torch") and not any(isinstance(part, np.ndarray | Column) for part in parts) else "numpy"


class _Collation:
    def __init__(self, torch: Any, form: BatchFormat) -> None:
        self._torch, self._form = torch, form

    def of(self, values: Sequence[Any], name: str, is_first: bool = False) -> Any:
        first = values[0]
        if first is None or isinstance(first, str | bytes):
            return values
        if type(first) is GpuField:
            if any(value is not first for value in values):
                raise NeedsCpuError
            return first
        if isinstance(first, _NUMBERS) or is_tensor(first):
            return self._of_numbers(values, name, is_first)
        if isinstance(first, Mapping):
            _check_alike(name, "keys", [sorted(map(str, value)) for value in values], "Give all samples the same ones")
            fields = {key: self.of([value[key] for value in values], f"{name}[{key!r}]") for key in first}
            return _mapping_like(first, fields)
        if isinstance(first, Sequence):
            _check_alike(name, "lengths", [len(value) for value in values], "Return it as an array")
            columns = enumerate(zip(*values, strict=True))
            return _sequence_like(first, [self.of(part, f"{name}[{at}]", is_first and not at) for at, part in columns])
        if self._torch:
            with suppress(TypeError):  # users may have taught it their own types
                return require("torch.utils.data").default_collate(values)
        raise TypeError(
            f"Cannot batch {name}, a {type(first).__name__}. End the transform with ToTensor or ToArray, "
            "or pass normalize=(mean, std) or a collate_fn."
        )

    def _of_numbers(self, values: Sequence[Any], name: str, is_first: bool) -> Any:
        first, torch = values[0], self._torch
        if isinstance(first, int | float):
            numbers = np.array(values)
            if not torch or numbers.dtype == np.int64:
                return torch.from_numpy(numbers) if torch else numbers
            return torch.tensor(values, dtype=torch.float64 if isinstance(first, float) else None, device="cpu")
        if isinstance(first, Column) and all(value is first for value in values):
            return first.tensor() if torch else _as_numpy(first.rows, self._form, first.from_tensors)
        if torch and set(map(type, values)) == {torch.Tensor}:
            with suppress(RuntimeError):  # their shapes differ
                return torch.stack(values)
        shapes = [tuple(getattr(value, "shape", ())) for value in values]
        values = [_row_of(value, row) if isinstance(value, Column) else value for row, value in enumerate(values)]
        if len(set(shapes)) > 1:
            if is_first and len(shapes[0]) == 3:
                _check_alike(name, "shapes", shapes, "Resize or crop the images to one size")
            as_array = torch.tensor if torch else np.array
            return [value if torch and is_tensor(value) else as_array(value) for value in values]
        if not is_tensor(values[0]):
            stacked = np.array(values)
            return torch.from_numpy(stacked) if torch else stacked
        stacked = require("torch").stack(
            [value if is_tensor(value) else require("torch").tensor(value) for value in values]
        )
        return stacked if torch else _as_numpy(stacked.numpy(), self._form, from_tensors=True)


def _row_of(column: Column, row: int) -> Any:
    return column.tensor()[row] if column.from_tensors or column.is_halved else column.rows[row]


def _as_numpy(array: np.ndarray, form: BatchFormat, from_tensors: bool) -> np.ndarray:
    if form.channels_last and from_tensors and array.ndim == 4:
        return np.ascontiguousarray(array.transpose(0, 2, 3, 1))
    return array


def _mapping_like(model: Mapping[Any, Any], fields: dict[Any, Any]) -> Any:
    with suppress(TypeError):
        if not isinstance(model, MutableMapping):
            return type(model)(fields)  # type: ignore[call-arg]
        batch = copy.copy(model)
        batch.update(fields)
        return batch
    return fields


def _sequence_like(model: Sequence[Any], parts: list[Any]) -> Any:
    if isinstance(model, tuple):
        return type(model)(*parts) if hasattr(model, "_fields") else parts
    with suppress(TypeError):
        if not isinstance(model, MutableSequence):
            return type(model)(parts)  # type: ignore[call-arg]
        batch = copy.copy(model)
        for number, part in enumerate(parts):
            batch[number] = part
        return batch
    return parts


def _check_alike(name: str, quality: str, found: list[Any], remedy: str) -> None:
    for other in found:
        if other != found[0]:
            raise ValueError(
                f"Cannot batch {name}: it has different {quality}, {found[0]} and {other}. "
                f"{remedy}, or pass a collate_fn."
            )
