"""Puts the data-parallel step under Keras's own `fit`, `evaluate` and `predict`, which do all else."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any
from weakref import WeakKeyDictionary

import keras
import tensorflow as tf

from fastvision.train.tf import private, traces
from fastvision.train.tf.replicas import Replicas
from fastvision.train.tf.step import ParallelStep

_PHASES = "train", "test", "predict"


def has_divided_steps(model: keras.Model) -> bool:
    """Whether one of our loops is running on the model."""
    return "make_train_function" in vars(model)


class DividedSteps:
    """Stands in for a model's `make_train_function` and its like, which callbacks also call after they recompile.

    Args:
        model: The user's own.
        replicas: Where the divided work runs.
        sharded: The phases in which a cluster's machine reads only its part of each batch.

    Attributes:
        is_paused: While it is set, steps run undivided.
    """

    def __init__(self, model: keras.Model, replicas: Replicas, sharded: Collection[str]) -> None:
        self._model, self._replicas, self._sharded = model, replicas, sharded
        self._steps: dict[str, ParallelStep] = {}
        self._stock_functions = WeakKeyDictionary[Callable[..., Any], object]()  # by ours, which stand in for them
        self.is_paused = False

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Divides the model's steps for the block."""
        model, names = self._model, [f"make_{phase}_function" for phase in _PHASES]
        for name in names:
            if getattr(type(model), name) is not getattr(keras.Model, name):
                raise ValueError(f"{type(model).__name__} has its own {name}, which works in one process only")
        # A mirrored model has other variables in the block, so no trace holds both inside and outside it.
        is_mirrored = model.distribute_strategy is not tf.distribute.get_strategy()
        try:
            for phase, name in zip(_PHASES, names, strict=True):
                vars(model)[name] = partial(self._make_function, phase)
                if is_mirrored:
                    vars(model)[f"{phase}_function"] = None
            with private.without_strategy(model):
                yield
        finally:
            for phase, name in zip(_PHASES, names, strict=True):
                vars(model).pop(name, None)
                function = getattr(model, f"{phase}_function")
                if function in self._stock_functions:
                    vars(model)[f"{phase}_function"] = None if is_mirrored else self._stock_functions[function]

    def variables(self) -> dict[int, tf.Variable]:
        """Those that the training step uses on a cluster, by their identity."""
        return self._steps["train"].variables if "train" in self._steps else {}

    def _make_function(self, phase: str, force: bool = False) -> None:
        model = self._model
        if getattr(model, f"{phase}_function") in self._stock_functions and not force:
            return
        if model.run_eagerly:
            raise ValueError("run_eagerly=True works in one process only")
        getattr(keras.Model, f"make_{phase}_function")(model, force)
        stock = getattr(model, f"{phase}_function")  # Keras keeps it until the next `compile`
        step, jit_compile = getattr(model, f"{phase}_step"), bool(model.jit_compile)
        # On a cluster each `fit` sets a new global seed, which restarts an old trace's draws.
        kept = None if self._replicas.cluster else traces.kept_with(stock)
        divided = self._steps[phase] = ParallelStep(step, self._replicas, jit_compile, phase in self._sharded, kept)
        undivided = tf.function(step, autograph=False, reduce_retracing=True, jit_compile=jit_compile)

        def on_batch(batch: Any) -> Any:
            # tf.data carries an input that is None as an empty Optional.
            batch = keras.tree.map_structure(
                lambda part: None if isinstance(part, tf.experimental.Optional) else part, batch
            )
            return undivided(batch) if self.is_paused else divided(batch)

        function = partial(_predict, on_batch) if phase == "predict" else partial(_execute, on_batch, model)
        self._stock_functions[function] = stock
        setattr(model, f"{phase}_function", function)


def _execute(on_batch: Callable[[Any], Any], model: keras.Model, batches: Iterator[Any]) -> Any:
    logs = [on_batch(batch) for batch in islice(batches, model.steps_per_execution)]
    if not logs:
        raise StopIteration  # which tells Keras that the data has ended
    return logs[-1]


def _predict(on_batch: Callable[[Any], Any], batches: Sequence[Any]) -> Any:
    outputs = list(map(on_batch, batches))
    return keras.tree.map_structure(_joined, *outputs) if len(outputs) > 1 else outputs[0]


def _joined(*parts: tf.Tensor) -> tf.Tensor:
    if isinstance(parts[0], tf.SparseTensor):
        return tf.sparse.concat(0, parts)
    return tf.concat(parts, 0) if parts[0].shape.rank else tf.stack(parts)
