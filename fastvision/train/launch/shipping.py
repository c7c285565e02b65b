"""Pickling a job for the ranks, and their results for the caller."""

import importlib
import io
import pickle
import sys
import weakref
from collections.abc import Callable
from pathlib import Path
from types import FunctionType, ModuleType
from typing import IO, Any

from fastvision.frameworks import require

Reducer = Callable[[Any], Any]  # as a pickler's `reducer_override`

# The classes and functions that went by value: in the caller by their `id`, and in a rank the other way round.
_sent: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()
_received: dict[Any, int] = {}


def send(job: object, path: Path, reducer: Reducer | None = None) -> None:
    """Pickles a job, with the classes and functions of the caller's script or notebook by value.

    Args:
        job: What the ranks need.
        path: The file to write.
        reducer: Has the first word on each object.
    """
    definitions: dict[int, Any] = {}

    class Pickler(require("cloudpickle").Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, ModuleType) and type(value) is not ModuleType:  # such as torch.backends.cudnn
                return importlib.import_module, (value.__name__,)
            if reducer and (reduced := reducer(value)) is not NotImplemented:
                return reduced
            reduced = super().reducer_override(value)
            if reduced is not NotImplemented and isinstance(value, type | FunctionType):
                definitions[id(value)] = value
            return reduced

    with path.open("wb") as file:
        pickler = Pickler(file)
        try:
            pickler.dump(job)
        except (TypeError, pickle.PicklingError) as error:
            error.add_note(
                "The model, its data and callbacks are pickled for the training processes. Open files and connections "
                "where they are used instead of in __init__."
            )
            raise
        pickler.dump(dict(definitions))
    _sent.update(definitions)


def receive(file: IO[bytes]) -> Any:
    """The job that `send` wrote. The script's own names appear in `__main__`, where plain pickle looks for them.

    Args:
        file: The job's file.
    """
    unpickler = pickle.Unpickler(file)
    job = unpickler.load()
    for key, definition in unpickler.load().items():
        _received[definition] = key
        if definition.__module__ == "__main__" and definition.__qualname__.isidentifier():
            setattr(sys.modules["__main__"], definition.__qualname__, definition)
    return job


def dumps_for_caller(value: object) -> bytes:
    """Pickles a result. The caller's classes go back by reference, as a copy would overwrite their methods there.

    Args:
        value: A rank's result or exception.
    """

    class Pickler(require("cloudpickle").Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, type | FunctionType) and value in _received:
                return _original, (_received[value],)
            return super().reducer_override(value)

    file = io.BytesIO()
    Pickler(file).dump(value)
    return file.getvalue()


def _original(key: int) -> Any:
    return _sent[key]
