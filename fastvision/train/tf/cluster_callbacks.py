"""Keras callbacks on a cluster: they run on rank 0, and the other machines take over what they change."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import keras

from fastvision.train.tf import private
from fastvision.train.tf.collectives import Cluster
from fastvision.train.tf.keras_steps import DividedSteps

_HOOKS = [
    "on_epoch_begin",
    "on_epoch_end",
    *(
        f"on_{phase}{unit}_{edge}"
        for phase in ("train", "test", "predict")
        for unit in ("", "_batch")
        for edge in ("begin", "end")
    ),
]
_BEFORE_WEIGHTS_ARE_USED = "on_train_batch_begin", "on_test_batch_begin", "on_predict_batch_begin", "on_train_end"
_FLAGS = "stop_training", "stop_evaluating", "stop_predicting"


class _Changes(NamedTuple):
    flags: list[bool]
    resumed_epoch: int | None
    trainable: list[bool] | None  # of each layer and then each weight, if the steps are to be traced again
    compile_config: dict[str, Any] | None


def on_first_machine(
    callbacks: Sequence[keras.callbacks.Callback], model: keras.Model, steps: DividedSteps, cluster: Cluster
) -> list[keras.callbacks.Callback]:
    """The callbacks to give to this machine's Keras loop in place of the user's."""
    if not cluster.broadcast_object(bool(callbacks), "start a Keras loop"):
        return []
    follower = _Follower(model, steps, cluster)
    first, last = keras.callbacks.Callback(), keras.callbacks.Callback()
    for hook in _HOOKS:
        setattr(first, hook, follower.before_callbacks)
        setattr(last, hook, partial(follower.after_callbacks, hook))
    return [first, last] if cluster.place.rank else [first, *callbacks, last]


class _Follower:
    def __init__(self, model: keras.Model, steps: DividedSteps, cluster: Cluster) -> None:
        self._model, self._steps, self._cluster = model, steps, cluster

    def before_callbacks(self, *args: object, **kwargs: object) -> None:
        self._steps.is_paused = True  # an `evaluate` that a callback calls has no other machine to share it
        self._functions = self._model.train_function, self._model.test_function
        self._metrics = self._model.metrics

    def after_callbacks(self, hook: str, *args: object, **kwargs: object) -> None:
        model, cluster = self._model, self._cluster
        self._steps.is_paused = False
        changes = cluster.broadcast_object(self._changes(), f"follow the callbacks' {hook}")
        for name, value in zip(_FLAGS, changes.flags, strict=True):
            setattr(model, name, value)
        private.set_resumed_epoch(model, changes.resumed_epoch)
        if changes.trainable is not None:
            failure = self._trace_again(changes) if cluster.place.rank else None
            if failure := next(filter(None, cluster.all_gather_object(failure, "compile again")), None):
                raise ValueError(
                    "A callback has compiled the model again, and the other machines could not follow. Register its "
                    f"losses and metrics with keras.saving.register_keras_serializable. {failure}"
                )
        if hook in _BEFORE_WEIGHTS_ARE_USED:
            variables = {id(variable.value): variable.value for variable in model.variables} | self._steps.variables()
            cluster.broadcast_variables(list(variables.values()))

    def _changes(self) -> _Changes:
        model = self._model
        is_compiled = model.compiled and bool(self._metrics) and model.metrics[0] is not self._metrics[0]
        is_retraced = is_compiled or model.train_function is not self._functions[0]
        return _Changes(
            [getattr(model, name, False) for name in _FLAGS],
            private.resumed_epoch(model),
            [part.trainable for part in self._parts()] if is_retraced else None,
            model.get_compile_config() if is_compiled else None,
        )

    def _parts(self) -> list[keras.Layer | keras.Variable]:
        """Outer layers first, as each sets the flags of all that is inside it."""
        weights = sorted(self._model.weights, key=lambda weight: weight.path)  # their own order follows the flags
        return [*private.all_layers(self._model), *weights]

    def _trace_again(self, changes: _Changes) -> str | None:
        """Returns what went wrong, if anything did."""
        try:
            for part, trainable in zip(self._parts(), changes.trainable or (), strict=True):
                part.trainable = trainable
            if changes.compile_config is not None:
                self._model.compile(**keras.saving.deserialize_keras_object(changes.compile_config))
        except (TypeError, ValueError) as error:
            return str(error)
        self._model.make_train_function(force=True)
        return None
