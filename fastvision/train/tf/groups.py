"""The processes that train one model together, and summing over them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import xxhash

from fastvision.ranks import Place
from fastvision.train.sums import Sums

_GROUP_KEY = 0x66760000  # far from those that a strategy hands out


class Group(ABC):
    place: Place

    @abstractmethod
    def sum(self, tensors: Sequence[Any], dtype: Any) -> list[Any]:
        """All in one exchange, as `dtype`. Their shapes must be static."""

    def from_first(self, values: Sequence[Any]) -> list[Any]:
        """Rank 0's values."""
        tensors = list(map(tf.convert_to_tensor, values))
        own = list(map(tf.zeros_like, tensors)) if self.place.rank else tensors
        return [tf.cast(total, tensor.dtype) for total, tensor in zip(self.sum(own, tf.float64), tensors, strict=True)]

    def agree_on(self, contents: Iterable[Any]) -> bool:
        hasher = xxhash.xxh3_64()
        for content in contents:
            hasher.update(content)
        mark = np.float64(hasher.intdigest() >> 11)
        return not self.sum([tf.cast(self.from_first([mark])[0] != mark, tf.float64)], tf.float64)[0]


class Machine(Group):
    """TensorFlow's own collectives need its server, which listens on every interface."""

    def __init__(self, sums: Sums) -> None:
        self._sums, self.place = sums, Place(sums.rank, sums.size)

    def sum(self, tensors: Sequence[Any], dtype: Any) -> list[Any]:
        own = [tf.cast(tensor, dtype) for tensor in tensors]
        totals = tf.nest.flatten(tf.numpy_function(self._sums.of, own, [dtype] * len(own)))
        return [tf.reshape(total, tensor.shape) for total, tensor in zip(totals, own, strict=True)]


class Cluster(Group):
    """On the collectives that a MultiWorkerMirroredStrategy has set up."""

    def __init__(self, place: Place) -> None:
        self.place = place
        with tf.device("CPU"):
            self._order = tf.Variable(0.0, trainable=False)

    def sum(self, tensors: Sequence[Any], dtype: Any) -> list[Any]:
        sizes = [tensor.shape.num_elements() for tensor in tensors]
        flat = tf.concat([tf.reshape(tf.cast(tensor, dtype), [-1]) for tensor in tensors], 0)
        parts = tf.split(tf.ensure_shape(self._reduce(flat), flat.shape), sizes)
        return [tf.reshape(part, tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]

    def _reduce(self, flat: Any) -> Any:
        # A key is tied to one shape and type, and ranks may trace their steps in different orders.
        key = (2 * flat.shape[0] + (flat.dtype == tf.float64)) % (1 << 30) + (1 << 30)
        with tf.device("CPU"):
            return tf.raw_ops.CollectiveReduceV2(
                input=flat,
                group_size=self.place.world_size,
                group_key=_GROUP_KEY,
                instance_key=key,
                ordering_token=[self._order.handle],
                merge_op="Add",
                final_op="Id",
            )
