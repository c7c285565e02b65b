"""Keras's `fit` in several processes. Keras's own loop is wrong under a strategy, so the ranks run this one."""

import inspect
import warnings
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras.src.trainers import data_adapters
from keras.src.trainers.data_adapters import array_slicing

from fastvision import machine, ranks
from fastvision.loaders import Loader
from fastvision.train.attributes import attributes_of, restore_attributes
from fastvision.train.tf import jobs
from fastvision.train.tf.feeding import first_batch
from fastvision.train.tf.groups import Group
from fastvision.train.tf.steps import synchronised

_PROBED_SAMPLES = 7


def fit_model(
    model: Any, x: Any = None, *, num_processes: Any = 1, cores_per_process: int | None = None, **given: Any
) -> Any:
    bound = inspect.signature(keras.Model.fit).bind(model, x, **given)
    bound.apply_defaults()
    options = bound.arguments
    count = jobs.process_count(num_processes, cores_per_process)
    if not count:
        machine.keep_freed_memory()
        loaders = {name: data.to_tf_dataset() for name, data in options.items() if isinstance(data, Loader)}
        return keras.Model.fit(**options | loaders)
    model._assert_compile_called("fit")
    if model.run_eagerly:
        raise ValueError("run_eagerly=True works in one process only")
    training, validation, example = _datasets(options)
    _prepare(model, example)
    callbacks = options["callbacks"]
    callbacks = list(getattr(callbacks, "callbacks", callbacks) or [])
    kept = (
        "epochs",
        "initial_epoch",
        "steps_per_epoch",
        "validation_steps",
        "validation_freq",
        "verbose",
        "class_weight",
    )
    arguments = model, training, validation, callbacks, {name: options[name] for name in kept}
    history_attributes, *attributes = jobs.run(_Loop.run, arguments, count, cores_per_process)
    history = model.history = keras.callbacks.History()
    for callback, state in zip([history, *callbacks], [history_attributes, *attributes], strict=True):
        restore_attributes(callback, state)
    history.set_model(model)
    return history


def _datasets(options: dict[str, Any]) -> tuple[Any, Any, Any]:
    """For training and validation, and a first batch."""
    data, validation = (options["x"], options["y"], options["sample_weight"]), options["validation_data"]
    if options["validation_split"] and validation is None:
        data, validation = array_slicing.train_validation_split(data, options["validation_split"])
    if ranks.current_place().world_size > 1:
        tf.random.set_seed(0)  # so that every machine shuffles arrays alike
    first = None
    if isinstance(data[0], Iterator):  # a look at it would use up a batch
        first = next(data[0])
        data = chain([first], data[0]), *data[1:]
    training = _dataset(data, options["batch_size"], options["shuffle"])
    if validation is not None:
        parts = keras.utils.unpack_x_y_sample_weight(validation)
        validation = _dataset(parts, options["validation_batch_size"] or options["batch_size"], False)
    first = first_batch(training) if first is None else first
    return training, validation, tf.nest.map_structure(lambda field: field[:_PROBED_SAMPLES], first)


def _dataset(data: tuple[Any, ...], batch_size: int | None, shuffle: bool) -> Any:
    x, y, sample_weight = data
    if not isinstance(x, Loader):
        return data_adapters.get_data_adapter(x, y, sample_weight, batch_size, shuffle=shuffle).get_tf_dataset()
    if y is not None or sample_weight is not None:
        raise ValueError("A Loader brings its own targets and weights. Leave out y and sample_weight.")
    return x


def _prepare(model: Any, batch: Any) -> None:
    """Builds the model, and checks that its loss is a mean over samples: the ranks' losses are averaged."""
    if not model.built:
        model(keras.utils.unpack_x_y_sample_weight(batch)[0])
    size = len(tf.nest.flatten(batch)[0])
    if model.loss is None or size < 2 or type(model).train_step is not keras.Model.train_step:
        return

    def loss_of(start: int, stop: int) -> float:
        part = tf.nest.map_structure(lambda field: tf.convert_to_tensor(field[start:stop]), batch)
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(part)
        return float(model._compute_loss(x, y, model(x), sample_weight, training=False))

    whole, again, half = loss_of(0, size), loss_of(0, size), size // 2
    of_parts = (loss_of(0, half) * half + loss_of(half, size) * (size - half)) / size
    is_coarse = any(layer.compute_dtype.endswith("16") for layer in model._flatten_layers())
    model.reset_metrics()
    if whole == again and not np.isclose(of_parts, whole, 2e-2 if is_coarse else 1e-4, 1e-6):
        raise ValueError(
            f"The loss of a batch ({whole:.6g}) is not the mean of its halves' ({of_parts:.6g}), so several processes "
            "would train differently from one. Use a loss that averages over the samples, or num_processes=1."
        )


