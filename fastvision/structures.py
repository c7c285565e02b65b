"""Walking samples and batches, which are nested mappings, lists and tuples."""

import copy
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any


def leaves(value: Any) -> list[Any]:
    if isinstance(value, Mapping | list | tuple):
        return [leaf for part in (value.values() if isinstance(value, Mapping) else value) for leaf in leaves(part)]
    return [value]


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, MutableMapping):
        mapped = copy.copy(value)
        mapped.update({key: map_leaves(function, part) for key, part in value.items()})
        return mapped
    if isinstance(value, list | tuple):
        parts = [map_leaves(function, part) for part in value]
        return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)
    return function(value)
