"""A recipe's model in PyTorch. It takes NCHW images, normalised as `preprocessing` does it."""

import pickle
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from fastvision.frameworks import require
from fastvision.recipes.config import Config
from fastvision.recipes.models import CIFAR_DEPTHS, MEAN, STD
from fastvision.recipes.suggestions import unknown

CHECKPOINT_VERSION = 1


def _normed(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs))


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.branch = nn.Sequential(_normed(inputs, outputs, 3, stride), nn.ReLU(True), _normed(outputs, outputs, 3))
        self.shortcut = _normed(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return self.branch(features).add_(self.shortcut(features)).relu_()


def _cifar_resnet(blocks: int, classes: int) -> nn.Module:
    """He and others, 2015, with projections as the shortcuts that change size."""
    layers = OrderedDict[str, nn.Module](stem=_normed(3, 16, 3), relu=nn.ReLU(True))
    for number, (inputs, width) in enumerate(((16, 16), (16, 32), (32, 64)), 1):
        layers[f"layer{number}"] = nn.Sequential(
            *(_Block(width if block else inputs, width) for block in range(blocks))
        )
    layers.update(pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(64, classes))
    return nn.Sequential(layers)


class _Renormalised(nn.Module):
    """For weights that were trained with other statistics."""

    def __init__(self, model: nn.Module, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.model = model
        ours, theirs = (torch.tensor(pair)[..., None, None] for pair in ([MEAN, STD], [mean, std]))
        self.register_buffer("change", torch.stack([ours[1], ours[0] - theirs[0]]) / theirs[1])

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        scale, offset = self.get_buffer("change")
        return self.model(images * scale + offset)


def _read(path: str | Path) -> dict[str, Any]:
    try:
        content = torch.load(path, "cpu", weights_only=True)
    except (RuntimeError, pickle.UnpicklingError, EOFError, KeyError, ValueError, IndexError):
        content = None
    if not isinstance(content, dict):
        raise OSError(f"Cannot read {path}: it is damaged, or is not a PyTorch file of weights. Replace or remove it.")
    return content


def build(config: Config, class_count: int, with_pretrained: bool = True) -> nn.Module:
    """A recipe's model, with its convolutions' weights in the layout of NHWC batches.

    Args:
        config: Names the model, and any weights to start from.
        class_count: The model's outputs.
        with_pretrained: False leaves those weights out, for a model that is about to load a checkpoint.
    """
    if config.model not in CIFAR_DEPTHS:
        model = _from_library(config, class_count, with_pretrained and config.pretrained is True)
    elif config.pretrained is True:
        raise ValueError(f"There are no published weights for {config.model}. Give pretrained a checkpoint's path.")
    else:
        model = _cifar_resnet(CIFAR_DEPTHS[config.model], class_count)
    if with_pretrained and isinstance(config.pretrained, str):
        content = _read(config.pretrained)
        _take_weights(model, content.get("model", content), config.pretrained)
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):  # only these, as `model.to` refuses tensors of five axes
            layer.weight.data = layer.weight.data.to(memory_format=torch.channels_last)
    return model


def _from_library(config: Config, class_count: int, downloads: bool) -> nn.Module:
    models, name = require("torchvision.models"), config.model  # not imported for our own models: it takes seconds
    if name in models.list_models(models):
        options = {"aux_logits": False, "init_weights": True} if name in ("googlenet", "inception_v3") else {}
        model = models.get_model(name, num_classes=class_count, **options)
        if downloads:
            _take_weights(model, models.get_model_weights(name).DEFAULT.get_state_dict(), name)
        return model
    timm, name = require("timm"), name.removeprefix("timm/")
    if not timm.is_model(name):
        raise unknown("model", name, [*CIFAR_DEPTHS, *models.list_models(models), *timm.list_models()])
    model = timm.create_model(name, pretrained=downloads, num_classes=class_count)
    statistics = tuple(model.pretrained_cfg["mean"]), tuple(model.pretrained_cfg["std"])
    return _Renormalised(model, *statistics) if config.pretrained is True and statistics != (MEAN, STD) else model


def _take_weights(model: nn.Module, weights: dict[str, Any], source: str) -> None:
    """All but those of the last layer, if the classes differ."""
    own = model.state_dict()
    fitting = {name: weights[name] for name in own if getattr(weights.get(name), "shape", None) == own[name].shape}
    head = list(own)[-1].rpartition(".")[0]
    for name in own:
        if name not in fitting and name.rpartition(".")[0] != head and "num_batches" not in name:
            raise ValueError(f"{source} has weights of another model: it lacks a fitting {name}")
    model.load_state_dict(fitting, strict=False)


def load_weights(model: nn.Module, path: Path) -> dict[str, Any]:
    """Gives a model the weights of a recipe's checkpoint, and returns the whole checkpoint.

    Args:
        model: From `build`.
        path: The checkpoint.
    """
    content = _read(path)
    if content.get("version") != CHECKPOINT_VERSION:
        raise OSError(f"{path} is not from `fastvision train`, or is from a newer fastvision")
    stored, own = (
        {name: tuple(value.shape) for name, value in state.items()} for state in (content["model"], model.state_dict())
    )
    for name in (*own, *stored):
        if own.get(name) != stored.get(name):
            raise ValueError(
                f"{path} is for another model or class count: its {name} is {stored.get(name)}, not {own.get(name)}"
            )
    model.load_state_dict(content["model"])
    return content
