"""From what a transform returns back to pictures in levels of 255."""

import inspect
import random
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
from PIL import Image

from fastvision.frameworks import is_tensor
from fastvision.structures import leaves

Normalisation = tuple[np.ndarray, np.ndarray]  # mean and standard deviation


def spread_over(length: int, count: int, seed: int = 0) -> list[int]:
    """Up to `count` different indices below `length`, chosen by `seed`."""
    return random.Random(seed).sample(range(length), min(count, length))


def _reachable(value: Any, seen: set[int]) -> Iterator[Any]:
    if id(value) in seen or isinstance(value, type | ModuleType | str | int | float):
        return
    seen.add(id(value))
    yield value
    if isinstance(value, FunctionType):
        variables = inspect.getclosurevars(value)
        parts: Any = [*variables.nonlocals.values(), *variables.globals.values()]
    else:
        parts = value if isinstance(value, list | tuple | dict) else getattr(value, "__dict__", {})
    for part in parts.values() if isinstance(parts, dict) else parts:
        yield from _reachable(part, seen)


def normalisation_of(transform: Any) -> Normalisation:
    """The mean and standard deviation of a Normalize anywhere in `transform`, also in a preset object or a function."""
    step = next((part for part in _reachable(transform, set()) if type(part).__name__ == "Normalize"), None)
    return (np.ravel(np.asarray(step.mean)), np.ravel(np.asarray(step.std))) if step else (np.zeros(1), np.ones(1))


def pictures_in(output: Any, normalisation: Normalisation) -> list[np.ndarray]:
    """Each view in a transform's `output` as height x width x channels floats, with `normalisation` undone."""
    pictures = []
    for part in leaves(output):
        if isinstance(part, Image.Image):
            part = np.asarray(part.convert("RGB") if part.mode in ("P", "1") else part)
        elif is_tensor(part) and part.ndim >= 3:
            part = (part.float() if part.is_floating_point() else part).movedim(-3, -1).numpy(force=True)
        if isinstance(part, np.ndarray) and part.ndim >= 2:
            levels = np.atleast_3d(part).astype(np.float32)
            if part.dtype.kind == "f":
                levels = (levels * normalisation[1] + normalisation[0]) * 255
            pictures += list(levels.reshape(-1, *levels.shape[-3:]))
    if not pictures:
        raise ValueError(f"The transform returned a {type(output).__name__}, with no image, tensor or array in it")
    return pictures
