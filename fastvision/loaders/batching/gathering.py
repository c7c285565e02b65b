"""Batches of small samples that are ready in memory. Loading them one by one would cost many times their copying."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastvision.frameworks import is_tensor, require
from fastvision.loaders import inspection
from fastvision.loaders.batching.collate import collate
from fastvision.loaders.batching.columns import MIN_PLACED_BYTES
from fastvision.loaders.batching.formats import BatchFormat
from fastvision.structures import leaves


def can_gather(dataset: Any, form: BatchFormat) -> bool:
    """Whether reading a sample runs no code, and gives nothing that is worth a column."""
    if form.converts_images or not all(map(inspection.is_container, parts := inspection.parts_of(dataset))):
        return False
    fields = [field for part in parts if inspection.length_of(part) for field in leaves(part[0])]
    return all(_bytes_of(field) < MIN_PLACED_BYTES for field in fields)


def _bytes_of(field: Any) -> int:
    if is_tensor(field):
        return field.numel() * field.element_size()  # a sparse one has no `nbytes`
    return field.nbytes if isinstance(field, np.ndarray) else 0


def gathered(dataset: Any, indices: Sequence[Any], form: BatchFormat) -> Any:
    """What `collate` makes of these samples."""
    while inspection.is_torchs(dataset, "Subset"):
        dataset, indices = dataset.dataset, [dataset.indices[index] for index in indices]
    if (
        form.output != "numpy"
        and inspection.is_torchs(dataset, "TensorDataset")
        and all(map(_is_plain, dataset.tensors))
    ):
        rows = np.array(indices)
        if rows.ndim == 1 and rows.dtype == np.int64 and rows.min() >= 0:
            chosen = require("torch").from_numpy(rows)
            return [tensor.index_select(0, chosen) for tensor in dataset.tensors]
    return collate([dataset[index] for index in indices], form)


def _is_plain(tensor: Any) -> bool:
    torch = require("torch")
    is_dense = type(tensor) is torch.Tensor and tensor.layout == torch.strided and tensor.is_cpu
    return is_dense and tensor.is_contiguous() and not tensor.requires_grad
