"""The settings of a run. Each field is a key of the YAML file and a flag of `fastvision train`."""

import difflib
import math
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from fractions import Fraction
from pathlib import Path
from typing import Any

import yaml

SHIPPED = Path(__file__).with_name("configs.yaml")
Reader = Callable[[Any], Any]  # raises ValueError with what is allowed


def _number(kind: type, lowest: float, highest: float = math.inf) -> Reader:
    def read(value: Any) -> Any:
        try:
            number = Fraction(str(value))
        except (ValueError, ZeroDivisionError):
            number = None
        if number is None or not lowest <= number <= highest or (kind is int and number.denominator > 1):
            allowed = f"of {lowest} or more" if highest == math.inf else f"from {lowest} to {highest}"
            raise ValueError(f"it must be a {'whole ' * (kind is int)}number {allowed}")
        return kind(number)

    return read


def _choice(*allowed: str) -> Reader:
    def read(value: Any) -> str:
        if value not in allowed:
            raise ValueError(f"use one of {', '.join(allowed)}")
        return value

    return read


def _list_of(read: Reader) -> Reader:
    return lambda value: [
        read(str(part).strip()) for part in (value if isinstance(value, list) else str(value).split(",")) if part != ""
    ]


def switch(value: Any) -> bool:
    return _choice("true", "false")(str(value).lower()) == "true"


def _path(value: Any) -> str:
    return str(value) if "://" in str(value) else os.path.abspath(os.path.expanduser(str(value)))


def _weights(value: Any) -> bool | str:
    return switch(value) if str(value).lower() in ("true", "false") else _path(value)


def _setting(default: Any, read: Reader, description: str) -> Any:
    return field(default_factory=lambda: default, metadata={"read": read, "help": description})


_COUNT, _AMOUNT, _SHARE, _FREQUENCY = _number(int, 1), _number(float, 0), _number(float, 0, 1), _number(Fraction, 0)
DATASETS = "images", "cifar10", "cifar100", "mnist", "fashion_mnist"


@dataclass
class Config:
    framework: str = _setting("torch", _choice("torch", "tensorflow"), "torch or tensorflow")
    model: str = _setting("resnet8", str, "resnet8, 20, 32, 44 or 56, or from torchvision, timm/ or keras.applications")
    pretrained: bool | str = _setting(False, _weights, "true, or a file of weights, to fine-tune")
    dataset: str = _setting(
        "images", _choice(*DATASETS), f"{', '.join(DATASETS)}; images are a folder, shards or a pack"
    )
    dataset_path: str | None = _setting(None, _path, "where the data is")
    synthetic_data: str | None = _setting(
        None, _choice("host", "device"), "host or device: one made-up batch, kept there"
    )
    num_classes: int | None = _setting(None, _number(int, 2), "by default the dataset's")
    validation_share: float = _setting(0.1, _SHARE, "held out, if the data has no part for validation")
    image_size: int = _setting(224, _number(int, 8, 4096), "the side of the model's input")
    augmentation: str = _setting(
        "crop_flip", _choice("crop_flip", "shift_flip", "none"), "crop_flip, shift_flip or none"
    )
    label_smoothing: float = _setting(0.0, _SHARE, "the share of a target that is spread over all classes")
    mixup_alpha: float = _setting(0.0, _AMOUNT, "0 for no MixUp")
    cutmix_alpha: float = _setting(0.0, _AMOUNT, "0 for no CutMix")
    num_epochs: int = _setting(1, _COUNT, "passes over the data")
    max_updates: int | None = _setting(None, _COUNT, "stop after this many weight updates")
    num_processes: int | None = _setting(None, _COUNT, "default: 1, or one for each pipeline stage")
    micro_batch_size: int = _setting(32, _COUNT, "images that a process computes at once")
    gradient_accumulation: int | None = _setting(None, _COUNT, "micro-batches in an update")
    global_batch_size: int | None = _setting(None, _COUNT, "images in an update; it sets the accumulation")
    pipeline_splits: list[str] = _setting(
        [], _list_of(str), "a ResNet's layers that begin a stage, as in layer2,layer3.1"
    )
    precision: str = _setting("fp32", _choice("fp32", "bf16", "fp16"), "fp32, bf16, or fp16 with loss scaling")
    optimizer: str = _setting("sgd", _choice("sgd", "adamw"), "sgd or adamw")
    learning_rate: float = _setting(0.1, _AMOUNT, "after the warm-up")
    momentum: float = _setting(0.9, _SHARE, "SGD's, or AdamW's first beta")
    lr_schedule: str = _setting("cosine", _choice("cosine", "stepped"), "cosine or stepped")
    lr_steps: list[float] = _setting([0.5, 0.75], _list_of(_SHARE), "shares of the run at which stepped divides by 10")
    warmup_epochs: float = _setting(0.0, _AMOUNT, "of a linear rise")
    weight_decay: float = _setting(0.0, _AMOUNT, "decoupled: weights shrink by this times the learning rate")
    l2_regularization: float = _setting(0.0, _AMOUNT, "this times a weight is added to its gradient")
    seed: int = _setting(0, _number(int, 0, 2**31 - 1), "of the weights, the order, the augmentation and the split")
    training: bool = _setting(True, switch, "train")
    validation: bool = _setting(True, switch, "validate afterwards")
    logs_per_epoch: Fraction = _setting(Fraction(1), _FREQUENCY, "0, a whole number, or a fraction such as 1/3")
    checkpoints_per_epoch: Fraction = _setting(Fraction(1), _FREQUENCY, "0, a whole number, or a fraction such as 1/3")
    output_dir: str | None = _setting(None, _path, "default: runs/NAME. The same command resumes a run there")
    checkpoint_input_dir: str | None = _setting(None, _path, "with --no-training: validate every checkpoint in it")

    def as_yaml(self) -> str:
        plain = {name: str(value) if isinstance(value, Fraction) else value for name, value in vars(self).items()}
        return yaml.safe_dump(plain, sort_keys=False, allow_unicode=True)


