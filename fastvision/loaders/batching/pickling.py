"""Pickling samples and batches. torch's own way copies a tensor's whole storage through `torch.save`."""

import io
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np

from fastvision.frameworks import is_tensor, require


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if not is_tensor(value):
            return NotImplemented
        torch = require("torch")
        if value.grad_fn is not None:
            raise pickle.PicklingError("A copy of this tensor would lose its gradients. Detach it in the dataset.")
        if not value.is_cpu or value.requires_grad or value.layout != torch.strided or value.is_quantized:
            return NotImplemented
        kind, attributes = type(value), vars(value)
        if kind is not torch.Tensor and not kind.__module__.startswith("torchvision.tv_tensors"):
            return NotImplemented
        plain = value.as_subclass(torch.Tensor).resolve_conj()
        axes = sorted(range(plain.ndim), key=lambda axis: -plain.stride(axis))
        stored = plain.permute(axes).contiguous()
        content = stored.view(-1).view(torch.uint8).numpy() if stored.numel() else None
        return _tensor, (content, plain.dtype, tuple(stored.shape), axes, kind, attributes)


def _tensor(content: Any, dtype: Any, shape: tuple[int, ...], axes: list[int], kind: type, attributes: Any) -> Any:
    torch = require("torch")
    stored = (
        torch.empty(shape, dtype=dtype, device="cpu")
        if content is None
        else torch.from_numpy(content).view(dtype).view(shape)
    )
    tensor = stored.permute(np.argsort(axes).tolist())
    if kind is not torch.Tensor:
        tensor = tensor.as_subclass(kind)
    vars(tensor).update(attributes)
    return tensor


def dumps(value: Any, is_included: Callable[[memoryview], bool] | None = None, is_canonical: bool = False) -> bytes:
    """An array's bytes that are not included must be given to `pickle.loads` as `buffers`.

    `is_canonical` makes the result depend on values alone, not on which of them are the same object.
    """
    file = io.BytesIO()
    pickler = _Pickler(file, 5, buffer_callback=is_included and (lambda buffer: is_included(buffer.raw())))
    pickler.fast = is_canonical
    pickler.dump(value)
    return file.getvalue()
