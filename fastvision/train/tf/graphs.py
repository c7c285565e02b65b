"""A traced step as one flat graph, and copying its operations into other functions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from fastvision.train.tf import private, rules

Function = tf.types.experimental.ConcreteFunction

_CALLS = "PartitionedCall", "StatefulPartitionedCall"
_COPIES = "Identity", "IdentityN", "PreventGradient", "Snapshot", "StopGradient", "EnsureShape"
_SHAPE_READERS = "Shape", "ShapeN", "Size", "Rank"
_TIED_TO_THE_GRAPH = "_class", "_output_shapes"
_LARGEST_DERIVED_CONSTANT = 256  # elements; enough for shapes and axes


def trace(function: Callable[..., Any], specs: Sequence[tf.TypeSpec], jit_compile: bool = False) -> Function:
    """Traces a function that needs no AutoGraph, for positional arguments of these types."""
    return tf.function(function, autograph=False, jit_compile=jit_compile or None).get_concrete_function(*specs)


def spec_of(tensor: tf.Tensor | tf.RaggedTensor | tf.SparseTensor) -> tf.TypeSpec:
    """The tensor's shape and type, without its name."""
    return (
        tf.TensorSpec(tensor.shape, tensor.dtype) if isinstance(tensor, tf.Tensor) else tf.type_spec_from_value(tensor)
    )


def copy_operation(operation: tf.Operation, inputs: Sequence[tf.Tensor], **integers: int) -> list[tf.Tensor]:
    """Adds a like operation on `inputs` to the graph being traced. `integers` replace attributes."""
    attributes = {name: value for name, value in operation.node_def.attr.items() if name not in _TIED_TO_THE_GRAPH}
    attributes |= {name: tf.compat.v1.AttrValue(i=value) for name, value in integers.items()}
    dtypes = [output.dtype for output in operation.outputs]
    graph = tf.compat.v1.get_default_graph()
    return graph.create_op(operation.type, list(inputs), dtypes, name=operation.name, attrs=attributes).outputs


class Dataflow:
    """What a traced function computes, with nested calls inlined, and copies and dead operations left out.

    Attributes:
        arguments: The placeholders of the function's arguments.
        captures: The eager tensor behind each other placeholder, by its name.
        results: What the function returns, flattened.
        operations: Those to run, in an order that works. Placeholders and constants are not among them.
        inputs: Each operation's inputs.
    """

    def __init__(self, function: Function) -> None:
        self._functions = [function]  # they own the branches, loop bodies and Python functions that operations name
        if any(map(_hides_work, function.graph.get_operations())):
            function = _flattened(function)
            self._functions.append(function)
        count = len(function.inputs) - len(function.captured_inputs)
        self.arguments: list[tf.Tensor] = function.inputs[:count]
        self.captures: dict[str, tf.Tensor] = {
            inside.name: outside
            for inside, outside in zip(function.inputs[count:], function.captured_inputs, strict=True)
            if inside.op.type == "Placeholder"  # a small one is captured as a constant
        }
        self.inputs: dict[tf.Operation, list[tf.Tensor]] = {}
        self._constants: set[tf.Operation] = set()
        originals: dict[str, tf.Tensor] = {}
        for operation in _in_order(function.graph):
            inputs = [originals.get(tensor.name, tensor) for tensor in operation.inputs]
            if operation.type in _COPIES and all(tensor.shape.is_fully_defined() for tensor in inputs):
                originals.update(zip((output.name for output in operation.outputs), inputs, strict=True))
            elif operation.type != "Placeholder":
                self.inputs[operation] = inputs
                if self._gives_constants(operation):
                    self._constants.add(operation)
        self.results: list[tf.Tensor] = [originals.get(tensor.name, tensor) for tensor in function.outputs]
        self.operations = self.needed_for(self.results, with_stateful=True)

    def _gives_constants(self, operation: tf.Operation) -> bool:
        inputs = self.inputs[operation]
        if operation.type == "Const" or _reads_static_shapes(operation):
            return True
        if not _is_pure(operation) or not all(tensor.op in self._constants for tensor in inputs):
            return False
        return all(
            rules.is_plain(output) and output.shape.num_elements() <= _LARGEST_DERIVED_CONSTANT
            for output in operation.outputs
        )

    def needed_for(self, tensors: Sequence[tf.Tensor], with_stateful: bool = False) -> list[tf.Operation]:
        """The operations on which the tensors depend, in order, and on request all that have effects."""
        needed = {tensor.op for tensor in tensors}
        found = []
        for operation in reversed(self.inputs):
            if operation in self._constants:
                continue
            if operation in needed or (with_stateful and operation.op_def.is_stateful):
                found.append(operation)
                needed.update(tensor.op for tensor in self.inputs[operation])
        return found[::-1]

    def is_constant(self, tensor: tf.Tensor) -> bool:
        """Whether `copy_constant` can make it anew in any function: a constant, or a variable's handle."""
        return tensor.op in self._constants or (tensor.dtype == tf.resource and tensor.name in self.captures)

    def copy_constant(self, tensor: tf.Tensor, copies: dict[str, tf.Tensor]) -> tf.Tensor:
        """Makes a constant in the graph being traced. `copies` holds those that it has already."""
        operation = tensor.op
        if tensor.name in self.captures:
            return self.captures[tensor.name]
        if tensor.name in copies:
            return copies[tensor.name]
        if _reads_static_shapes(operation):
            copies[tensor.name] = _shape_constant(tensor)
        else:
            outputs = copy_operation(operation, [self.copy_constant(part, copies) for part in self.inputs[operation]])
            copies.update(zip((output.name for output in operation.outputs), outputs, strict=True))
        return copies[tensor.name]


