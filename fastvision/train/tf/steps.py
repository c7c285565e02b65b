"""Makes a step on a rank's part of the batch do what it would do on the whole batch in one process.

Gradients are averaged before the optimizer sees them, so clipping, accumulation and loss scaling stay as they are.
Afterwards, metrics take every rank's increase, and other state, such as BatchNorm's, takes the ranks' mean. Each rank
counts as much as it has samples. One without any runs on a blank sample, so that all make the same exchanges.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest import mock

import keras
import tensorflow as tf

from fastvision.train.tf.groups import Group

_as_is: Any = tf.autograph.experimental.do_not_convert
_RAW_UPDATES = ("ResourceApply", "AssignSubVariableOp")


def is_batched(value: Any) -> bool:
    return isinstance(value, tf.Tensor) and bool(value.shape.rank)


@_as_is
def not_empty(tensor: Any) -> Any:
    """Some kernels, and every reshape with a -1, fail on an empty batch."""
    if not is_batched(tensor) or tensor.shape[0]:
        return tensor
    shape = tf.shape(tensor)
    blank = lambda: tf.zeros(tf.concat([[1], shape[1:]], 0), tensor.dtype)  # noqa: E731
    filled = blank() if tensor.shape[0] == 0 else tf.cond(shape[0] == 0, blank, lambda: tensor)
    return tf.ensure_shape(filled, [None, *tensor.shape[1:]])


def unblanked(result: Any, count: Any) -> Any:
    """Drops what came of the blank sample that `not_empty` put into a batch of `count` samples."""
    return result[: tf.shape(result)[0] * tf.cast(count > 0, tf.int32)] if is_batched(result) else result


def weighted(tensor: Any, weight: Any) -> Any:
    """Zero for a weight of zero, even if the tensor is not finite."""
    tensor = tf.convert_to_tensor(tensor)
    tensor = tensor if tensor.dtype == tf.float64 else tf.cast(tensor, tf.float32)
    return tf.math.multiply_no_nan(tensor, tf.cast(weight, tensor.dtype))


def _mean_gradients(group: Group, gradients: list[Any], variables: list[Any], count: Any) -> list[Any]:
    present = [
        tf.ensure_shape(weighted(gradient, count), variable.shape)
        for gradient, variable in zip(gradients, variables, strict=True)
        if gradient is not None
    ]
    dtype = tf.float64 if any(gradient.dtype == tf.float64 for gradient in present) else tf.float32
    total, *sums = group.sum([count, *present], dtype)
    means = (part / total for part in sums)
    return [None if gradient is None else tf.cast(next(means), gradient.dtype) for gradient in gradients]


_tracing: list[None] = []  # not empty while a synchronised step is traced


@contextmanager
def refusing_local_updates() -> Iterator[None]:
    """Outside a synchronised step, each rank would train a model of its own on a part of the data."""
    apply = keras.optimizers.Optimizer.apply

    def checked(*args: Any, **kwargs: Any) -> Any:
        if not _tracing:
            raise ValueError(
                "An optimizer was applied outside a @distributed_step function. Add that line to the step."
            )
        return apply(*args, **kwargs)

    with mock.patch.object(keras.optimizers.Optimizer, "apply", _as_is(checked)):
        yield


class _Trace:
    """What a step does with optimizers and variables while it is traced."""

    def __init__(self, group: Group, postpones: bool) -> None:
        self._group, self._postpones = group, postpones
        self.assigned: dict[int, Any] = {}
        self.updates: list[tuple[Callable[..., Any], list[Any]]] = []  # each `apply`, and its variables
        self._gradients: list[list[Any]] = []
        self._is_updating, self._first_late_operation = False, 0

    @contextmanager
    def watching(self, count: Any) -> Iterator[list[list[Any]]]:
        """Yields the gradients of the postponed updates."""
        self.updates, self._gradients = [], []
        assign = keras.Variable.assign

        def noted(variable: Any, value: Any) -> Any:
            if not self._is_updating and not tf.executing_eagerly():
                self.assigned[id(variable)] = variable
            return assign(variable, value)

        def intercepted(apply: Callable[..., Any]) -> Callable[..., Any]:
            def method(optimizer: Any, grads: Any, trainable_variables: Any = None) -> None:
                variables = list(optimizer._trainable_variables if trainable_variables is None else trainable_variables)
                self._apply(partial(apply, optimizer), list(grads), variables, count)

            return _as_is(method)

        with ExitStack() as patches:
            patches.enter_context(mock.patch.object(keras.Variable, "assign", _as_is(noted)))
            for kind in (keras.optimizers.LossScaleOptimizer, keras.optimizers.Optimizer):
                patches.enter_context(mock.patch.object(kind, "apply", intercepted(kind.apply)))
            yield self._gradients
        self._refuse_the_unsupported(tf.compat.v1.get_default_graph())

    def _apply(self, apply: Callable[..., Any], gradients: list[Any], variables: list[Any], count: Any) -> None:
        if self._is_updating:  # an optimizer inside another
            apply(gradients, variables)
            return
        if not self.updates:
            self._first_late_operation = len(tf.compat.v1.get_default_graph().get_operations())
        self.updates.append((apply, variables))
        if self._postpones:
            self._gradients.append(
                [None if gradient is None else tf.convert_to_tensor(gradient) for gradient in gradients]
            )
            return
        self._is_updating = True
        try:
            apply(_mean_gradients(self._group, gradients, variables, count), variables)
        finally:
            self._is_updating = False

    def _refuse_the_unsupported(self, graph: Any) -> None:
        operations = graph.get_operations()
        if not self.updates and any(operation.type.startswith(_RAW_UPDATES) for operation in operations):
            raise ValueError(
                "The step changes variables without a Keras 3 optimizer, so its gradients cannot be shared"
            )
        handles = {
            id(getattr(variable, "value", variable).handle) for _, variables in self.updates for variable in variables
        }
        updated = {inside.ref() for outside, inside in graph.captures if id(outside) in handles}
        late = operations[self._first_late_operation :] if self._postpones else ()
        if any(tensor.ref() in updated for operation in late for tensor in operation.inputs):
            raise ValueError(
                "The step uses weights after it has updated them. With jit_compile=True, updates come after the whole "
                "step, so that would change the result. Use jit_compile=False."
            )


def synchronised(step: Callable[..., Any], group: Group, jit_compile: bool) -> Any:
    """The first tensor among the arguments tells the batch's size. Scalar results become global means."""

    def on_every_rank(*args: Any, **kwargs: Any) -> Any:
        flat = tf.nest.flatten((args, kwargs))
        first = next(filter(is_batched, flat), None)
        if first is None:
            raise ValueError("A distributed step needs the batch among its arguments, as tensors")
        count, trace = tf.cast(tf.shape(first)[0], tf.float32), _Trace(group, postpones=jit_compile)
        tensors = {at: not_empty(value) for at, value in enumerate(flat) if isinstance(value, tf.Tensor)}

        # XLA compiles this alone: a compiled collective fails on a CPU.
        @tf.function(jit_compile=jit_compile)
        @_as_is
        def locally(tensors: dict[int, Any], count: Any) -> Any:
            own_args, own_kwargs = tf.nest.pack_sequence_as(
                (args, kwargs), [tensors.get(*pair) for pair in enumerate(flat)]
            )
            with trace.watching(count) as gradients:
                return _converted(step)(*own_args, **own_kwargs), gradients

        concrete = locally.get_concrete_function(tensors, count)
        changed = [
            variable
            for variable in trace.assigned.values()
            if variable.aggregation == "sum" or "float" in variable.dtype
        ]
        before = [tf.identity(variable.value) for variable in changed]
        outputs, postponed = concrete(tensors, count)
        for (apply, variables), gradients in zip(trace.updates, postponed, strict=False):
            apply(_mean_gradients(group, gradients, variables, count), variables)
        return _merged(group, outputs, changed, before, count)

    def traced(*args: Any, **kwargs: Any) -> Any:
        _tracing.append(None)
        try:
            return on_every_rank(*args, **kwargs)
        finally:
            _tracing.pop()

    return tf.function(traced, reduce_retracing=True, autograph=False)


