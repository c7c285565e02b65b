"""Keras's `fit`, `evaluate` and `predict`, on several processes and with Loaders. `fastvision.train` calls these."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from fastvision.loaders import Loader
from fastvision.train import launch
from fastvision.train.tf import cluster_callbacks
from fastvision.train.tf.keras_steps import DividedSteps, has_divided_steps
from fastvision.train.tf.scope import dataset_of, open_scope

Options = dict[str, Any]


def fit_model(
    model: keras.Model,
    x: object = None,
    y: object = None,
    *,
    num_processes: launch.ProcessCount = 1,
    cores_per_process: int | None = None,
    **options: Any,
) -> keras.callbacks.History:
    """Calls the model's `fit`.

    Args:
        model: A compiled one.
        x: A Loader, or anything that `fit` takes.
        y: The targets. If `x` brings its own, this is the validation data.
        num_processes: How many processes, or GPUs, share each batch.
        cores_per_process: Physical cores for each process.
        **options: The other arguments of `fit`.
    """
    if y is not None and not hasattr(y, "shape") and not _is_arrays(x):
        if options.get("validation_data") is not None:
            raise ValueError("The validation data is given twice. Leave out validation_data, or the third argument.")
        y, options["validation_data"] = None, y
    return run_fit(model.fit, model, options | {"x": x, "y": y}, num_processes, cores_per_process)


def _is_arrays(data: object) -> bool:
    """As against a source of batches."""
    return all(hasattr(leaf, "shape") or np.isscalar(leaf) or leaf is None for leaf in keras.tree.flatten(data))


def evaluate_model(
    model: keras.Model,
    x: object = None,
    y: object = None,
    *,
    num_processes: launch.ProcessCount = 1,
    cores_per_process: int | None = None,
    **options: Any,
) -> float | list[float] | dict[str, float]:
    """Calls the model's `evaluate`.

    Args:
        model: A compiled one.
        x: A Loader, or anything that `evaluate` takes.
        y: The targets, unless `x` brings its own.
        num_processes: How many processes, or GPUs, share each batch.
        cores_per_process: Physical cores for each process.
        **options: The other arguments of `evaluate`.
    """
    return run_evaluate(model.evaluate, model, options | {"x": x, "y": y}, num_processes, cores_per_process)


def predict_model(
    model: keras.Model,
    x: object,
    *,
    num_processes: launch.ProcessCount = 1,
    cores_per_process: int | None = None,
    **options: Any,
) -> Any:
    """Calls the model's `predict`. For a Loader of (image, path), it returns the outputs and the path of each.

    Args:
        model: It need not be compiled.
        x: A Loader, or anything that `predict` takes.
        num_processes: How many processes, or GPUs, share each batch.
        cores_per_process: Physical cores for each process.
        **options: The other arguments of `predict`.
    """
    return run_predict(model.predict, model, options | {"x": x}, num_processes, cores_per_process)


def run_fit(
    fit: Callable[..., keras.callbacks.History],
    model: keras.Model,
    options: Options,
    num_processes: launch.ProcessCount,
    cores_per_process: int | None,
) -> keras.callbacks.History:
    """Calls `fit(**options)`, a method of the model, with its steps divided."""
    if isinstance(options["x"], Loader):
        options = options | {"shuffle": False}  # or Keras warns that it cannot shuffle a dataset
    with _divided(model, options, {"x": "train", "validation_data": "test"}, num_processes, cores_per_process) as own:
        return fit(**own)


def run_evaluate(
    evaluate: Callable[..., Any],
    model: keras.Model,
    options: Options,
    num_processes: launch.ProcessCount,
    cores_per_process: int | None,
) -> Any:
    """Calls `evaluate(**options)`, a method of the model, with its steps divided."""
    if _is_alone(num_processes, cores_per_process):
        return evaluate(**_with_datasets(options, ["x"]))
    with _divided(model, options, {"x": "test"}, num_processes, cores_per_process) as own:
        return evaluate(**own)


def run_predict(
    predict: Callable[..., Any],
    model: keras.Model,
    options: Options,
    num_processes: launch.ProcessCount,
    cores_per_process: int | None,
) -> Any:
    """Calls `predict(**options)`, a method of the model, with its steps divided, and keeps a Loader's paths."""

    def run(own: Options) -> Any:
        if isinstance(options["x"], Loader) and _has_paths(own["x"]):
            return _with_paths(predict, own)
        return predict(**own)

    if _is_alone(num_processes, cores_per_process):
        return run(_with_datasets(options, ["x"]))
    with _divided(model, options, {"x": "predict"}, num_processes, cores_per_process) as own:
        return run(own)