def _in_order(graph: tf.Graph) -> list[tf.Operation]:
    """In the order of their making, but each after its inputs: a loop's gradient gives the loop new ones."""
    ordered: dict[tf.Operation, None] = {}
    waiting = graph.get_operations()[::-1]
    while waiting:
        missing = [tensor.op for tensor in waiting[-1].inputs if tensor.op not in ordered]
        if missing:
            waiting += missing
        else:
            ordered[waiting.pop()] = None
    return list(ordered)


def _reads_static_shapes(operation: tf.Operation) -> bool:
    return operation.type in _SHAPE_READERS and all(tensor.shape.is_fully_defined() for tensor in operation.inputs)


def _shape_constant(tensor: tf.Tensor) -> tf.Tensor:
    shape = tensor.op.inputs[tensor.value_index].shape
    value = {"Size": shape.num_elements(), "Rank": shape.rank}.get(tensor.op.type, shape.as_list())
    return tf.constant(value, tensor.dtype)


def _is_pure(operation: tf.Operation) -> bool:
    """Whether it is mere arithmetic on inputs. Random numbers, branches and loops have names that begin "Stateless"."""
    is_special = operation.op_def.is_stateful or operation.type.startswith(("Stateless", "PyFunc"))
    return bool(operation.inputs) and not is_special


def _hides_work(operation: tf.Operation) -> bool:
    """Whether `_flattened` might make it fit a rule."""
    shapes = [output.shape for output in operation.outputs if output.dtype.is_floating or output.dtype.is_integer]
    is_static = all(shape.is_fully_defined() for shape in shapes)
    return not is_static or operation.type in _CALLS or _sums_a_leading_one(operation)


def _sums_a_leading_one(operation: tf.Operation) -> bool:
    """The gradient of a tile or a repeat, as in UpSampling2D, puts an axis of one before the rows, and sums over it."""
    if operation.type != "Sum" or operation.get_attr("keep_dims"):
        return False
    values, axes = operation.inputs
    if values.op.type != "Reshape" or not rules.is_plain(values) or values.shape[:1] != [1]:
        return False
    named = private.constant_value(axes)
    return named is not None and named.ndim == 1 and named[:1].tolist() == [0] and bool((named[1:] > 0).all())


def _without_leading_one(total: tf.Operation) -> tf.Tensor:
    values, axes = total.inputs
    later_axes = [int(axis) - 1 for axis in np.ravel(private.constant_value(axes))[1:]]
    return tf.reduce_sum(tf.reshape(values.op.inputs[0], values.shape[1:]), tf.constant(later_axes, tf.int32))


def _flattened(function: Function) -> Function:
    arguments = function.inputs[: len(function.inputs) - len(function.captured_inputs)]
    return trace(
        lambda *values: _copy_graph(function.graph, [*values, *function.captured_inputs]), list(map(spec_of, arguments))
    )


def _copy_graph(graph: tf.Graph, inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """Inlines calls, and works out shapes and axes, many of which gradients leave to be computed when they run."""
    copies = dict(zip((placeholder.name for placeholder in graph.inputs), inputs, strict=True))
    for operation in _in_order(graph):
        if operation.type in ("Placeholder", "NoOp"):
            continue
        own = [copies[tensor.name] for tensor in operation.inputs]
        if operation.type in _CALLS:
            outputs = _copy_graph(private.called_graph(operation), own)
        else:
            with tf.device(operation.device):
                outputs = copy_operation(operation, own)
                if outputs and _sums_a_leading_one(outputs[0].op):
                    outputs = [_without_leading_one(outputs[0].op)]
        for original, copy in zip(operation.outputs, outputs, strict=True):
            copy.set_shape(original.shape)
            copies[original.name] = _folded(copy)
    return [copies[tensor.name] for tensor in graph.outputs]


def _folded(tensor: tf.Tensor) -> tf.Tensor:
    """A constant in place of a shape, or of a few whole numbers that are computed from constants."""
    operation = tensor.op
    if tensor.dtype not in (tf.int32, tf.int64, tf.bool) or not _is_pure(operation):
        return tensor
    if (tensor.shape.num_elements() or 0) > _LARGEST_DERIVED_CONSTANT:
        return tensor
    if _reads_static_shapes(operation):
        return _shape_constant(tensor)
    value = private.constant_value(tensor) if all(part.op.type == "Const" for part in operation.inputs) else None
    return tensor if value is None else tf.constant(value, tensor.dtype)
