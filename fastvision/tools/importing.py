"""Loading a user's `module:name`, with the imports of their own files changed to one package's transforms."""

import builtins
import functools
import importlib
import os
import runpy
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

_INSTALLED = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))
_LIBRARIES = tuple(os.path.join(folder, "") for folder in (*_INSTALLED, str(Path(__file__).parents[1])))


def is_reference(text: str) -> bool:
    """Whether `text` is module:name or file.py:name, and not an existing path."""
    module, _, name = text.rpartition(":")
    return bool(module) and all(map(str.isidentifier, name.split("."))) and not os.path.exists(text)


def changed(module: Any, **names: Any) -> ModuleType:
    """A copy of `module`, with some `names` replaced."""
    copy = ModuleType(module.__name__)
    vars(copy).update(vars(module), __getattr__=functools.partial(getattr, module), **names)
    return copy


def load(reference: str, transforms: Any = None) -> Any:
    """The object that a user names.

    Args:
        reference: module:name, whose module is found from the current folder; or file.py:name.
        transforms: What the user's own files get when they import torchvision's or our transforms. With it, each call
            runs them anew.
    """
    location, _, name = reference.rpartition(":")
    is_file = location.endswith(".py")
    with _imports(transforms, os.path.abspath(os.path.dirname(location) if is_file else ".")):
        try:
            names = runpy.run_path(location) if is_file else vars(importlib.import_module(location))
        except Exception as error:
            raise ImportError(f"Cannot load {location}: {type(error).__name__}: {error}") from error
    first, *others = name.split(".")
    try:
        return functools.reduce(getattr, others, names[first])
    except (KeyError, AttributeError):
        raise ImportError(f"{location} has no {name}") from None


def _is_users(names: Any) -> bool:
    file = (names or {}).get("__file__") or ""
    return os.path.isfile(file) and not os.path.abspath(file).startswith(_LIBRARIES)


@contextmanager
def _imports(transforms: Any, folder: str) -> Iterator[None]:
    original, before = builtins.__import__, set(sys.modules)

    def swapping(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        module, (package, *inside) = original(name, globals, locals, fromlist, level), name.split(".")
        if not transforms or level or package not in ("torchvision", "fastvision") or not _is_users(globals):
            return module
        if not (fromlist and inside):
            return changed(module, transforms=transforms)
        if inside[0] != "transforms":
            return module
        # The other submodules hold classes that the package itself has too.
        return functools.reduce(getattr, [part for part in inside if part in ("v2", "functional")], transforms)

    builtins.__import__ = swapping
    sys.path.insert(0, folder)
    try:
        yield
    finally:
        builtins.__import__ = original
        sys.path.remove(folder)
        for name in sys.modules.keys() - before if transforms else ():
            if _is_users(getattr(sys.modules[name], "__dict__", None)):
                del sys.modules[name]
