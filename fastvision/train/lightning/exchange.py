"""Averages DDP's gradients in shared memory, for CPU ranks of one machine. gloo sends them through loopback TCP."""

import mmap
import os

import torch
from torch import distributed

from fastvision.train.lightning.meeting import HEADER_BYTES, Meeting


class SharedExchange:
    """Each rank writes its bucket to a slot, and averages its own part of all slots, so all get the same bits.

    Args:
        descriptor: A file that all ranks have inherited.
        meeting: Theirs, which has the start of that file.
    """

    def __init__(self, descriptor: int, meeting: Meeting) -> None:
        self._descriptor, self.meeting = descriptor, meeting
        self._slots = torch.empty(0, 0, dtype=torch.uint8, device="cpu")

    def __reduce__(self) -> tuple[type, tuple[int, Meeting]]:
        return type(self), (self._descriptor, self.meeting)  # a trainer that is pickled meanwhile leaves the slots out

    def average(self, values: torch.Tensor) -> None:
        """Replaces a flat tensor by its mean over the ranks."""
        rank, world_size = distributed.get_rank(), distributed.get_world_size()
        if values.nbytes > self._slots.shape[1]:
            self._grow(world_size + 1, values.nbytes)
        *slots, mean = self._slots[:, : values.nbytes].view(values.dtype)
        torch.div(values, world_size, out=slots[rank])
        self.meeting.meet(subject=values.nbytes)
        own = slice(len(values) * rank // world_size, len(values) * (rank + 1) // world_size)
        torch.add(slots[0][own], slots[1][own], out=mean[own])
        for slot in slots[2:]:
            mean[own] += slot[own]
        self.meeting.meet(subject=values.nbytes)
        values.copy_(mean)

    def _grow(self, count: int, size: int) -> None:
        self.meeting.meet(subject=size)  # another rank may still be reading the last mean, where a slot is about to be
        size += -size % mmap.PAGESIZE
        os.ftruncate(self._descriptor, HEADER_BYTES + count * size)
        memory = mmap.mmap(self._descriptor, count * size, offset=HEADER_BYTES)
        self._slots = torch.frombuffer(memory, dtype=torch.uint8).view(count, size)


def average_bucket(exchange: SharedExchange, bucket: distributed.GradBucket) -> torch.futures.Future[torch.Tensor]:
    """A communication hook for DDP.

    Args:
        exchange: The ranks' memory.
        bucket: Gradients that are ready.
    """
    values = bucket.buffer()
    if values.is_sparse:
        values = values / distributed.get_world_size()
        return distributed.all_reduce(values, async_op=True).get_future().then(lambda done: done.value()[0])
    exchange.average(values)
    future: torch.futures.Future[torch.Tensor] = torch.futures.Future()
    future.set_result(values)
    return future
