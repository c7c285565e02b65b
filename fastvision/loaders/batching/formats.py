"""The form in which batches are delivered."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastvision.frameworks import is_tensor, require
from fastvision.loaders.options import MeanAndStd, Output
from fastvision.structures import leaves, map_leaves


@dataclass(frozen=True)
class BatchFormat:
    output: Output | None = None  # None: NumPy if the samples hold arrays and no tensor
    dtype: str | None = None  # of images
    channels_last: bool = False
    pin_for: int | None = None  # the accelerator's index, if memory is to be pinned
    converts_images: bool = False  # whether samples may hold PIL images
    normalize: MeanAndStd | None = None  # for those

    @property
    def is_half(self) -> bool:
        return self.dtype in ("float16", "bfloat16")

    def pinning(self) -> AbstractContextManager[Any]:
        """A new thread would otherwise pin for the first GPU, and take memory on it."""
        return require("torch").accelerator.device_index(self.pin_for)

    def pinned(self, batch: Any) -> Any:
        if self.pin_for is None:
            return batch
        with self.pinning():
            return map_leaves(_pinned, batch)

    def applied(self, batch: Any) -> Any:
        """Converts the batch's images, which are its fields of four axes, unless they already have this form."""
        if self.dtype is None and not self.channels_last:
            return batch
        images = [leaf for leaf in leaves(batch) if getattr(leaf, "ndim", 0) == 4]
        if self.dtype and images and (self.dtype == "uint8") == _is_float(images[0]):
            ending = "PILToTensor" if self.dtype == "uint8" else "ToTensor or ToArray"
            raise ValueError(
                f"dtype={self.dtype}, but the images are {images[0].dtype}. End the transform with {ending}."
            )
        return map_leaves(self._converted, batch)

    def _converted(self, value: Any) -> Any:
        if getattr(value, "ndim", 0) != 4:
            return value
        dtype = self.dtype if self.dtype != "uint8" and _is_float(value) else None
        if not is_tensor(value):
            return value.astype(dtype, copy=False) if dtype else value
        torch = require("torch")
        value = value.to(getattr(torch, dtype)) if dtype else value
        return value.contiguous(memory_format=torch.channels_last) if self.channels_last else value


def _pinned(value: Any) -> Any:
    """A custom batch takes part by having the method, as under DataLoader."""
    return value.pin_memory() if hasattr(value, "pin_memory") else value


def _is_float(value: Any) -> bool:
    return value.dtype.kind == "f" if isinstance(value, np.ndarray) else value.is_floating_point()
