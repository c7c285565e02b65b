"""Leaving a batch's images to the GPU: their plans go into one job table, and placeholders into the batch."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastvision.image import arrays, gpu
from fastvision.image.arrays import DeferredTensor
from fastvision.loaders.batching.columns import Memory, pinned_tensor
from fastvision.loaders.batching.formats import BatchFormat


@dataclass(frozen=True)
class GpuField:
    """Stands for one of the tensors that the GPU is to render."""

    number: int


class NeedsCpuError(Exception):
    """The batch has to be made again on the CPU, as when its samples differ in their images' number or shape."""


class GpuFields:
    """Those of one batch. Samples are added in order."""

    def __init__(self, size: int, memory: Memory, form: BatchFormat, kept: np.ndarray | None = None) -> None:
        """Images that lie in `kept` are on the GPU already."""
        self._size, self._memory, self._form, self._kept = size, memory, form, kept
        self._lowering: gpu.Lowering | None = None
        self._fields: list[GpuField] = []
        self._count: int | None = None  # of each sample's images

    def split(self, sample: Any) -> tuple[Any, list[DeferredTensor]]:
        """The sample with placeholders, and the images that they stand for."""
        images: list[DeferredTensor] = []
        return self._without_images(sample, images), images

    def add(self, images: list[DeferredTensor]) -> None:
        if self._count not in (None, len(images)):
            raise NeedsCpuError
        if images:
            self._lowering = self._lowering or gpu.Lowering(self._empty, self._size, self._kept)
            try:
                self._lowering.add(images)
            except gpu.UnevenImagesError:
                raise NeedsCpuError from None
        self._count = len(images)

    def add_labelled(self, sample: Any) -> tuple[GpuField, int] | None:
        """`split` and `add` for an image and its class, which is the usual sample; None for any other."""
        if type(sample) is not tuple or len(sample) != 2:
            return None
        image, label = sample
        if type(image) is not DeferredTensor or type(label) is not int or not self._fields:
            return None
        self.add([image])
        return self._fields[0], label

    def finish(self) -> gpu.Lowered | None:
        return self._lowering.finish() if self._lowering and self._count else None

    def _without_images(self, value: Any, images: list[DeferredTensor]) -> Any:
        kind = type(value)
        if kind is tuple or kind is list:
            return kind([part if type(part) is int else self._without_images(part, images) for part in value])
        if kind is dict:
            return {key: self._without_images(part, images) for key, part in value.items()}
        image = arrays.unrendered(value)
        if image is None:
            return value
        images.append(image)
        if len(self._fields) < len(images):
            self._fields.append(GpuField(len(self._fields)))
        return self._fields[len(images) - 1]

    def _empty(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        if self._form.pin_for is None:
            return self._memory.empty(shape, dtype)
        return pinned_tensor(shape, dtype, self._form).numpy()
