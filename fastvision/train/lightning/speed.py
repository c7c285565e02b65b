"""The `compile` and `use_ipex` options."""

import importlib.metadata
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from fastvision.train.lightning import internals

_IPEX_VERSION = "2.8"


@contextmanager
def compiled_parts(module: torch.nn.Module) -> Iterator[None]:
    """Compiles the module's children for the block. A LightningModule's own steps log, which would break the graph."""
    parts = list(_compilable_parts(module))
    for part in parts:
        part.compile()
    try:
        yield
    finally:
        for part in parts:
            internals.undo_compile(part)


def _compilable_parts(module: torch.nn.Module) -> Iterator[torch.nn.Module]:
    for child in module.children():
        if isinstance(child, torch.nn.ModuleList | torch.nn.ModuleDict):
            yield from _compilable_parts(child)
        elif next(child.parameters(), None) is not None:
            yield child


def check_ipex() -> None:
    """Raises unless IPEX and torch match, by their metadata: with another torch, its import fails obscurely."""
    try:
        found = importlib.metadata.version("intel-extension-for-pytorch")
    except importlib.metadata.PackageNotFoundError:
        found = "none"
    if not all(version.startswith(f"{_IPEX_VERSION}.") for version in (found, torch.__version__)):
        raise ImportError(
            f"use_ipex=True needs IPEX {_IPEX_VERSION}, its last release, with torch {_IPEX_VERSION}; found "
            f"IPEX {found} and torch {torch.__version__}. Install both with pip install '.[ipex]' in fastvision's "
            "folder. Or leave use_ipex out: stock PyTorch now has these optimisations."
        )


def optimize_with_ipex(module: torch.nn.Module, optimizers: list[Any]) -> None:
    """Runs `ipex.optimize` with nothing repacked or folded, so that DDP and checkpoints keep the same parameters."""
    import intel_extension_for_pytorch as ipex

    if len(optimizers) > 1:
        raise ValueError(f"use_ipex=True takes one optimizer, but the module has {len(optimizers)}")
    unchanged = dict.fromkeys(
        ("weights_prepack", "conv_bn_folding", "linear_bn_folding", "replace_dropout_with_identity", "optimize_lstm"),
        False,
    )
    was_training = {part: part.training for part in module.modules()}
    module.train(bool(optimizers))
    ipex.disable_auto_channels_last()
    ipex.optimize(module, optimizer=next(iter(optimizers), None), inplace=True, **unchanged)
    for part, is_training in was_training.items():
        part.training = is_training
