"""Rewrites a traced function as an equal one that is easier to divide: flat, and with static shapes."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import tensorflow as tf

from fastvision.train.tf import graphs, private, rules

_CALLS = "PartitionedCall", "StatefulPartitionedCall"
_SHAPE_READERS = "Rank", "Shape", "ShapeN", "Size"
_BROADCASTING = "AddN", "AddV2", "Cast", "Mul", "Neg", "RealDiv", "Sub"


def simplified(function: graphs.Function, is_compiled: bool) -> graphs.Function:
    """A function of the same tensors, flattened, that returns a list of the same tensors.

    `is_compiled` tells whether XLA would run it as a whole.
    """
    arguments = function.inputs[: len(function.inputs) - len(function.captured_inputs)]
    return graphs.trace(
        lambda *values: _Rewriter().copy_graph(function.graph, [*values, *function.captured_inputs], is_compiled),
        list(map(graphs.spec_of, arguments)),
    )


class _Rewriter:
    def __init__(self) -> None:
        self._unbroadcast: dict[str, tf.Tensor] = {}  # by a tensor's name, a smaller one that it only repeats

    def copy_graph(self, graph: tf.Graph, inputs: Sequence[tf.Tensor], is_compiled: bool) -> list[tf.Tensor]:
        """Shapes are inferred anew, so a function that was traced for any batch size gets static ones."""
        copies = dict(zip((placeholder.name for placeholder in graph.inputs), inputs, strict=True))
        for operation in graphs.in_order(graph):
            if operation.type in ("Placeholder", "NoOp"):
                continue
            own = [copies[tensor.name] for tensor in operation.inputs]
            if operation.type in _CALLS:
                body = private.called_graph(operation)
                outputs = self.copy_graph(body, own, is_compiled or private.is_compiled_call(operation))
            else:
                outputs = self._copy(operation, own, is_compiled)
            copies.update(zip((output.name for output in operation.outputs), outputs, strict=True))
        return [copies[tensor.name] for tensor in graph.outputs]

    def _copy(self, original: tf.Operation, inputs: Sequence[tf.Tensor], is_compiled: bool) -> list[tf.Tensor]:
        with tf.device(original.device):
            outputs = graphs.copy_operation(original, inputs, **({graphs.COMPILED: 1} if is_compiled else {}))
            for output, known in zip(outputs, original.outputs, strict=True):
                output.set_shape(known.shape)
            if len(outputs) != 1 or not outputs[0].dtype.is_floating:
                return list(map(_folded, outputs))
            (output,) = outputs
            if not all(map(rules.is_plain, (*inputs, output))):
                return [output]
            # A gradient's operations are known by their names.
            with tf.name_scope(original.name + "/"):
                return [self._broadcast_late(_without_leading_one(output))]

    def _broadcast_late(self, tensor: tf.Tensor) -> tf.Tensor:
        """A mean's gradient fills a whole activation with a few numbers, and then computes on that."""
        operation = tensor.op
        if operation.type == "BroadcastTo" or (operation.type == "Tile" and _only_broadcasts(operation)):
            self._unbroadcast[tensor.name] = operation.inputs[0]
        if operation.type not in _BROADCASTING or not any(part.name in self._unbroadcast for part in operation.inputs):
            return tensor
        operands = [self._unbroadcast.get(part.name, part) for part in operation.inputs]
        if operation.type == "AddN":
            result = reduce(tf.add, sorted(operands, key=lambda operand: operand.shape.num_elements()))
        else:
            (result,) = graphs.copy_operation(operation, operands)
        if result.shape == tensor.shape:
            return result
        return self._broadcast_late(tf.broadcast_to(result, tensor.shape))


def _only_broadcasts(tile: tf.Operation) -> bool:
    return all(own in (1, tiled) for own, tiled in zip(tile.inputs[0].shape, tile.outputs[0].shape, strict=True))


def _without_leading_one(total: tf.Tensor) -> tf.Tensor:
    """The gradient of a tile or a repeat, as in UpSampling2D, puts an axis of one before the rows, and sums over it."""
    if total.op.type != "Sum" or total.op.get_attr("keep_dims"):
        return total
    values, axes = total.op.inputs
    if values.op.type != "Reshape" or values.shape[:1] != [1] or (named := private.constant_value(axes)) is None:
        return total
    summed = {int(axis) % values.shape.rank for axis in np.ravel(named)}
    if 0 not in summed:
        return total
    later_axes = tf.constant([axis - 1 for axis in sorted(summed) if axis], tf.int32)
    return tf.reduce_sum(tf.reshape(values.op.inputs[0], values.shape[1:]), later_axes)


def _folded(tensor: tf.Tensor) -> tf.Tensor:
    """A constant in place of a shape, or of axes that are computed from shapes, as many gradients do when they run."""
    operation = tensor.op
    if operation.type in _SHAPE_READERS and operation.inputs[tensor.value_index].shape.is_fully_defined():
        shape = operation.inputs[tensor.value_index].shape
        value = {"Size": shape.num_elements(), "Rank": shape.rank}.get(operation.type, shape.as_list())
        return tf.constant(value, tensor.dtype)
    is_small = (tensor.shape.num_elements() or 0) <= graphs.LARGEST_DERIVED_CONSTANT
    if tensor.dtype not in (tf.int32, tf.int64, tf.bool) or not is_small or not graphs.is_pure(operation):
        return tensor
    value = private.constant_value(tensor) if all(part.op.type == "Const" for part in operation.inputs) else None
    return tensor if value is None else tf.constant(value, tensor.dtype)
