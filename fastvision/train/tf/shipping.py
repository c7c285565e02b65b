"""Sending Keras objects to other processes, and their trained state back."""

import copy
import io
import pickle
import warnings
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

import cloudpickle
import keras
import numpy as np
import tensorflow as tf

from fastvision.loaders import Loader

Optimizer, Metric = keras.optimizers.Optimizer, keras.metrics.Metric
_TF_FUNCTION = type(tf.function(lambda: None))
_SETTINGS = Optimizer, Metric, keras.losses.Loss


def _is_keras(kind: Any) -> bool:
    """A function goes by where its code is, as Keras's wrappers take the names of what they wrap."""
    module = kind.__globals__.get("__name__") if isinstance(kind, FunctionType) else kind.__module__
    return (module or "").partition(".")[0] in ("keras", "tensorflow", "builtins")


def _custom_objects(value: Any, seen: set[int]) -> Iterator[Any]:
    """The user's own classes and functions in a model, which Keras would ask to have registered."""
    if id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, FunctionType):
        yield from [value] * (not _is_keras(value))
    elif isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _custom_objects(part, seen)
    elif not isinstance(value, type) and hasattr(type(value), "get_config"):
        yield from [type(value)] * (not _is_keras(type(value)))
        for part in vars(value).values():
            yield from _custom_objects(part, seen)


def _scope_for(value: Any) -> dict[str, Any]:
    return {
        name: custom
        for custom in _custom_objects(value, set())
        for name in (custom.__name__, keras.saving.get_registered_name(custom))
    }


def _load_model(
    saved: tuple[Callable[..., Any], tuple[Any, ...]], scope: dict[str, Any], extras: dict[str, Any]
) -> Any:
    with keras.saving.custom_object_scope(scope):
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Skipping variable loading for optimizer")  # `restore` follows
                model = saved[0](*saved[1])
        except Exception as error:
            error.add_note("A model reaches its processes as a saved one: give custom classes a get_config method.")
            raise
    for name, value in extras.items():  # what a custom `compile` has set
        if getattr(model, name, None) is None:
            setattr(model, name, value)
    return model


def _load_setting(config: Any, scope: dict[str, Any]) -> Any:
    return keras.saving.deserialize_keras_object(config, scope, safe_mode=False)


def _own_optimizer(model: Any) -> Any:
    return model.optimizer


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, on_data: Callable[[Any], Any]) -> None:
        super().__init__(file)
        self.stateful: list[Any] = []
        self._models: list[Any] = []
        self._on_data = on_data

    def persistent_id(self, value: Any) -> Any:
        return self._on_data(value) if isinstance(value, tf.data.Dataset | Loader) else None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, _TF_FUNCTION):  # it pickles by itself only before it is traced
            return _traceable, (value.python_function, value._jit_compile)
        models = list(self._models)
        if isinstance(value, keras.Layer | keras.Variable | Metric):
            for model in models:  # a copy of its own would not be trained
                if (at := next((at for at, part in enumerate(_parts(model)) if part is value), None)) is not None:
                    return _part, (model, at)
        if isinstance(value, keras.Model):
            return self._reduce_model(value)
        if isinstance(value, tf.Variable | Optimizer | Metric):
            self.stateful.append(value)
        if owner := next((model for model in models if getattr(model, "optimizer", None) is value), None):
            return _own_optimizer, (owner,)
        if isinstance(value, _SETTINGS):
            return _load_setting, (keras.saving.serialize_keras_object(value), _scope_for(value))
        if isinstance(value, keras.Variable) or (isinstance(value, keras.Layer) and value.weights):
            raise ValueError(f"{value.name} is not part of a model that the function gets. Put it in one.")
        if isinstance(value, keras.callbacks.Callback) and getattr(value, "_model", None) is not None:
            unbound = copy.copy(value)
            unbound._model = None
            return unbound.__reduce_ex__(5)
        return super().reducer_override(value)

    def _reduce_model(self, model: Any) -> Any:
        if not model.built:
            raise ValueError(f"The model {model.name} has no weights yet. Give it an Input, or call it once.")
        if any({*map(id, model.weights)} & {*map(id, other.weights)} for other in self._models):
            raise ValueError(f"The model {model.name} shares weights with another. Pass one model that holds both.")
        self._models.append(model)
        self.stateful.append(model)
        extras = {
            name: value
            for name, value in vars(model).items()
            if name[0] != "_" and name not in ("optimizer", "loss")
            if isinstance(value, Optimizer | keras.losses.Loss)
            or (isinstance(value, FunctionType) and not _is_keras(value))
        }
        return _load_model, (model.__reduce__(), _scope_for(model), extras)


