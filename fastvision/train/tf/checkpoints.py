"""Checkpoints that hold plain values, so that they restore with or without a strategy."""

import io
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from fastvision import ranks
from fastvision.saving import write_whole
from fastvision.train.tf.shipping import build

_VERSION = 1


def _variables(model: Any, optimizer: Any) -> dict[str, Any]:
    if not model.built:
        raise ValueError(f"The model {model.name} has no weights yet. Give it an Input, or call it once.")
    if optimizer is not None and not optimizer.built:
        build(optimizer, model.trainable_variables)
    groups = {"model": model.weights, "optimizer": () if optimizer is None else optimizer.variables}
    return {f"{name}/{number}": variable for name, group in groups.items() for number, variable in enumerate(group)}


def save_checkpoint(path: str | os.PathLike[str], model: Any, optimizer: Any = None, **counters: int) -> None:
    """One .npz file, which replaces an old one only when it is whole. On a cluster all call it, and one writes."""
    values = {name: variable.numpy() for name, variable in _variables(model, optimizer).items()}
    values |= {f"counters/{name}": value for name, value in counters.items()}
    if ranks.current_place().rank == 0:
        np.savez(content := io.BytesIO(), version=_VERSION, **values)
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        write_whole(Path(path), content.getbuffer(), durable=True)


def _read(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    try:
        with np.load(path, allow_pickle=False) as file:
            stored = dict(file)
    except (ValueError, EOFError, TypeError, zipfile.BadZipFile) as error:
        raise OSError(f"Cannot read the checkpoint {path}: {error}") from None
    if stored.get("version") != _VERSION:
        raise OSError(f"{path} is not from save_checkpoint, or is from a newer fastvision")
    return stored


def restore_checkpoint(path: str | os.PathLike[str], model: Any, optimizer: Any = None) -> dict[str, int]:
    """Returns the counters. Nothing is changed unless all of it fits."""
    variables = _variables(model, optimizer)
    stored = _read(path)
    wanted = ("model/",) if optimizer is None else ("model/", "optimizer/")
    shapes = {name: value.shape for name, value in stored.items() if name.startswith(wanted)}
    for name in (*variables, *shapes):
        own = tuple(variables[name].shape) if name in variables else None
        if shapes.get(name) != own:
            raise ValueError(
                f"{path} is for another {name.partition('/')[0]}: its {name} is {shapes.get(name)}, not {own}"
            )
    for name, variable in variables.items():
        variable.assign(stored[name])
    return {
        name.removeprefix("counters/"): int(value) for name, value in stored.items() if name.startswith("counters/")
    }


def restore_body(path: str | os.PathLike[str], model: Any) -> None:
    """All weights but those of the last layer, if its shape differs."""
    stored, head = _read(path), set(map(id, model.layers[-1].weights))
    for name, variable in _variables(model, None).items():
        if name in stored and stored[name].shape == tuple(variable.shape):
            variable.assign(stored[name])
        elif id(variable) not in head:
            raise ValueError(f"{path} has weights of another model: it lacks a fitting {variable.path}")
