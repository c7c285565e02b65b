"""The settings of a recipe. Each field is a key of the YAML file and a flag of `fastvision train`."""

import math
import os
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from fractions import Fraction
from pathlib import Path
from typing import Any

import yaml

from fastvision.recipes.suggestions import unknown

SHIPPED = Path(__file__).with_name("configs.yaml")
DATASETS = "images", "cifar10", "cifar100", "mnist", "fashion_mnist"
Reader = Callable[[Any], Any]  # raises ValueError with what is allowed


def _number(kind: type, lowest: float, highest: float = math.inf) -> Reader:
    noun = "a whole number" if kind is int else "a number"
    allowed = f"of {lowest} or more" if highest == math.inf else f"from {lowest} to {highest}"

    def read(value: object) -> Any:
        try:
            number = Fraction(str(value))
        except (ValueError, ZeroDivisionError):
            number = None
        if number is None or not lowest <= number <= highest or (kind is int and number.denominator > 1):
            raise ValueError(f"it must be {noun} {allowed}")
        return kind(number)

    return read


def _choice(*allowed: str) -> Reader:
    def read(value: object) -> str:
        if (word := str(value).lower()) not in allowed:
            raise ValueError(f"use one of {', '.join(allowed)}")
        return word

    return read


def _list_of(read_item: Reader) -> Reader:
    def read(value: object) -> list[Any]:
        items = value if isinstance(value, list) else str(value).split(",")
        return [read_item(str(item).strip()) for item in items if item != ""]

    return read


def _switch(value: object) -> bool:
    return _choice("true", "false")(value) == "true"


def _path(value: object) -> str:
    return str(value) if "://" in str(value) else os.path.abspath(os.path.expanduser(str(value)))


def _weights(value: object) -> bool | str:
    return _switch(value) if str(value).lower() in ("true", "false") else _path(value)


def _setting(default: Any, read: Reader, description: str) -> Any:
    metadata = {"read": read, "help": description, "is_switch": read is _switch}
    return field(default_factory=lambda: default, metadata=metadata)


_COUNT = _number(int, 1)
_AMOUNT = _number(float, 0)
_SHARE = _number(float, 0, 1)
_FREQUENCY = _number(Fraction, 0)


@dataclass
class Config:
    """Every setting of a recipe. A field's metadata has its `help`, and `read`, which checks and converts a value."""

    framework: str = _setting("torch", _choice("torch", "tensorflow"), "torch or tensorflow")
    model: str = _setting("resnet8", str, "resnet8, 20, 32, 44 or 56, or from torchvision, timm/ or keras.applications")
    pretrained: bool | str = _setting(False, _weights, "true, or a file of weights, to fine-tune")
    dataset: str = _setting(
        "images", _choice(*DATASETS), f"{', '.join(DATASETS)}; images are a folder, shards or a pack"
    )
    dataset_path: str | None = _setting(
        None, _path, "where the data is; MNIST and CIFAR are downloaded there, or to data"
    )
    layout: str = _setting(
        "auto", _choice("auto", "classes"), "classes settles an ambiguous folder: its subfolders are the classes"
    )
    labels_file: str | None = _setting(None, _path, "the class names of shards (default: labels.txt beside them)")
    first_label: int | None = _setting(None, _number(int, 0), "the number that shards store for the first class")
    apply_exif_orientation: bool | None = _setting(
        None, _switch, "turn photos upright (default: yes, or as the run that is resumed did)"
    )
    synthetic_data: str | None = _setting(
        None, _choice("host", "device"), "host or device: one made-up batch, kept there"
    )
    num_classes: int | None = _setting(None, _number(int, 2), "by default the dataset's")
    validation_share: float = _setting(0.1, _SHARE, "held out, if the data has no part for validation")
    split_by: str | None = _setting(
        None,
        _choice("content", "position"),
        "what decides if an image is held out: its content (default), or its position in the list, as in 0.1",
    )
    image_size: int = _setting(224, _number(int, 8, 4096), "the side of the model's input")
    augmentation: str = _setting(
        "crop_flip", _choice("crop_flip", "shift_flip", "none"), "crop_flip, shift_flip or none"
    )
    label_smoothing: float = _setting(0.0, _SHARE, "the share of a target that is spread over all classes")
    mixup_alpha: float = _setting(0.0, _AMOUNT, "0 for no MixUp")
    cutmix_alpha: float = _setting(0.0, _AMOUNT, "0 for no CutMix")
    num_epochs: int = _setting(1, _COUNT, "passes over the data; raise it to extend a run")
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
    training: bool = _setting(True, _switch, "train")
    validation: bool = _setting(True, _switch, "validate after each epoch, and keep the best checkpoint")
    logs_per_epoch: Fraction = _setting(Fraction(1), _FREQUENCY, "0, a whole number, or a fraction such as 1/3")
    checkpoints_per_epoch: Fraction = _setting(Fraction(1), _FREQUENCY, "0, a whole number, or a fraction such as 1/3")
    output_dir: str | None = _setting(None, _path, "default: runs/NAME. The same command resumes a run there")
    checkpoint_input_dir: str | None = _setting(None, _path, "with --no-training: validate every checkpoint in it")

    def as_yaml(self) -> str:
        """The text of a file from which `load` gives these settings."""
        plain = {name: str(value) if isinstance(value, Fraction) else value for name, value in vars(self).items()}
        return yaml.safe_dump(plain, sort_keys=False, allow_unicode=True)


