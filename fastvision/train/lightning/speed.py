"""Changes to a module that make it faster."""

import importlib.metadata
import warnings
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

import torch

_NEEDS_LAYOUT = {"view", "view_as", "as_strided", "data_ptr", "parameters_to_vector"}
_TRUSTED = (
    "torch.",
    "torchvision.models.",
    "torchvision.ops.",
    "timm.",
    "torchmetrics.",
    "pytorch_lightning.",
    "lightning",
)
_IPEX_VERSION = "2.8"


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _needs_layout(function: Any, seen: set[Any]) -> bool:
    function = getattr(function, "__wrapped__", function)
    if not isinstance(function, FunctionType) or function in seen or (function.__module__ or "").startswith(_TRUSTED):
        return False
    seen.add(function)
    names = _names(function.__code__)
    return bool(names & _NEEDS_LAYOUT) or any(_needs_layout(function.__globals__.get(name), seen) for name in names)


def suits_channels_last(module: torch.nn.Module) -> bool:
    """It has convolutions, and none of the user's code in it calls `view` or the like, which that layout breaks."""
    parts, seen = list(module.modules()), set[Any]()
    holders = [*{kind for part in parts for kind in type(part).__mro__}, *parts]
    is_safe = not any(_needs_layout(member, seen) for holder in holders for member in vars(holder).values())
    return (
        is_safe
        and any(isinstance(part, torch.nn.Conv2d) for part in parts)
        and not any(hasattr(part, "weight_orig") for part in parts)
    )


def set_layout(module: torch.nn.Module, layout: torch.memory_format) -> None:
    """Of convolutions only, as `module.to` refuses tensors of five axes."""
    for part in module.modules():
        weight = (
            part._parameters.get("weight") if isinstance(part, torch.nn.Conv2d | torch.nn.ConvTranspose2d) else None
        )
        if weight is not None and not torch.nn.parameter.is_lazy(weight):
            weight.data = weight.data.to(memory_format=layout)


def compilable_parts(module: torch.nn.Module) -> Iterator[torch.nn.Module]:
    """A LightningModule's own steps log, which would break the graph."""
    for child in module.children():
        if isinstance(child, torch.nn.ModuleList | torch.nn.ModuleDict):
            yield from compilable_parts(child)
        elif next(child.parameters(), None) is not None:
            yield child


def usable_precision(precision: Any) -> Any:
    """For a CPU."""
    if not str(precision).startswith("bf16") or _has_bfloat16():
        return precision
    warnings.warn(
        f"precision={precision!r} needs a CPU with AVX-512 BF16, AMX or Arm's BF16. This one would emulate it, many "
        "times slower, so float32 is used.",
        stacklevel=4,
    )
    return "32-true"


def _has_bfloat16() -> bool:
    if torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def check_ipex() -> None:
    """By its metadata: with another torch, importing IPEX fails obscurely or ends the process."""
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
    """Nothing is repacked or folded, so that DDP, checkpoints and the caller keep the same parameters."""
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
