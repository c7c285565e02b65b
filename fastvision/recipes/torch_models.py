"""A configuration's model in PyTorch. It takes NCHW images, normalised as `data` does it."""

import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch
import torchvision
from torch import nn

from fastvision.frameworks import require
from fastvision.recipes.config import Config, unknown
from fastvision.recipes.data import MEAN, STD
from fastvision.recipes.engine import CIFAR_DEPTHS


def _normed(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs))


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.branch = nn.Sequential(_normed(inputs, outputs, 3, stride), nn.ReLU(True), _normed(outputs, outputs, 3))
        self.shortcut = _normed(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.branch(features) + self.shortcut(features))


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

    def __init__(self, model: nn.Module, mean: Any, std: Any) -> None:
        super().__init__()
        self.model = model
        ours, theirs = (torch.tensor(pair)[..., None, None] for pair in ([MEAN, STD], [mean, std]))
        self.register_buffer("change", torch.stack([ours[1], ours[0] - theirs[0]]) / theirs[1])

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        scale, offset = self.get_buffer("change")
        return self.model(images * scale + offset)


def read(path: str | Path) -> dict[str, Any]:
    try:
        content = torch.load(path, "cpu", weights_only=True)
    except (RuntimeError, pickle.UnpicklingError, EOFError, KeyError, ValueError, IndexError):
        content = None
    if not isinstance(content, dict):
        raise OSError(f"Cannot read {path}: it is damaged, or is not a PyTorch file of weights")
    return content


def build(config: Config, classes: int, with_pretrained: bool = True) -> nn.Module:
    name, downloads = config.model, with_pretrained and config.pretrained is True
    if name in CIFAR_DEPTHS:
        if config.pretrained is True:
            raise ValueError(f"There are no published weights for {name}. Give pretrained a checkpoint's path.")
        model = _cifar_resnet(CIFAR_DEPTHS[name], classes)
    elif name in torchvision.models.list_models(torchvision.models):
        options = {"aux_logits": False, "init_weights": True} if name in ("googlenet", "inception_v3") else {}
        model = torchvision.models.get_model(name, num_classes=classes, **options)
        if downloads:
            _take_weights(model, torchvision.models.get_model_weights(name).DEFAULT.get_state_dict(), name)
    else:
        model = _from_timm(name.removeprefix("timm/"), classes, downloads, config.pretrained is True)
    if with_pretrained and isinstance(config.pretrained, str):
        content = read(config.pretrained)
        _take_weights(model, content.get("model", content), config.pretrained)
    return model


def _from_timm(name: str, classes: int, downloads: bool, is_pretrained: bool) -> nn.Module:
    timm = require("timm")
    if not timm.is_model(name):
        raise unknown(
            "model", name, [*CIFAR_DEPTHS, *torchvision.models.list_models(torchvision.models), *timm.list_models()]
        )
    model = timm.create_model(name, pretrained=downloads, num_classes=classes)
    statistics = tuple(model.pretrained_cfg["mean"]), tuple(model.pretrained_cfg["std"])
    return _Renormalised(model, *statistics) if is_pretrained and statistics != (MEAN, STD) else model


def _take_weights(model: nn.Module, weights: dict[str, Any], source: str) -> None:
    """All but those of the last layer, if the classes differ."""
    own = model.state_dict()
    fitting = {name: weights[name] for name in own if getattr(weights.get(name), "shape", None) == own[name].shape}
    head = list(own)[-1].rpartition(".")[0]
    if unfit := [
        name for name in own if name not in fitting and name.rpartition(".")[0] != head and "num_batches" not in name
    ]:
        raise ValueError(f"{source} has weights of another model: it lacks a fitting {unfit[0]}")
    model.load_state_dict(fitting, strict=False)


def load_weights(model: nn.Module, path: Path) -> dict[str, Any]:
    """Returns the whole checkpoint."""
    content = read(path)
    if content.get("version") != 1:
        raise OSError(f"{path} is not from `fastvision train`, or is from a newer fastvision")
    theirs, own = (
        {name: tuple(value.shape) for name, value in state.items()} for state in (content["model"], model.state_dict())
    )
    if name := next((name for name in (*own, *theirs) if own.get(name) != theirs.get(name)), None):
        raise ValueError(
            f"{path} is for another model or class count: its {name} is {theirs.get(name)}, not {own.get(name)}"
        )
    model.load_state_dict(content["model"])
    return content
