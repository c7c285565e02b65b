"""A recipe's model in Keras. It takes normalised NHWC images, and gives logits."""

import sys
from typing import Any

import keras
import numpy as np

from fastvision.recipes.config import Config
from fastvision.recipes.models import CIFAR_DEPTHS, MEAN, STD
from fastvision.recipes.suggestions import unknown
from fastvision.train.tensorflow import restore_backbone


def _normed(features: Any, width: int, size: int, stride: int = 1) -> Any:
    convolution = keras.layers.Conv2D(width, size, stride, "same", use_bias=False, kernel_initializer="he_uniform")
    return keras.layers.BatchNormalization(momentum=0.9, epsilon=1e-5)(convolution(features))


def _cifar_resnet(images: Any, blocks: int) -> Any:
    """He and others, 2015, with projections as the shortcuts that change size."""
    features = keras.ops.relu(_normed(images, 16, 3))
    for width in (width for width in (16, 32, 64) for _ in range(blocks)):
        stride = width // features.shape[-1]
        branch = _normed(keras.ops.relu(_normed(features, width, 3, stride)), width, 3)
        features = keras.ops.relu(branch + (_normed(features, width, 1, stride) if stride > 1 else features))
    return keras.layers.GlobalAveragePooling2D()(features)


def _application(images: Any, config: Config, downloads: bool) -> Any:
    known = {name.lower(): value for name, value in vars(keras.applications).items() if name[0].isupper()}
    make = known.get(config.model.lower().replace("_", ""))
    if make is None:
        raise unknown("model", config.model, [*CIFAR_DEPTHS, *known])
    body = make(
        include_top=False, weights="imagenet" if downloads else None, input_shape=images.shape[1:], pooling="avg"
    )
    for layer in body.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.9  # with Keras's 0.99, a short run validates on stale statistics
    # Each application has its own preprocessing of levels, and some have it inside.
    levels = images * (255 * np.array(STD, np.float32)) + 255 * np.array(MEAN, np.float32)
    return body(sys.modules[make.__module__].preprocess_input(levels))


def build(config: Config, class_count: int, with_pretrained: bool = True) -> keras.Model:
    """A recipe's model.

    Args:
        config: Names the model, and any weights to start from.
        class_count: The model's outputs.
        with_pretrained: False leaves those weights out, for a model that is about to load a checkpoint.
    """
    images = keras.Input((config.image_size, config.image_size, 3))
    if config.model not in CIFAR_DEPTHS:
        features = _application(images, config, with_pretrained and config.pretrained is True)
    elif config.pretrained is True:
        raise ValueError(f"There are no published weights for {config.model}. Give pretrained a checkpoint's path.")
    else:
        features = _cifar_resnet(images, CIFAR_DEPTHS[config.model])
    model = keras.Model(images, keras.layers.Dense(class_count, dtype="float32")(features))
    if with_pretrained and isinstance(config.pretrained, str):
        restore_backbone(config.pretrained, model)
    return model
