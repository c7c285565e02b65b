"""Keras's `Model` and `Sequential`, whose loops take a Loader and `num_processes`. See docs/tensorflow.md."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from fastvision.frameworks import require

require("keras")

import keras  # noqa: E402

from fastvision.train.launch import ProcessCount  # noqa: E402
from fastvision.train.tf import fitting, private  # noqa: E402

__all__ = ["Model", "Sequential"]

_Callbacks: TypeAlias = Sequence[keras.callbacks.Callback] | keras.callbacks.CallbackList | None


class Model(keras.Model):
    """`keras.Model`, with a `fit`, `evaluate` and `predict` that take a Loader and `num_processes`.

    Subclass it, or call it with inputs and outputs. What the latter saves loads in plain Keras.

    Args:
        *args: As for `keras.Model`: the inputs and the outputs of a functional model.
        **kwargs: As for `keras.Model`, such as `name`.
    """

    def __new__(cls, *args: object, **kwargs: object) -> "Model":
        is_functional = cls is Model and private.are_functional_arguments(args, kwargs)
        return keras.Model.__new__(Functional if is_functional else cls, *args, **kwargs)

    def fit(
        self,
        x: object = None,
        y: object = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: int | str = "auto",
        callbacks: _Callbacks = None,
        validation_split: float = 0.0,
        validation_data: object = None,
        shuffle: bool = True,
        class_weight: Mapping[int, float] | None = None,
        sample_weight: object = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int | list[int] = 1,
        *,
        num_processes: ProcessCount = 1,
        cores_per_process: int | None = None,
    ) -> keras.callbacks.History:
        """Trains as Keras does, with the work on each batch divided.

        Args:
            x: A Loader, or anything that Keras takes: arrays, a `tf.data.Dataset`, a `PyDataset` or a generator.
            y: The targets, if `x` is arrays.
            batch_size: The global one, if `x` is arrays.
            epochs: The number of the epoch before which to stop.
            verbose: 0 is silent, 1 shows a bar, and 2 a line for each epoch.
            callbacks: They run in this process, on this model.
            validation_split: The share of the arrays, from their end, to validate on.
            validation_data: A Loader, or anything that Keras takes.
            shuffle: Whether to shuffle arrays, or a `PyDataset`'s batches, in each epoch.
            class_weight: A factor for the loss of each class.
            sample_weight: A factor for the loss of each sample, if `x` is arrays.
            initial_epoch: The number of the first epoch.
            steps_per_epoch: Batches in an epoch. By default all.
            validation_steps: Batches in a validation. By default all.
            validation_batch_size: By default `batch_size`.
            validation_freq: Validates after every so many epochs, or after those in a list.
            num_processes: How many pinned processes, or GPUs if there are any, share each batch. "auto" chooses.
            cores_per_process: Physical cores for each process. By default all are divided.
        """
        return fitting.run_fit(super().fit, self, _for_keras(locals()), num_processes, cores_per_process)

    def evaluate(
        self,
        x: object = None,
        y: object = None,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        sample_weight: object = None,
        steps: int | None = None,
        callbacks: _Callbacks = None,
        return_dict: bool = False,
        *,
        num_processes: ProcessCount = 1,
        cores_per_process: int | None = None,
        **kwargs: object,
    ) -> float | list[float] | dict[str, float]:
        """Returns the loss and the metrics as Keras does, with the work on each batch divided.

        Args:
            x: A Loader, or anything that Keras takes.
            y: The targets, if `x` is arrays.
            batch_size: The global one, if `x` is arrays.
            verbose: 0 is silent, 1 shows a bar, and 2 a line.
            sample_weight: A factor for the loss of each sample, if `x` is arrays.
            steps: How many batches to use. By default all.
            callbacks: They run in this process, on this model.
            return_dict: Whether to return the results by name, and not as a list.
            num_processes: How many pinned processes, or GPUs if there are any, share each batch. "auto" chooses.
            cores_per_process: Physical cores for each process. By default all are divided.
            **kwargs: What Keras's `fit` passes when it validates.
        """
        options = _for_keras(locals()) | kwargs
        return fitting.run_evaluate(super().evaluate, self, options, num_processes, cores_per_process)

    def predict(
        self,
        x: object,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        steps: int | None = None,
        callbacks: _Callbacks = None,
        *,
        num_processes: ProcessCount = 1,
        cores_per_process: int | None = None,
    ) -> Any:
        """Returns the outputs as Keras does. For a Loader of (image, path), it returns them and a list of their paths.

        Args:
            x: A Loader, or anything that Keras takes.
            batch_size: The global one, if `x` is arrays.
            verbose: 0 is silent, 1 shows a bar, and 2 a line.
            steps: How many batches to use. By default all.
            callbacks: They run in this process, on this model.
            num_processes: How many pinned processes, or GPUs if there are any, share each batch. "auto" chooses.
            cores_per_process: Physical cores for each process. By default all are divided.
        """
        return fitting.run_predict(super().predict, self, _for_keras(locals()), num_processes, cores_per_process)


def _for_keras(arguments: dict[str, Any]) -> dict[str, Any]:
    """Those of a method's arguments that Keras's own method has."""
    ours = "self", "__class__", "num_processes", "cores_per_process", "kwargs"
    return {name: value for name, value in arguments.items() if name not in ours}


class Functional(private.Functional, Model):
    """What `Model(inputs, outputs)` makes."""

    def __new__(cls, *args: object, **kwargs: object) -> "Functional":
        return keras.Model.__new__(cls, *args, **kwargs)


class Sequential(keras.Sequential, Model):
    """`keras.Sequential`, with the `fit`, `evaluate` and `predict` of our `Model`. What it saves loads in plain Keras.

    Args:
        layers: In the order in which they run.
        trainable: False freezes them all.
        name: The model's.
    """


# A saved model names its class by module. With these it names Keras's own, and loads without fastvision.
Functional.__module__, Sequential.__module__ = private.Functional.__module__, "keras"
