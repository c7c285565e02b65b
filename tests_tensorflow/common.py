from contextlib import contextmanager

import keras
import numpy as np
import pytest

from fastvision import transforms
from fastvision.datasets import ImageFolder
from fastvision.loaders import Loader
from fastvision.train.tf.processes import Processes
from fastvision.train.tf.replicas import Devices

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(17, 6, 6, 3)).astype(np.float32), RANDOM.integers(3, size=17)  # in eights, the last is alone
WEIGHTS = RANDOM.uniform(0.5, 2, 17).astype(np.float32)


class Scaled(keras.layers.Layer):
    """A custom layer that nobody has registered."""

    def build(self, _):
        self.factor = self.add_weight((), "ones")

    def call(self, inputs):
        return inputs * self.factor


def layers(*extra):
    keras.utils.set_random_seed(0)
    first = keras.layers.Conv2D(4, 3, activation="tanh", kernel_regularizer=keras.regularizers.L2(0.01))
    return [keras.Input((6, 6, 3)), first, *extra, Scaled(), keras.layers.Flatten(), keras.layers.Dense(3)]


def loss():
    return keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def optimizer(**options):
    return keras.optimizers.SGD(0.1, momentum=0.9, global_clipnorm=0.7, **options)


def compiled(kind=keras.Sequential, *extra, jit_compile=False, **options):
    model = kind(layers(*extra))
    model.compile(optimizer(**options), loss(), metrics=["accuracy"], jit_compile=jit_compile)
    return model


def loader(folder, batch_size=23):
    steps = transforms.Compose([transforms.RandomResizedCrop(6), transforms.ToArray()])
    return Loader(ImageFolder(folder, steps), batch_size, True, seed=0)


def assert_same(ours, theirs, atol=1e-5):
    for mine, original in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(np.array(mine), np.array(original), rtol=0, atol=atol, equal_nan=False)


def assert_same_training(first, second):
    assert_same(first.weights, second.weights)
    assert_same(first.optimizer.variables, second.optimizer.variables)
    assert first.history.history.keys() == second.history.history.keys()
    assert_same(first.history.history.values(), (second.history.history[name] for name in first.history.history))


@contextmanager
def divided():
    """Fails unless replicas get work in the block, as the caller alone would also give the right result."""
    plans = []

    def noting(load):
        return lambda replicas, plan, *arguments: plans.append(plan) or load(replicas, plan, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        for kind in (Processes, Devices):
            patch.setattr(kind, "load", noting(kind.load))
        yield plans
    assert any(plan.rules for plan in plans)