def _traceable(function: Any, jit_compile: bool | None) -> Any:
    return tf.function(function, jit_compile=jit_compile)


def _parts(model: Any) -> list[Any]:
    return [*model._flatten_layers(include_self=False), *model.weights, *model._metrics]


def _part(model: Any, at: int) -> Any:
    return _parts(model)[at]


def pack(value: Any, on_data: Callable[[Any], Any]) -> tuple[bytes, list[Any]]:
    """The pickle, and the objects in it that training may change. A dataset is replaced by what `on_data` returns."""
    pickler = _Pickler(file := io.BytesIO(), on_data)
    pickler.dump(value)
    stateful = list(pickler.stateful)
    pickler.dump((stateful, states_of(stateful)))
    return file.getvalue(), stateful


def unpack(content: bytes, on_data: Callable[[Any], Any]) -> tuple[Any, list[Any]]:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, source: Any) -> Any:
            return on_data(source)

    unpickler = Unpickler(io.BytesIO(content))
    value, (stateful, states) = unpickler.load(), unpickler.load()
    restore(stateful, states)
    return value, stateful


def _trainables(holders: list[Any]) -> list[Any]:
    return [
        variable
        for holder in holders
        if isinstance(holder, tf.Variable | keras.Model)
        for variable in getattr(holder, "weights", [holder])
    ]


def _variables(holder: Any) -> list[Any]:
    return (
        [holder]
        if isinstance(holder, tf.Variable)
        else holder.weights
        if isinstance(holder, keras.Model)
        else holder.variables
    )


def _with_optimizers(holders: list[Any]) -> list[Any]:
    return [
        *holders,
        *(
            holder.optimizer
            for holder in holders
            if isinstance(holder, keras.Model) and getattr(holder, "optimizer", None)
        ),
    ]


def states_of(holders: list[Any]) -> list[tuple[list[np.ndarray], list[int] | None]]:
    """Each one's values, and for a built optimizer the numbers of the weights that it trains."""
    numbers = {id(variable): number for number, variable in enumerate(_trainables(holders))}

    def trained_by(holder: Any) -> list[int] | None:
        if not isinstance(holder, Optimizer) or not holder.built:
            return None
        trained = getattr(holder, "inner_optimizer", holder)._trainable_variables
        return (
            [numbers[id(variable)] for variable in trained]
            if all(id(variable) in numbers for variable in trained)
            else None
        )

    return [
        ([np.array(variable) for variable in _variables(holder)], trained_by(holder))
        for holder in _with_optimizers(holders)
    ]


def build(optimizer: Any, variables: list[Any]) -> None:
    """In the scope in which it was made."""
    with optimizer._distribution_strategy.scope():
        optimizer.build(variables)


def restore(holders: list[Any], states: list[tuple[list[np.ndarray], list[int] | None]]) -> None:
    trainables = _trainables(holders)
    for holder, (values, trained) in zip(_with_optimizers(holders), states, strict=True):
        if trained is not None and not holder.built:
            build(holder, [trainables[number] for number in trained])
        variables = _variables(holder)
        if len(variables) == len(values):
            for variable, value in zip(variables, values, strict=True):
                variable.assign(value)
        elif isinstance(holder, keras.Model):
            raise ValueError(f"The model {holder.name} has {len(variables)} weights, but its copy has {len(values)}")
        # Otherwise one side is an optimizer or metric that is not built yet, and so has no state.
