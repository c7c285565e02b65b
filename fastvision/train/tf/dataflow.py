"""A traced step as a list of operations to place."""

from collections.abc import Sequence

import tensorflow as tf

from fastvision.train.tf import graphs, rules
from fastvision.train.tf.simplifying import simplified

_COPIES = "EnsureShape", "Identity", "IdentityN", "PreventGradient", "Snapshot", "StopGradient"


class Dataflow:
    """What a traced function computes, with nested calls inlined, and copies and dead operations left out.

    Args:
        traced: The function.
        jit_compile: Whether XLA would compile it.

    Attributes:
        arguments: The placeholders of the function's arguments.
        captures: The eager tensor behind each other placeholder, by its name.
        results: What the function returns, flattened.
        operations: Those to run, in an order that works. Placeholders and constants are not among them.
        inputs: Each operation's inputs, also for constants and dead ones.
    """

    def __init__(self, traced: graphs.Function, jit_compile: bool = False) -> None:
        function = simplified(traced, jit_compile)
        self._functions = traced, function  # they own the branches, loop bodies and Python functions that are named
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
        for operation in function.graph.get_operations():
            inputs = [originals.get(tensor.name, tensor) for tensor in operation.inputs]
            if operation.type in _COPIES and all(tensor.shape.is_fully_defined() for tensor in inputs):
                originals.update(zip((output.name for output in operation.outputs), inputs, strict=True))
            elif operation.type != "Placeholder":
                self.inputs[operation] = inputs
                if self._gives_constants(operation):
                    self._constants.add(operation)
        self.results: list[tf.Tensor] = [originals.get(tensor.name, tensor) for tensor in function.outputs]
        self.operations = self._needed_for(self.results)

    def _gives_constants(self, operation: tf.Operation) -> bool:
        if operation.type == "Const":
            return True
        if not graphs.is_pure(operation) or not all(tensor.op in self._constants for tensor in self.inputs[operation]):
            return False
        return all(
            rules.is_plain(output) and output.shape.num_elements() <= graphs.LARGEST_DERIVED_CONSTANT
            for output in operation.outputs
        )

    def _needed_for(self, results: Sequence[tf.Tensor]) -> list[tf.Operation]:
        """With all that have effects."""
        needed, found = {tensor.op for tensor in results}, []
        for operation in reversed(self.inputs):
            if operation not in self._constants and (operation in needed or operation.op_def.is_stateful):
                found.append(operation)
                needed.update(tensor.op for tensor in self.inputs[operation])
        return found[::-1]

    def is_constant(self, tensor: tf.Tensor) -> bool:
        """Whether `copy_constant` can make it anew in any function: a constant, or a variable's handle."""
        return tensor.op in self._constants or (tensor.dtype == tf.resource and tensor.name in self.captures)

    def copy_constant(self, tensor: tf.Tensor, copies: dict[str, tf.Tensor]) -> tf.Tensor:
        """Makes a constant in the graph being traced. `copies` holds those that it has already."""
        if tensor.name in self.captures:
            return self.captures[tensor.name]
        if tensor.name not in copies:
            inputs = [self.copy_constant(part, copies) for part in self.inputs[tensor.op]]
            outputs = graphs.copy_operation(tensor.op, inputs)
            copies.update(zip((output.name for output in tensor.op.outputs), outputs, strict=True))
        return copies[tensor.name]
