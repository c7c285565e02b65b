"""Custom loops in several processes, by decorators."""

import functools
import os
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any

import keras
import tensorflow as tf

from fastvision.loaders import Loader
from fastvision.train import launch
from fastvision.train.tf import jobs
from fastvision.train.tf.feeding import first_batch
from fastvision.train.tf.groups import Group
from fastvision.train.tf.replicas import average_loss
from fastvision.train.tf.steps import refusing_local_updates, synchronised

Function = Callable[..., Any]

_running: list[Group] = []  # the group, inside a `multi_instance` function


class distributed_step:
    """Put it on the `tf.function` that computes and applies gradients, or that updates metrics.

    It takes the batch among its arguments, and its loss must be a mean over the samples. Outside a `multi_instance`
    function it changes nothing.
    """

    def __init__(self, step: Function) -> None:
        self._step, self._synchronised = step, None
        functools.update_wrapper(self, getattr(step, "python_function", step), updated=())

    def __reduce__(self) -> tuple[Any, ...]:
        return distributed_step, (self._step,)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not _running:
            return self._step(*args, **kwargs)
        if self._synchronised is None:
            function = getattr(self._step, "python_function", self._step)
            jit_compile = getattr(self._step, "_jit_compile", False)
            self._synchronised = synchronised(function, _running[-1], bool(jit_compile))
        return self._synchronised(*args, **kwargs)  # type: ignore[misc]


def distributed_loss(loss: Function) -> Function:
    """Adapts a loss with a value for each sample, or each pixel, to one with the mean over the global batch."""

    # Without functools.wraps, which can make AutoGraph convert the loss in place of this.
    def mean_loss(*args: Any, **kwargs: Any) -> Any:
        values = loss(*args, **kwargs)
        if values.shape.rank == 0 and tf.distribute.has_strategy():
            raise ValueError("Under a strategy the loss must return a value for each sample. Use reduction=None.")
        return average_loss(values) if values.shape.rank != 0 else values

    return mean_loss


def multi_instance(
    num_processes: int | str = "auto", *, cores_per_process: int | None = None
) -> Callable[[Function], Function]:
    """Runs the function in pinned processes, each of which iterates over its part of every batch.

    The caller gets rank 0's result and printed output, and the trained state in its own models, optimizers and metrics.
    """
    launch.check_counts(num_processes, cores_per_process)

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def run(*args: Any, **kwargs: Any) -> Any:
            count = jobs.process_count(num_processes, cores_per_process)
            if not count:
                alone = functools.partial(
                    tf.nest.map_structure, lambda value: value.to_tf_dataset() if isinstance(value, Loader) else value
                )
                return function(*alone(args), **alone(kwargs))
            values = [*args, *kwargs.values()]
            _check_arguments(values)
            # The models first, so that whatever refers to a part of one finds it there.
            models = [value for value in values if isinstance(value, keras.Model)]
            return jobs.run(_in_group, (models, function, args, kwargs), count, cores_per_process)

        return run

    return decorate


def _check_arguments(values: list[Any]) -> None:
    data = next((value for value in values if isinstance(value, tf.data.Dataset | Loader)), None)
    if data is None:
        raise ValueError("A multi_instance function needs a tf.data.Dataset or a Loader among its arguments, to divide")
    for value in values:
        if isinstance(value, keras.losses.Loss) and value.reduction in ("sum", "mean_with_sample_weight"):
            raise ValueError(
                f"The loss {value.name} has reduction={value.reduction!r}, but it must be a mean over samples"
            )
        if isinstance(value, keras.Model) and not value.built:
            value(keras.utils.unpack_x_y_sample_weight(first_batch(data))[0])


def _in_group(group: Group, _: list[Any], function: Function, args: Any, kwargs: Any) -> Any:
    _running.append(group)
    try:
        with (
            open(os.devnull, "w") as nowhere,
            refusing_local_updates(),
            redirect_stdout(nowhere if group.place.rank else sys.stdout),
        ):
            return function(*args, **kwargs)
    finally:
        _running.pop()