def _is_alone(num_processes: launch.ProcessCount, cores_per_process: int | None) -> bool:
    """Also on a cluster, where a script may evaluate on one of the machines only."""
    launch.check_counts(num_processes, cores_per_process)
    return num_processes == 1 and cores_per_process is None


def _loaders(options: Options, names: list[str]) -> dict[str, Loader]:
    if isinstance(options["x"], Loader) and any(options.get(name) is not None for name in ("y", "sample_weight")):
        raise ValueError("A Loader brings its own targets and weights. Leave out y and sample_weight.")
    return {name: options[name] for name in names if isinstance(options.get(name), Loader)}


def _with_datasets(options: Options, names: list[str]) -> Options:
    return options | {name: dataset_of(loader) for name, loader in _loaders(options, names).items()}


@contextmanager
def _divided(
    model: keras.Model,
    options: Options,
    phases: dict[str, str],
    num_processes: launch.ProcessCount,
    cores_per_process: int | None,
) -> Iterator[Options]:
    """Yields the arguments for Keras. `phases` says which of them hold data, and for what."""
    loaders = _loaders(options, list(phases))
    if has_divided_steps(model) or (model.run_eagerly and num_processes == "auto"):
        yield _with_datasets(options, list(phases))
        return
    with open_scope(num_processes, cores_per_process) as scope:
        cluster = scope.cluster
        # Each machine predicts from whole batches, as it needs all paths.
        sharded = {phases[name] for name in loaders} - {"predict"}
        own = options | {name: dataset_of(loader, cluster, phases[name] in sharded) for name, loader in loaders.items()}
        if scope.replicas is None:
            yield own
            return
        steps = DividedSteps(model, scope.replicas, sharded)
        if cluster:
            given = options.get("callbacks")
            callbacks = keras.tree.flatten(getattr(given, "callbacks", given) or [])
            own["callbacks"] = cluster_callbacks.on_first_machine(callbacks, model, steps, cluster)
            if cluster.place.rank:
                own["verbose"] = 0
            if "train" in phases.values():  # so that every machine shuffles arrays alike
                keras.utils.set_random_seed(cluster.broadcast_object(random.getrandbits(31), "share a seed"))
        with steps.installed():
            yield own


def _has_paths(dataset: tf.data.Dataset) -> bool:
    spec = dataset.element_spec
    return isinstance(spec, tuple) and len(spec) == 2 and getattr(spec[1], "dtype", None) == tf.string


def _with_paths(predict: Callable[..., Any], options: Options) -> tuple[Any, list[str]]:
    """The paths come from the very batches that were predicted, as a Loader may shuffle, or drop bad samples."""
    batches: list[np.ndarray] = []

    def images_of(images: Any, paths: tf.Tensor) -> Any:
        tf.numpy_function(batches.append, [paths], [])
        return (images,)

    outputs = predict(**options | {"x": options["x"].map(images_of)})
    paths = [path.decode(errors="surrogateescape") for batch in batches for path in batch]
    return outputs, paths[: keras.tree.flatten(outputs)[0].shape[0]]  # Keras may have read ahead, and then stopped
