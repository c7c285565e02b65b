"""Custom loops on several processes, GPUs or machines."""

import functools
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from types import MethodType
from typing import Any, Generic, ParamSpec, TypeVar

import keras
import tensorflow as tf

from fastvision.loaders import Loader
from fastvision.structures import leaves
from fastvision.train import launch
from fastvision.train.tf import private, traces
from fastvision.train.tf.calls import Call
from fastvision.train.tf.scope import Scope, current_scope, dataset_of, open_scope
from fastvision.train.tf.step import ParallelStep
from fastvision.train.tf.strategies import average_loss

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class distributed_step(Generic[Arguments, Result]):
    """Marks a step, for training or validation, whose work on the batch is to be divided.

    Inside `multi_instance` or `data_parallel` the step has the effects and the result that it has in one process.
    Elsewhere the decorator changes nothing.

    Args:
        step: A `tf.function` with the batch among its arguments. A plain function is made one where it is divided,
            so its Python then runs only when it is traced.
        sharded: On a cluster, whether each machine passes only its own rows of the batch, in the order of the ranks.
            Every argument with an axis is then such a part. By default each passes the whole batch.
    """

    def __init__(self, step: Callable[Arguments, Result], *, sharded: bool = False) -> None:
        self._step, self._is_sharded = step, sharded
        self._function = step if isinstance(step, tf.types.experimental.PolymorphicFunction) else tf.function(step)
        functools.update_wrapper(self, getattr(step, "python_function", step), updated=())

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Result]:
        if instance is None:
            return self
        if self._step is self._function:  # each instance has its own, which may make variables in its first call
            return distributed_step(self._function.__get__(instance, owner), sharded=self._is_sharded)
        return MethodType(self, instance)

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        """Runs the step.

        Args:
            *args: The step's.
            **kwargs: The step's.
        """
        scope = current_scope()
        if scope is None or scope.replicas is None:
            return self._step(*args, **kwargs)
        return self._run_in(scope, args, kwargs)

    @tf.autograph.experimental.do_not_convert
    def _run_in(self, scope: Scope, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Result:
        assert scope.replicas is not None
        scope.step_calls += 1
        function = self._function
        key = function, self._is_sharded
        if key not in scope.steps:
            jit_compile, kept = private.is_jit_compiled(function), traces.kept_with(function)
            scope.steps[key] = ParallelStep(function, scope.replicas, jit_compile, self._is_sharded, kept)
        # A tf.function around the step may outlive this scope, so it must look for the current one when it runs.
        return scope.steps[key].run(_as_declared(function, args, kwargs), later=self)


def _as_declared(
    function: tf.types.experimental.PolymorphicFunction, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Call:
    """An `input_signature` turns numbers, lists and arrays into tensors of its types."""

    def converted(declared: Any, value: Any) -> Any:
        return tf.convert_to_tensor(value, declared.dtype) if isinstance(declared, tf.TensorSpec) else value

    if function.input_signature is None:
        return Call(args, kwargs)
    bound = function.function_type.bind(*args, **kwargs)
    for name, declared in zip(function.function_type.parameters, function.input_signature, strict=False):
        if name in bound.arguments:
            bound.arguments[name] = keras.tree.map_structure_up_to(declared, converted, declared, bound.arguments[name])
    return Call(bound.args, bound.kwargs)


def distributed_loss(loss: Callable[Arguments, tf.Tensor]) -> Callable[Arguments, tf.Tensor]:
    """Adapts a loss with a value for each sample, or each pixel, to one with the mean over the global batch.

    Args:
        loss: A function or a Keras loss. A scalar that it returns is kept, except under a strategy.
    """

    # Without functools.wraps, which can make AutoGraph convert the loss in place of this.
    def mean_loss(*args: Arguments.args, **kwargs: Arguments.kwargs) -> tf.Tensor:
        values = loss(*args, **kwargs)
        if values.shape.rank == 0 and tf.distribute.has_strategy():
            raise ValueError("Under a strategy the loss must return a value for each sample. Use reduction=None.")
        return average_loss(values) if values.shape.rank != 0 else values

    return mean_loss


@contextmanager
def data_parallel(
    num_processes: launch.ProcessCount = "auto", *, cores_per_process: int | None = None
) -> Iterator[None]:
    """Divides the work of each `distributed_step` in the block.

    A `fit`, `evaluate` or `predict` in the block that asks for the same counts uses the same processes, and so starts
    at once.

    Args:
        num_processes: How many pinned processes, or GPUs if there are any, share each batch. "auto" chooses.
        cores_per_process: Physical cores for each process. By default all are divided.
    """
    with open_scope(num_processes, cores_per_process):
        yield


def multi_instance(
    num_processes: launch.ProcessCount = "auto", *, cores_per_process: int | None = None
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Makes a decorator that runs a function in a `data_parallel` block.

    The function runs once, in the caller, on its own objects and on whole batches. A Loader among its arguments
    arrives as a `tf.data.Dataset`. On a cluster it runs on each machine, and only rank 0 prints.

    Args:
        num_processes: How many pinned processes, or GPUs if there are any, share each batch. "auto" chooses.
        cores_per_process: Physical cores for each process. By default all are divided.
    """
    launch.check_counts(num_processes, cores_per_process)

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @functools.wraps(function)
        def run(*args: Any, **kwargs: Any) -> Result:
            with open_scope(num_processes, cores_per_process) as scope, ExitStack() as quiet:

                def converted(value: Any) -> Any:
                    if not any(isinstance(leaf, Loader) for leaf in leaves(value)):
                        return value  # the user's own list, not a copy
                    return tf.nest.map_structure(
                        lambda leaf: dataset_of(leaf, scope.cluster) if isinstance(leaf, Loader) else leaf, value
                    )

                if scope.cluster and scope.cluster.place.rank:
                    quiet.enter_context(redirect_stdout(quiet.enter_context(open(os.devnull, "w"))))
                calls = scope.step_calls
                result = function(*map(converted, args), **{name: converted(value) for name, value in kwargs.items()})
                if scope.replicas and scope.step_calls == calls:
                    warnings.warn(
                        "The function called no @distributed_step, so its loop ran in one process.", stacklevel=2
                    )
                return result

        return run

    return decorate
