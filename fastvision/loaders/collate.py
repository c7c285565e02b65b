"""From samples to a batch, as `default_collate` does it, except that targets of varying shape become lists."""

import copy
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from fastvision.frameworks import is_tensor, loaded, require
from fastvision.loaders.columns import Column
from fastvision.loaders.formats import BatchFormat, Output, leaves


def collate(samples: Sequence[Any], form: BatchFormat) -> Any:
    output = form.output or _natural_output(samples[0])
    return _Collation(require("torch") if output == "torch" else None, form).of(samples, "sample", is_first=True)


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
            return list(values)
        if isinstance(first, Mapping):
            return self._of_mappings(values, name)
        if isinstance(first, Sequence):
            _check_alike(name, "lengths", [len(value) for value in values], "Return it as an array")
            columns = enumerate(zip(*values, strict=True))
            parts = [self.of(part, f"{name}[{key}]", is_first and key == 0) for key, part in columns]
            return type(first)(*parts) if hasattr(first, "_fields") else parts
        if not isinstance(first, int | float | np.generic | np.ndarray | Column) and not is_tensor(first):
            raise TypeError(
                f"Cannot batch {name}, a {type(first).__name__}. End the transform with ToTensor or ToArray, "
                "or pass a collate_fn."
            )
        return self._of_numbers(values, name, is_first)

    def _of_mappings(self, values: Sequence[Any], name: str) -> Any:
        first = values[0]
        _check_alike(name, "keys", [sorted(map(str, value)) for value in values], "Give all samples the same ones")
        fields = {key: self.of([value[key] for value in values], f"{name}[{key!r}]") for key in first}
        if type(first) is dict or not isinstance(first, MutableMapping):
            return fields
        batch = copy.copy(first)
        batch.update(fields)
        return batch

    def _of_numbers(self, values: Sequence[Any], name: str, is_first: bool) -> Any:
        first, torch = values[0], self._torch
        if isinstance(first, int | float):
            return torch.from_numpy(np.array(values)) if torch else np.array(values)
        if isinstance(first, Column) and all(value is first for value in values):
            return first.tensor() if torch else self._as_numpy(first.rows, first.from_tensors)
        shapes = [tuple(getattr(value, "shape", ())) for value in values]
        values = [self._row(value, row) if isinstance(value, Column) else value for row, value in enumerate(values)]
        if len(set(shapes)) > 1:
            if is_first and len(shapes[0]) == 3:
                _check_alike(name, "shapes", shapes, "Resize or crop the images to one size")
            return [
                value if is_tensor(value) and torch else (torch.tensor if torch else np.array)(value)
                for value in values
            ]
        if not is_tensor(values[0]):
            stacked = np.array(values)
            return torch.from_numpy(stacked) if torch else stacked
        stacked = require("torch").stack(list(map(require("torch").as_tensor, values)))
        return stacked if torch else self._as_numpy(stacked.numpy(), True)

    def _row(self, column: Column, row: int) -> Any:
        return column.tensor()[row] if column.from_tensors or column.is_halved else column.rows[row]

    def _as_numpy(self, array: np.ndarray, from_tensors: bool) -> np.ndarray:
        if self._form.channels_last and from_tensors and array.ndim == 4:
            return np.ascontiguousarray(array.transpose(0, 2, 3, 1))
        return array


def _check_alike(name: str, quality: str, found: list[Any], remedy: str) -> None:
    for other in found:
        if other != found[0]:
            raise ValueError(
                f"Cannot batch {name}: it has different {quality}, {found[0]} and {other}. "
                f"{remedy}, or pass a collate_fn."
            )
