"""The objects that a user's dataset can get at: its attributes, and what its code names. No code of theirs is run."""

import functools
import gc
import heapq
import sys
import sysconfig
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count, islice
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_MAX_OBJECTS = 20_000
_MAX_ITEMS = 256  # of a container: a longer one holds samples
_PLAIN = (str, bytes, int, float, type(None), np.ndarray, np.generic, ModuleType, set, frozenset, PurePath)
_CONTAINERS = (dict, list, tuple, deque)
_LIBRARY_FOLDERS = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


def reachable(*roots: Any) -> Iterator[tuple[Any, Any]]:
    """Each object and the instance that holds it, in an order that a pickled copy has too.

    What lies in long containers comes last, or annotations would use up the walk before it reaches the transforms.
    """
    turns = count()
    waiting: list[tuple[int, int, Sequence[Any], Any]] = [(1, next(turns), roots, None)]
    seen: dict[int, Any] = {}
    while waiting and len(seen) < _MAX_OBJECTS:
        crowding, _, values, holder = heapq.heappop(waiting)
        for value in values:
            kind = type(value)
            if id(value) in seen or issubclass(kind, _PLAIN):
                continue
            seen[id(value)] = value
            yield value, holder
            if issubclass(kind, _CONTAINERS) and (items := list(islice(_items(value), _MAX_ITEMS))):
                heapq.heappush(waiting, (crowding * len(items), next(turns), items, holder))
            if kind not in (dict, list, tuple):
                heapq.heappush(waiting, (crowding, next(turns), referents(value), value))


def _items(container: Any) -> Iterator[Any]:
    kind = next(kind for kind in _CONTAINERS if issubclass(type(container), kind))
    return iter(dict.values(container)) if kind is dict else kind.__iter__(container)  # type: ignore[attr-defined]


def referents(value: Any) -> list[Any]:
    """What an object that is no plain container refers to. Of code, only the user's own is looked into."""
    if type(value) is FunctionType:
        return _used_by(value)
    if issubclass(type(value), type):
        return [*vars(value).values(), *value.__bases__] if _is_users(value.__module__) else []
    if type(value) in (staticmethod, classmethod):
        return [value.__func__]
    if type(value) is functools.partial:
        return [value.func, value.args, value.keywords]
    attributes: dict[str, Any] = {}
    with suppress(AttributeError):
        attributes = object.__getattribute__(value, "__dict__")
    is_container = issubclass(type(value), _CONTAINERS)
    in_slots = [] if is_container else [each for each in gc.get_referents(value) if each is not attributes]
    return [*attributes.values(), *in_slots]


def _used_by(function: FunctionType) -> list[Any]:
    used = [*(function.__closure__ or ()), function.__defaults__, function.__kwdefaults__]
    if not _is_users(function.__module__):
        return used
    names = _names_in(function.__code__)
    named = [function.__globals__[name] for name in names if name in function.__globals__]
    modules = [each for each in named if type(each) is ModuleType and _is_users(each.__name__)]
    return used + named + [vars(module)[name] for module in modules for name in names if name in vars(module)]


def _names_in(code: CodeType) -> list[str]:
    return [*code.co_names, *(name for each in code.co_consts if type(each) is CodeType for name in _names_in(each))]


def _is_users(module_name: object) -> bool:
    package = str(module_name).partition(".")[0]
    if package == "fastvision" or package in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(str(module_name)), "__file__", None) or ""
    return package == "__main__" or not file.startswith(_LIBRARY_FOLDERS)