def unknown(kind: str, name: Any, known: Iterable[Any]) -> ValueError:
    nearest = difflib.get_close_matches(str(name), list(map(str, known)), 1, 0)
    return ValueError(f"Unknown {kind} {name!r}." + "".join(f" Did you mean {match!r}?" for match in nearest))


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        keys = [key.value for key, _ in node.value]
        if twice := next((key for key in keys if keys.count(key) > 1), None):
            raise yaml.YAMLError(f"{twice} is there twice")
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = yaml.load(path.read_bytes(), _Loader)
    except yaml.YAMLError as error:
        raise ValueError(f"Cannot read {path}: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict):
        raise ValueError(f"{path} must hold names, each with its settings")
    return {str(name): value for name, value in content.items()}


def resolved(settings: Mapping[str, Any]) -> Config:
    config, known = Config(), {setting.name: setting.metadata["read"] for setting in fields(Config)}
    for key, value in settings.items():
        name = str(key).replace("-", "_")
        if name not in known:
            raise unknown("setting", key, known)
        try:
            setattr(config, name, getattr(Config(), name) if value is None else known[name](value))
        except ValueError as error:
            raise ValueError(f"{name}={value!r}: {error}") from None
    return config


def load(name: str, file: Path | None = None, overrides: Mapping[str, Any] | None = None) -> Config:
    """`name` is a configuration in `file` or the shipped ones, or a YAML file of just one, such as a run's."""
    named = read_yaml(SHIPPED) | (read_yaml(file) if file else {})
    if name.endswith((".yaml", ".yml")):
        values = list((content := read_yaml(Path(name))).values())
        named[name] = values[0] if len(values) == 1 and isinstance(values[0], dict) else content
    layers, parent = [dict(overrides or {})], name
    while parent is not None:
        if not isinstance(named.get(parent), dict):
            raise unknown("configuration", parent, named.keys() - {parent})
        layers.append(dict(named.pop(parent)))
        parent = layers[-1].pop("extends", None)
    settings: dict[str, Any] = {}
    for layer in reversed(layers):
        keys = {str(key).replace("-", "_") for key in layer}
        if keys & {"gradient_accumulation", "global_batch_size"}:  # each replaces the other
            settings |= {"gradient_accumulation": None, "global_batch_size": None}
        settings |= {str(key).replace("-", "_"): value for key, value in layer.items()}
    config = resolved(settings)
    if config.output_dir is None and config.training:
        config.output_dir = _path(Path("runs", Path(name).stem))
    return config
