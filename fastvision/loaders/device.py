"""Sending batches to a GPU, on a stream of their own so that the copy overlaps the step before."""

from typing import Any

import torch

from fastvision.loaders.formats import BatchFormat, leaves, map_leaves
from fastvision.transforms import Compose, ToTensor


def finished(levels: torch.Tensor, ending: Compose, form: BatchFormat) -> torch.Tensor:
    """What `ending` and `form` would have made of a batch of 8-bit pixels, on its device."""
    convert, *normalize = ending.transforms
    is_planar = type(convert) is ToTensor
    # A GPU would turn a division by a plain number into a multiplication, which rounds differently.
    images = levels.float().div_(torch.full((1,), 255.0, device=levels.device))
    for step in normalize:
        mean, std = (torch.as_tensor(values, dtype=torch.float32) for values in (step.mean, step.std))
        mean, std = (values.permute(1, 2, 0) if is_planar and values.ndim == 3 else values for values in (mean, std))
        images.sub_(mean.to(images.device, non_blocking=True)).div_(std.to(images.device, non_blocking=True))
    if is_planar:
        images = images.permute(0, 3, 1, 2) if form.channels_last else images.permute(0, 3, 1, 2).contiguous()
    return images.to(getattr(torch, form.dtype)) if form.is_half and form.dtype else images


class Transfer:
    def __init__(self, device: Any, ending: Compose | None, form: BatchFormat) -> None:
        self._device, self._ending, self._form = device, ending, form
        self._stream = torch.cuda.Stream(device)

    def __call__(self, batch: Any) -> Any:
        """The batch is in torch's pinned memory, which is not reused until the copy has ended."""
        with torch.cuda.stream(self._stream):
            batch = map_leaves(
                lambda leaf: leaf.to(self._device, non_blocking=True) if torch.is_tensor(leaf) else leaf, batch
            )
            if self._ending:
                batch[0] = finished(batch[0], self._ending, self._form)
        consumer = torch.cuda.current_stream(self._device)
        consumer.wait_stream(self._stream)
        for tensor in filter(torch.is_tensor, leaves(batch)):
            tensor.record_stream(consumer)  # or its memory could go to a later copy while the model still reads it
        return batch


def cuda_device(device: Any) -> torch.device:
    chosen = torch.device(device)
    if chosen.type != "cuda" or not torch.cuda.is_available():
        raise ValueError(f"device={device!r} is not an available CUDA device. Leave it out to get batches on the CPU.")
    return chosen if chosen.index is not None else torch.device("cuda", torch.cuda.current_device())
