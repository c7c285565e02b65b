"""Tensors that compute their values when they are first used, so that plans can pass through users' code unrendered."""

# ruff: noqa: SLF001  # torch has only private names for tensors without memory

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from fastvision.image.arrays import DeferredTensor, StandsIn

_CPU = torch.device("cpu")
_DESCRIPTIONS = {
    *(getattr(torch.Tensor, name).__get__ for name in ("dtype", "device", "is_cuda", "is_cpu")),
    *(getattr(torch.Tensor, name) for name in ("size", "dim", "numel", "is_floating_point", "__len__")),
}


class LazyTensor(StandsIn, torch.Tensor):
    """A tensor without memory. At its first use it becomes the real one, or where torch cannot do that, its proxy."""

    deferred = None
    _real: torch.Tensor | None = None
    _real_type: type = torch.Tensor

    def _rendered(self) -> torch.Tensor:
        if self.deferred is not None:
            self._real, self.deferred = self.deferred.result(), None
        if self._real is None:  # `as_subclass` has given this class to a tensor with memory
            with torch._C.DisableTorchFunctionSubclass(), torch._C._DisableTorchDispatch():
                self._real = torch.Tensor.as_subclass(self, self._real_type)
        return self._real

    def _become_real(self) -> torch.Tensor:
        if not isinstance(self, LazyTensor):  # it was given twice in one call
            return self
        real = self._rendered()
        try:
            with torch._C.DisableTorchFunctionSubclass():
                torch.utils.swap_tensors(self, real)
        except RuntimeError:  # something else refers to one of them
            return real
        real.__dict__.clear()  # it now holds what we held, which includes itself
        return self

    @property
    def shape(self) -> torch.Size:  # type: ignore[override]
        """Follows the real tensor's, which torchvision's classes would not ask."""
        return self._rendered().shape if self.deferred is None else torch.Size(self.deferred.shape)

    @property
    def ndim(self) -> int:  # type: ignore[override]
        """The length of `shape`."""
        return len(self.shape)

    @classmethod
    def __torch_function__(cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _DESCRIPTIONS and getattr(args[0], "deferred", None):
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs or {})
        args, kwargs = tree_map_only(LazyTensor, cls._become_real, (args, kwargs or {}))
        return func(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        """For callers that skip `__torch_function__`, as torchvision's tensor classes make torch do."""
        args, kwargs = tree_map_only(LazyTensor, cls._rendered, (args, kwargs or {}))
        return func(*args, **kwargs)

    # torch does not route these through `__torch_function__`, or not in every version.

    def as_subclass(self, cls: Any) -> Any:
        """The real tensor as an instance of `cls`."""
        return self._become_real().as_subclass(cls)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _itself, (self._rendered(),)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self._become_real().__deepcopy__(memo)

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self._become_real())


def _itself(tensor: torch.Tensor) -> torch.Tensor:
    return tensor


@functools.cache
def _class_for(tensor_type: type | None) -> Any:
    if tensor_type is None:
        return LazyTensor
    return type(tensor_type.__name__, (LazyTensor, tensor_type), {"_real_type": tensor_type})


def standing_for(deferred: DeferredTensor) -> torch.Tensor:
    """A tensor that will become the result of `deferred`."""
    channels, _, width = deferred.shape
    dtype, strides = (torch.uint8, (1, width * channels, channels)) if deferred.is_levels else (torch.float32, None)
    kind = _class_for(deferred.tensor_type)
    tensor: Any = torch.Tensor._make_wrapper_subclass(kind, deferred.shape, strides, dtype=dtype, device=_CPU)
    tensor.deferred = deferred
    return tensor