def _key(name: object) -> str:
    return str(name).replace("-", "_")


class _UniqueKeyLoader(yaml.SafeLoader):
    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        for key, count in Counter(_key(key.value) for key, _ in node.value).items():
            if count > 1:
                raise yaml.YAMLError(f"{key} is there twice")
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> dict[str, Any]:
    """The mapping in a YAML file. A key that is there twice is an error.

    Args:
        path: The file.
    """
    try:
        content = yaml.load(path.read_bytes(), _UniqueKeyLoader)
    except yaml.YAMLError as error:
        raise ValueError(f"Cannot read {path}: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict):
        raise ValueError(f"{path} must hold names, each with its settings")
    return {str(name): value for name, value in content.items()}


def resolved(settings: Mapping[str, Any]) -> Config:
    """The defaults, changed by settings that have been checked.

    Args:
        settings: Values by name, as YAML or a command line gives them. None stands for the default.
    """
    readers = {setting.name: setting.metadata["read"] for setting in fields(Config)}
    values = {}
    for key, value in settings.items():
        name = _key(key)
        if name not in readers:
            raise unknown("setting", key, [*readers, "extends"])
        if value is None:
            continue
        try:
            values[name] = readers[name](value)
        except ValueError as error:
            raise ValueError(f"{name}={value!r}: {error}") from None
    return Config(**values)


def load(name: str, file: Path | None = None, overrides: Mapping[str, Any] | None = None) -> Config:
    """A recipe's settings, on top of those of the recipes that it extends.

    Args:
        name: A recipe in `file` or a shipped one, or a YAML file of just one, such as a run's.
        file: A YAML file with further recipes.
        overrides: Settings that win over all files.
    """
    recipes = read_yaml(SHIPPED)
    if file:
        recipes |= read_yaml(file)
    if name.lower().endswith((".yaml", ".yml")):
        recipes[name] = _only_recipe(Path(name))
    layers = [dict(overrides or {})]
    parent: str | None = name
    while parent is not None:
        if not isinstance(recipes.get(str(parent)), dict):
            raise unknown("recipe", parent, (other for other in recipes if other != parent))
        layers.append(dict(recipes.pop(str(parent))))
        parent = layers[-1].pop("extends", None)
    settings: dict[str, Any] = {}
    for layer in reversed(layers):
        layer = {_key(key): value for key, value in layer.items()}
        if layer.keys() & {"gradient_accumulation", "global_batch_size"}:  # each replaces the other
            settings |= {"gradient_accumulation": None, "global_batch_size": None}
        settings |= layer
    config = resolved(settings)
    if config.output_dir is None and config.training:
        config.output_dir = _path(Path("runs", Path(name).stem))
    return config


def _only_recipe(path: Path) -> dict[str, Any]:
    """The file has bare settings, or one name with its settings."""
    content = read_yaml(path)
    if not content or not all(isinstance(value, dict) for value in content.values()):
        return content
    if len(content) > 1:
        raise ValueError(f"{path} holds several recipes. Pass --config-file {path} --config {next(iter(content))}.")
    return next(iter(content.values()))