def _converted(step: Callable[..., Any]) -> Callable[..., Any]:
    """With AutoGraph, as inside any tf.function."""
    enabled = tf.__internal__.autograph.control_status_ctx()
    return tf.__internal__.autograph.tf_convert(step, type(enabled)(type(enabled.status).ENABLED))


def _merged(group: Group, outputs: Any, changed: list[Any], before: list[Any], count: Any) -> Any:
    results = tf.nest.flatten(outputs)
    scalars = [
        at
        for at, value in enumerate(results)
        if tf.is_tensor(value) and value.shape.rank == 0 and value.dtype.is_floating
    ]
    parts = [
        weighted(variable.value - old, tf.sign(count))
        if variable.aggregation == "sum"
        else weighted(variable.value, count)
        for variable, old in zip(changed, before, strict=True)
    ]
    total, *sums = group.sum([count, *parts, *(weighted(results[at], count) for at in scalars)], tf.float64)
    for variable, old, part in zip(changed, before, sums, strict=False):
        variable.assign(
            old + tf.cast(part, old.dtype) if variable.aggregation == "sum" else tf.cast(part / total, old.dtype)
        )
    for at, part in zip(scalars, sums[len(changed) :], strict=True):
        results[at] = tf.cast(part / total, results[at].dtype)
    return tf.nest.pack_sequence_as(outputs, [unblanked(value, count) for value in results])
