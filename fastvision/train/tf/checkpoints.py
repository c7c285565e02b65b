"""Checkpoints that hold plain values, so that they restore with or without a strategy."""

import io
import os
import zipfile
from pathlib import Path

import keras
import numpy as np

from fastvision import ranks
from fastvision.saving import write_whole
from fastvision.train.tf import private

_VERSION = 1


def _variables(model: keras.Model, optimizer: keras.Optimizer | None) -> dict[str, keras.Variable]:
    if not model.built:
        raise ValueError(f"The model {model.name} has no weights yet. Give it an Input, or call it once.")
    if optimizer is not None and not optimizer.built:
        private.build_optimizer(optimizer, model.trainable_variables)
    groups = {"model": model.weights, "optimizer": () if optimizer is None else optimizer.variables}
    return {f"{name}/{number}": variable for name, group in groups.items() for number, variable in enumerate(group)}


def save_checkpoint(
    path: str | os.PathLike[str], model: keras.Model, optimizer: keras.Optimizer | None = None, **counters: int
) -> None:
    """Writes one .npz file, which replaces an old one only when it is whole. On a cluster all call it, and one writes.

    Args:
        path: The file. Missing folders are made.
        model: A built one, whose weights are saved.
        optimizer: One whose state is saved too.
        **counters: Whole numbers to keep, such as `epoch`.
    """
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


def restore_checkpoint(
    path: str | os.PathLike[str], model: keras.Model, optimizer: keras.Optimizer | None = None
) -> dict[str, int]:
    """Loads what `save_checkpoint` wrote, and returns its counters. Nothing is changed unless all of it fits.

    Args:
        path: The file.
        model: A built one, with weights of the same shapes.
        optimizer: One of the same kind, to restore too.
    """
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


def restore_backbone(path: str | os.PathLike[str], model: keras.Model) -> None:
    """Loads a model's weights for fine-tuning: all of them, but for those of the head whose shapes differ.

    The head is the last layer that has weights.

    Args:
        path: A file from `save_checkpoint`.
        model: A built one. It is not changed unless all its other layers fit.
    """
    stored, variables = _read(path), _variables(model, None)
    fitting = {name for name, own in variables.items() if name in stored and stored[name].shape == tuple(own.shape)}
    head = next(({*map(id, layer.weights)} for layer in reversed(model.layers) if layer.weights), set())
    for name, variable in variables.items():
        if name not in fitting and id(variable) not in head:
            raise ValueError(f"{path} has weights of another model: it lacks a fitting {variable.path}")
    for name in fitting:
        variables[name].assign(stored[name])
