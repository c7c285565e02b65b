"""Every use of a private name of Keras or TensorFlow. pyproject.toml bounds their versions for these."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras.src.models import functional, model
from tensorflow.python.eager import context, record
from tensorflow.python.framework import function_def_to_graph, tensor_util
from tensorflow.python.ops import control_flow_util
from tensorflow.python.util import _pywrap_util_port

Functional: type[keras.Model] = functional.Functional


def are_functional_arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether `keras.Model(*args, **kwargs)` makes a functional model."""
    return model.functional_init_arguments(args, kwargs)


def all_layers(outer: keras.Layer) -> list[keras.Layer]:
    """A layer and those inside it, at any depth."""
    return outer._flatten_layers()


def resumed_epoch(trained: keras.Model) -> int | None:
    """The epoch at which BackupAndRestore has told `fit` to start."""
    return trained._initial_epoch


def set_resumed_epoch(trained: keras.Model, epoch: int | None) -> None:
    """Tells `fit` at which epoch to start, as BackupAndRestore does."""
    trained._initial_epoch = epoch


def build_optimizer(optimizer: keras.Optimizer, variables: list[keras.Variable]) -> None:
    """Builds the optimizer in the scope of the strategy in which it was made."""
    with optimizer._distribution_strategy.scope():
        optimizer.build(variables)


@contextmanager
def without_strategy(trained: keras.Model) -> Iterator[None]:
    """Lets a model that was made in a strategy's scope act as a plain one, on the first copy of each variable."""
    strategy = trained._distribute_strategy
    if strategy is None:
        yield
        return
    optimizers = [value for value in vars(trained).values() if isinstance(value, keras.Optimizer)]
    optimizers += [outer.inner_optimizer for outer in optimizers if hasattr(outer, "inner_optimizer")]
    strategies = [optimizer._distribution_strategy for optimizer in optimizers]
    holders = [trained, *optimizers, *trained.metrics]
    mirrored = {id(variable): (variable, variable._value) for holder in holders for variable in holder.variables}
    try:
        trained._distribute_strategy = None
        for optimizer in optimizers:
            optimizer._distribution_strategy = tf.distribute.get_strategy()
        for variable, copies in mirrored.values():
            variable._value = strategy.experimental_local_results(copies)[0]
        yield
    finally:
        trained._distribute_strategy = strategy
        for optimizer, own in zip(optimizers, strategies, strict=True):
            optimizer._distribution_strategy = own
        for variable, copies in mirrored.values():
            if copies.synchronization != tf.VariableSynchronization.ON_READ:  # those are summed, not mirrored
                for copy in strategy.experimental_local_results(copies)[1:]:
                    copy.assign(variable._value)
            variable._value = copies
        with strategy.scope():
            for optimizer in optimizers:
                for slot in optimizer.variables:
                    if not isinstance(slot._value, tf.distribute.DistributedValues):
                        slot._initialize(slot._value.read_value())


def has_joined_cluster() -> bool:
    """Whether a MultiWorkerMirroredStrategy has started this process's server."""
    return context.context()._collective_ops_server_def is not None


def is_recording_gradients() -> bool:
    """Whether a GradientTape is open in this thread."""
    return record.could_possibly_record()


def uses_onednn() -> bool:
    """Whether this process runs convolutions with oneDNN. By default that depends on the CPU."""
    return _pywrap_util_port.IsMklEnabled()


def is_compiling() -> bool:
    """Whether the function being traced is one that XLA will compile."""
    return control_flow_util.GraphOrParentsInXlaContext(tf.compat.v1.get_default_graph())


def is_jit_compiled(function: tf.types.experimental.PolymorphicFunction) -> bool:
    """Whether a `tf.function` was made with `jit_compile=True`."""
    return bool(function._jit_compile)


def is_compiled_call(call: tf.Operation) -> bool:
    """Whether a PartitionedCall is that of a function with `jit_compile=True`."""
    attributes = call.node_def.attr
    return "_XlaMustCompile" in attributes and attributes["_XlaMustCompile"].b


def call_flat(function: tf.types.experimental.ConcreteFunction, inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """Calls a function that returns a list, without the check of each argument, which outlasts a small function."""
    return function._call_flat(list(inputs), function.captured_inputs)


def called_graph(call: tf.Operation) -> tf.Graph:
    """The body, with `inputs` and `outputs`, of the function that a PartitionedCall runs."""
    definition = context.context().get_function_def(call.get_attr("f").name)
    with tf.init_scope():  # where it finds the functions that this one names
        return function_def_to_graph.function_def_to_graph(definition, propagate_device_spec=True)


def register_functions(graph: tf.compat.v1.GraphDef) -> None:
    """Makes the functions that a graph calls known to this process, which importing the graph does not."""
    for definition in graph.library.function:
        if not context.context().has_function(definition.signature.name):
            context.context().add_function_def(definition)


def array_view(tensor: tf.Tensor) -> np.ndarray:
    """An eager tensor's elements, to read. `numpy()` would copy them, and `np.asarray` fails for a bfloat16 scalar."""
    return np.asarray(tensor._numpy())


def constant_value(tensor: tf.Tensor) -> np.ndarray | None:
    """A symbolic tensor's value, if constants and static shapes settle it. `tf.get_static_value` knows few ops."""
    value = tf.get_static_value(tensor)
    return tensor_util.try_evaluate_constant(tensor) if value is None else value