class _Loop:
    """Callbacks run on rank 0, and the others take over what they change."""

    def __init__(self, group: Group, model: Any, options: dict[str, Any]) -> None:
        self._group, self._model, self._options = group, model, options
        self._train, self._test = (
            synchronised(step, group, model.jit_compile) for step in (model.train_step, model.test_step)
        )
        self._optimizers = [value for value in vars(model).values() if isinstance(value, keras.optimizers.Optimizer)]
        if (
            model.optimizer is not None
            and not model.optimizer.built
            and type(model).train_step is keras.Model.train_step
        ):
            model.optimizer.build(model.trainable_variables)
        self._batches: Iterator[Any] | None = None
        self._taken = 0

    @staticmethod
    def run(
        group: Group, model: Any, training: Any, validation: Any, callbacks: list[Any], options: dict[str, Any]
    ) -> Any:
        if options["class_weight"]:
            training = data_adapters.get_data_adapter(training, class_weight=options["class_weight"]).get_tf_dataset()
        is_first, verbose, length = group.place.rank == 0, options["verbose"], int(training.cardinality())
        steps = options["steps_per_epoch"] or (length if length > 0 else None)
        listed = keras.callbacks.CallbackList(
            list(callbacks) * is_first,
            True,
            is_first and verbose != 0,
            model,
            verbose=verbose,
            epochs=options["epochs"],
            steps=steps,
        )
        _Loop(group, model, options)._fit(training, validation, listed)
        left_behind = keras.Model, keras.optimizers.Optimizer
        return [attributes_of(callback, left_behind) for callback in (model.history, *callbacks)]

    def _fit(self, training: Any, validation: Any, callbacks: Any) -> None:
        model, options, logs = self._model, self._options, None
        model.stop_training = False
        callbacks.on_train_begin()
        (first_epoch,) = self._group.from_first([model._initial_epoch or options["initial_epoch"]])
        for epoch in range(int(first_epoch), options["epochs"]):
            model.reset_metrics()
            callbacks.on_epoch_begin(epoch)
            jobs.take_from_first(
                self._group, [*model.weights, *(part for optimizer in self._optimizers for part in optimizer.variables)]
            )
            logs = self._train_epoch(training, callbacks)
            frequency = options["validation_freq"]
            if validation is not None and (
                epoch + 1 in frequency if isinstance(frequency, list) else (epoch + 1) % frequency == 0
            ):
                logs |= {f"val_{name}": value for name, value in self._validate(validation, callbacks).items()}
            callbacks.on_epoch_end(epoch, logs)
            if self._should_stop():
                break
        if model.optimizer is not None and options["epochs"] > 0:
            model.optimizer.finalize_variable_values(model.trainable_weights)
        callbacks.on_train_end(logs)
        jobs.take_from_first(self._group, model.weights)

    def _should_stop(self) -> bool:
        """Also takes over the learning rates."""
        inner = [getattr(optimizer, "inner_optimizer", optimizer) for optimizer in self._optimizers]
        rates = [
            optimizer._learning_rate for optimizer in inner if isinstance(optimizer._learning_rate, keras.Variable)
        ]
        stops, *values = self._group.from_first([float(self._model.stop_training), *(rate.value for rate in rates)])
        for rate, value in zip(rates, values, strict=True):
            rate.assign(value)
        self._model.stop_training = bool(stops)
        return bool(stops)

    def _epoch_batches(self, training: Any) -> Iterator[Any]:
        steps = self._options["steps_per_epoch"]
        if not steps:
            yield from training
            return
        if self._batches is None or self._taken == training.cardinality():
            self._batches, self._taken = iter(training), 0
        expected = self._taken + steps
        for batch in islice(self._batches, steps):
            self._taken += 1
            yield batch
        if self._taken < expected:
            warnings.warn(f"The data ran out before steps_per_epoch={steps}, which ended the epoch.", stacklevel=2)
            self._batches = None

    def _train_epoch(self, training: Any, callbacks: Any) -> dict[str, Any]:
        logs: Any = {}
        for step, batch in enumerate(self._epoch_batches(training)):
            if not self._model.stop_training:
                callbacks.on_train_batch_begin(step)
            if self._should_stop():
                break
            logs = self._train(batch)
            callbacks.on_train_batch_end(step, logs)
        return self._results(logs)

    def _validate(self, validation: Any, callbacks: Any) -> dict[str, Any]:
        logs: Any = {}
        callbacks.on_test_begin()
        jobs.take_from_first(self._group, self._model.weights)  # a callback may have swapped in their average
        self._model.reset_metrics()
        for step, batch in enumerate(islice(validation, self._options["validation_steps"])):
            callbacks.on_test_batch_begin(step)
            logs = self._test(batch)
            callbacks.on_test_batch_end(step, logs)
        results = self._results(logs)
        callbacks.on_test_end(results)
        return results

    def _results(self, logs: Any) -> dict[str, Any]:
        results = self._model._get_metrics_result_or_logs(logs)
        return {name: np.asarray(value).tolist() for name, value in results.items()}
