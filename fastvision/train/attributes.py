"""Bringing what a callback recorded in a training process back to the caller's own."""

import io
import pickle
from contextlib import suppress
from typing import Any

from fastvision.frameworks import require


def attributes_of(holder: Any, left_behind: tuple[type, ...]) -> dict[str, bytes]:
    """Those that pickle without reaching an instance of `left_behind`, such as the model or the trainer."""

    class Pickler(require("cloudpickle").Pickler):  # type: ignore[misc]
        def persistent_id(self, value: Any) -> None:
            if isinstance(value, left_behind):
                raise pickle.PicklingError

    pickled = {}
    for name, value in vars(holder).items():
        with suppress(Exception):
            Pickler(file := io.BytesIO()).dump(value)
            pickled[name] = file.getvalue()
    return pickled


def restore_attributes(holder: Any, pickled: dict[str, bytes]) -> None:
    for name, content in pickled.items():
        with suppress(Exception):
            value, own = pickle.loads(content), getattr(holder, name, None)
            if type(own) is list and type(value) is list:
                own[:] = value  # the user may hold the list rather than the callback
            elif not callable(own):
                vars(holder)[name] = value
