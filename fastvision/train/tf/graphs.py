"""Tracing functions, and copying operations from one into another."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import tensorflow as tf

Function: TypeAlias = tf.types.experimental.ConcreteFunction

LARGEST_DERIVED_CONSTANT = 256  # elements; enough for shapes and axes
COMPILED = "_was_compiled"  # an attribute of ours, 1 on operations that come from a function with jit_compile=True

_TIED_TO_THE_GRAPH = "_class", "_output_shapes"
_OTHERWISE_UNDER_XLA = "Conv", "DepthwiseConv", "StatelessRandom", "StatelessShuffle", "StatelessTruncated", "Xla"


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


def copy_for_running(operation: tf.Operation, inputs: Sequence[tf.Tensor], **integers: int) -> list[tf.Tensor]:
    """Like `copy_operation`, but an operation that needs XLA as it had it is compiled again, by itself.

    Keras compiles grouped convolutions and float16 means, which a CPU cannot do otherwise, and XLA has other random
    numbers.
    """
    is_half_mean = operation.type == "Mean" and operation.outputs[0].dtype == tf.float16
    if not (is_half_mean or operation.type.startswith(_OTHERWISE_UNDER_XLA)) or COMPILED not in operation.node_def.attr:
        return copy_operation(operation, inputs, **integers)

    def compiled() -> list[tf.Tensor]:
        own = [copy_operation(tensor.op, [])[0] if tensor.op.type == "Const" else tensor for tensor in inputs]
        return copy_operation(operation, own, **integers)

    return trace(compiled, [], jit_compile=True)()


def in_order(graph: tf.Graph) -> list[tf.Operation]:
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


def is_pure(operation: tf.Operation) -> bool:
    """Whether it is mere arithmetic on inputs. Random numbers, branches and loops have names that begin "Stateless"."""
    is_special = operation.op_def.is_stateful or operation.type.startswith(("Stateless", "PyFunc"))
    return bool(operation.inputs) and not is_special
