"""The tensors of a divided step, and the functions that pass them to each other."""

from enum import IntEnum
from typing import NamedTuple

import tensorflow as tf

from fastvision.train.tf import private


class Layout(IntEnum):
    """What the holder of a value has of its tensor."""

    WHOLE = 0
    ROWS = 1  # one replica's rows
    SUM = 2  # one replica's term of it, in at least float32


class Value(NamedTuple):
    """A tensor of the traced step, by its name, in one layout."""

    name: str
    layout: Layout = Layout.WHOLE


class Task(NamedTuple):
    """A function between two exchanges."""

    function: tf.types.experimental.ConcreteFunction | None  # None if it has nothing to do
    inputs: list[Value]
    outputs: list[Value]

    def run(self, values: dict[Value, tf.Tensor]) -> None:
        """Takes the inputs from `values`, and adds the outputs."""
        if self.function is not None:
            outputs = private.call_flat(self.function, [values[value] for value in self.inputs])
            values.update(zip(self.outputs, outputs, strict=True))


def widened(dtype: tf.DType) -> tf.DType:
    """The type in which the replicas' terms are added."""
    return tf.float32 if dtype in (tf.float16, tf.bfloat16) else dtype
