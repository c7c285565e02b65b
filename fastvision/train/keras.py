"""Keras's `Model` and `Sequential`, whose `fit` takes `num_processes`. See docs/tensorflow.md."""

import inspect
from typing import Any

from fastvision.frameworks import require

_keras: Any = require("keras")

from keras.src.models import functional, model  # noqa: E402

from fastvision.train.tf.fitting import fit_model  # noqa: E402


class _Fit:
    def fit(self, *args: Any, num_processes: int | str = 1, cores_per_process: int | None = None, **kwargs: Any) -> Any:
        """Keras's `fit`, in pinned processes. The batch size stays the global one."""
        arguments = inspect.signature(_keras.Model.fit).bind(self, *args, **kwargs).arguments
        del arguments["self"]
        return fit_model(self, num_processes=num_processes, cores_per_process=cores_per_process, **arguments)


class Model(_Fit, _keras.Model):
    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        is_functional = cls is Model and model.functional_init_arguments(args, kwargs)
        return _keras.Model.__new__(Functional if is_functional else cls, *args, **kwargs)


class Functional(functional.Functional, Model):
    """What `Model(inputs, outputs)` makes."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return _keras.Model.__new__(cls, *args, **kwargs)


class Sequential(_keras.Sequential, Model):
    pass


# A saved model names its class by module. With these it names Keras's own, and loads without fastvision.
Functional.__module__, Sequential.__module__ = functional.__name__, "keras"
