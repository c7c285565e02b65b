"""Exchanges among a cluster's machines, on the collectives that a MultiWorkerMirroredStrategy has set up."""

import functools
import pickle
from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np
import tensorflow as tf
import xxhash

from fastvision import ranks
from fastvision.train.tf import private

Item = TypeVar("Item")

_FIRST_KEY = 0x66760000  # far from those that a strategy hands out
_WORD = 8  # bytes travel as int64, added to the other machines' zeros


@functools.cache
def this_cluster() -> "Cluster":
    """The process's one `Cluster`, as all exchanges must number their keys together."""
    return Cluster()


def digest(tensors: Iterable[tf.Tensor]) -> int:
    """A hash of the tensors' shapes and contents."""
    hasher = xxhash.xxh3_64()
    for part in map(private.array_view, tf.nest.flatten(list(tensors), expand_composites=True)):
        hasher.update(str(part.shape).encode())
        hasher.update(repr(part.tolist()).encode() if part.dtype.kind in "OS" else np.ravel(part).view(np.uint8).data)
    return hasher.intdigest()


class Cluster:
    """Every machine must call the same methods in the same order."""

    def __init__(self) -> None:
        self.place = ranks.current_place()
        self._keys: dict[tuple[int, tf.DType], int] = {}

    def all_reduce(self, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """Each tensor's sum over the machines, in one exchange for each type."""
        totals = list(tensors)
        for dtype in dict.fromkeys(tensor.dtype for tensor in tensors):
            chosen = [at for at, tensor in enumerate(tensors) if tensor.dtype == dtype]
            flat = self._sum(tf.concat([tf.reshape(tensors[at], [-1]) for at in chosen], 0))
            parts = tf.split(flat, [tensors[at].shape.num_elements() for at in chosen])
            for at, part in zip(chosen, parts, strict=True):
                totals[at] = tf.reshape(part, tensors[at].shape)
        return totals

    def all_gather(self, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """Each tensor's rows from all machines, in their order."""
        if not tensors:
            return []
        gathered = self.all_gather_object([tensor.numpy() for tensor in tensors], "join rows")
        return [tf.constant(np.concatenate(parts), own.dtype) for own, *parts in zip(tensors, *gathered, strict=True)]

    def all_gather_object(self, item: Item, purpose: str) -> list[Item]:
        """Each machine's item. They must all name the same purpose, which shows that they are in step."""
        rank, world_size = self.place
        content = pickle.dumps(item)
        headers = np.zeros((world_size, 2), np.int64)
        headers[rank] = xxhash.xxh32_intdigest(purpose.encode()), len(content)
        purposes, lengths = self._sum(tf.constant(headers.ravel())).numpy().reshape(-1, 2).T
        if len(set(purposes)) > 1:
            raise RuntimeError(
                f"This machine was about to {purpose}, but another was not. Each must make the same calls, on the same "
                "number of batches."
            )
        starts = [0, *np.cumsum(lengths).tolist()]
        # Few sizes, as TensorFlow keeps a record of each.
        message = np.zeros(max(1 << (starts[-1] - 1).bit_length(), _WORD), np.uint8)
        message[starts[rank] : starts[rank + 1]] = np.frombuffer(content, np.uint8)
        message = self._sum(tf.constant(message.view(np.int64))).numpy().view(np.uint8)
        return [pickle.loads(message[starts[at] : starts[at + 1]].data) for at in range(world_size)]

    def broadcast_object(self, item: Item, purpose: str) -> Item:
        """Rank 0's item."""
        return self.all_gather_object(None if self.place.rank else item, purpose)[0]  # type: ignore[return-value]

    def broadcast_variables(self, variables: Sequence[tf.Variable]) -> None:
        """Gives the variables rank 0's values. Only those that differ travel."""
        digests = self.all_gather_object([digest([variable.value()]) for variable in variables], "compare variables")
        if len(set(map(len, digests))) > 1:
            raise ValueError(f"The machines' models have {[*map(len, digests)]} variables. Each must build the same.")
        differing = [variable for variable, *own in zip(variables, *digests, strict=True) if len(set(own)) > 1]
        if differing:
            values = self.broadcast_object([variable.numpy() for variable in differing], "send variables")
            for variable, value in zip(differing, values, strict=True):
                variable.assign(value)

    def _sum(self, flat: tf.Tensor) -> tf.Tensor:
        key = self._keys.setdefault((flat.shape[0], flat.dtype), _FIRST_KEY + len(self._keys))  # tied to both
        with tf.device("CPU"):
            return tf.raw_ops.CollectiveReduceV2(
                input=flat,
                group_size=self.place.world_size,
                group_key=_FIRST_KEY,
                instance_key=key,
                ordering_token=[],
                merge_op="Add",
                final_op="Id",
            )
