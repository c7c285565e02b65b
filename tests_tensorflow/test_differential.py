"""Generated programs, in two processes and under stock Keras. FASTVISION_TEST_SEEDS=500 tries more of them."""

import os
import random
import threading

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops

from fastvision.train import fit
from tests_tensorflow.common import divided

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("two_workers"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning:keras"),
]

SAMPLES, BATCH, CLASSES, IGNORED = 15, 6, 3, 255  # the last batch has three samples, which do not divide evenly


class Centred(layers.Layer):
    """Mixes the samples, adds a loss that is no mean over them, and holds what cannot be pickled."""

    def __init__(self, strength):
        super().__init__()
        self.strength, self.lock, self.peak = strength, threading.Lock(), keras.metrics.Mean("peak")

    def call(self, inputs):
        self.add_loss(self.strength * ops.max(inputs) ** 2)
        self.peak.update_state(ops.max(inputs))
        return inputs - ops.mean(inputs, axis=0) + 0.3 * ops.roll(inputs, 1, axis=0)


class Attending(layers.Layer):
    def __init__(self):
        super().__init__()
        self.norm, self.attention = layers.LayerNormalization(), layers.MultiHeadAttention(2, 2, dropout=0.2)

    def call(self, inputs, training=None):
        tokens = self.norm(ops.reshape(inputs, (-1, 16, inputs.shape[-1])))
        return inputs + ops.reshape(self.attention(tokens, tokens, training=training), ops.shape(inputs))


BLOCKS = [
    lambda: [layers.BatchNormalization(momentum=0.8), layers.Activation("silu")],
    lambda: [layers.Dropout(0.3), layers.GaussianNoise(0.1)],
    lambda: [layers.Lambda(lambda values: tf.math.l2_normalize(values, -1))],
    lambda: [layers.AveragePooling2D(2), layers.UpSampling2D(2), layers.SeparableConv2D(4, 3, padding="same")],
    lambda: [layers.MaxPooling2D(), layers.Conv2DTranspose(4, 2, 2, activity_regularizer="l2")],
    lambda: [Centred(0.05)],
    lambda: [Attending()],
    lambda: [layers.GroupNormalization(2), layers.SpatialDropout2D(0.2), layers.RandomFlip()],
    lambda: [layers.BatchNormalization(synchronized=True), layers.Conv2D(4, 2, padding="same", dilation_rate=2)],
]


def sequential(body, head):
    return keras.Sequential([keras.Input((4, 4, 3)), *body, head])


def functional(body, head):
    inputs = keras.Input((4, 4, 3))
    return keras.Model(inputs, head(layers.Concatenate()([keras.Sequential(body)(inputs), inputs])))


class Subclassed(keras.Model):
    """It has no get_config."""

    def __init__(self, body, head):
        super().__init__()
        self.body, self.head, self.scale = body, head, 1.0

    def call(self, values, training=None):
        for layer in self.body:
            values = layer(values, training=training)
        return self.head(values * self.scale)


class SharpnessAware(Subclassed):
    """Its own step reads weights after it has changed them."""

    def train_step(self, data):
        inputs, targets, weights = keras.utils.unpack_x_y_sample_weight(data)

        def gradients():
            with tf.GradientTape() as tape:
                loss = self.compute_loss(inputs, targets, self(inputs, training=True), weights)
            return loss, tape.gradient(loss, self.trainable_weights)

        loss, first = gradients()
        for weight, gradient in zip(self.trainable_weights, first, strict=True):
            weight.assign_add(0.01 * gradient)
        self.optimizer.apply(gradients()[1], self.trainable_weights)
        return self.compute_metrics(inputs, targets, self(inputs), weights) | {"loss": loss}


# A large epsilon, or a gradient that is zero but for its rounding would become a whole step.
OPTIMIZERS = [
    lambda: keras.optimizers.SGD(0.05, momentum=0.9, global_clipnorm=0.5),
    lambda: keras.optimizers.AdamW(0.01, weight_decay=0.5, epsilon=1e-3),
    lambda: keras.optimizers.RMSprop(0.01, epsilon=1e-3, clipnorm=0.2, weight_decay=0.5),
    lambda: keras.optimizers.Adam(0.01, epsilon=1e-3, gradient_accumulation_steps=2, weight_decay=0.5),
    lambda: keras.optimizers.SGD(0.05, use_ema=True, ema_momentum=0.7, weight_decay=0.5),
]


def largest_error(targets, predictions):
    return ops.max(ops.abs(targets - predictions))


def one_hot(labels):
    return np.eye(CLASSES, dtype=np.float32)[labels]


def partly_ignored(labels):
    is_ignored = np.random.default_rng(1).random(labels.shape) < np.linspace(-0.7, 0.9, SAMPLES)[:, None, None]
    return np.where(is_ignored, IGNORED, labels)  # none in the first batch


LOSSES = [
    (keras.losses.SparseCategoricalCrossentropy, np.asarray),
    (lambda: keras.losses.SparseCategoricalCrossentropy(ignore_class=IGNORED), partly_ignored),
    (keras.losses.Dice, one_hot),
    (lambda: keras.losses.Tversky(0.3, 0.7), one_hot),
    (lambda: keras.losses.Huber(reduction="sum"), one_hot),
    (lambda: keras.losses.CategoricalFocalCrossentropy(reduction="mean_with_sample_weight"), one_hot),
    (lambda: lambda targets, predictions: ops.sqrt(ops.mean((targets - predictions) ** 2)), one_hot),
]

# What a program does to its first convolution, its last layer or its optimizer once they are made.
CHANGES = [
    lambda first, head, optimizer: setattr(first, "trainable", False),
    lambda first, head, optimizer: setattr(head.kernel, "trainable", False),
    lambda first, head, optimizer: setattr(first.kernel, "regularizer", keras.regularizers.L1(0.05)),
    lambda first, head, optimizer: setattr(head.kernel, "constraint", keras.constraints.MaxNorm(0.5)),
    lambda first, head, optimizer: optimizer.exclude_from_weight_decay([first.kernel], ["bias"]),
    lambda first, head, optimizer: head.enable_lora(2),
    lambda first, head, optimizer: setattr(first, "activation", lambda values: ops.sin(values)),
    lambda first, head, optimizer: setattr(optimizer, "weight_decay", 1.0),
]


class Clipping(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        for weight in self.model.trainable_weights:
            weight.assign(ops.clip(weight, -0.4, 0.4))


class Unfreezing(keras.callbacks.Callback):
    def __init__(self, loss):
        super().__init__()
        self.loss = loss

    def on_epoch_begin(self, epoch, logs=None):
        if epoch == 1:
            self.model.trainable = True
            self.model.compile(keras.optimizers.SGD(0.02), self.loss)
            self.model.make_train_function(force=True)


class Probing(keras.callbacks.Callback):
    """Predicts, adds to the logs, and stops the training in the middle of an epoch."""

    def on_epoch_end(self, epoch, logs=None):
        logs["probe"] = float(self.model.predict(np.ones((4, 4, 4, 3), np.float32), verbose=0)[..., 0].mean())

    def on_train_batch_end(self, batch, logs=None):
        self.model.stop_training = len(self.model.history.epoch) == 2


CALLBACKS = [
    lambda loss: Clipping(),
    Unfreezing,
    lambda loss: Probing(),
    lambda loss: keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2),
    lambda loss: keras.callbacks.EarlyStopping("loss", min_delta=1e9, patience=1, restore_best_weights=True),
    lambda loss: keras.callbacks.ReduceLROnPlateau("loss", min_delta=1e9, patience=1),
]


class Rotating(keras.utils.PyDataset):
    def __init__(self, x, y, effects, **options):
        super().__init__(**options)
        self.x, self.y, self.effects = x, y, effects

    def __len__(self):
        return 2

    def __getitem__(self, index):
        return self.x[index * BATCH :][:BATCH], self.y[index * BATCH :][:BATCH]

    def on_epoch_begin(self):
        self.effects.append(-1)

    def on_epoch_end(self):
        self.effects.append(-2)
        self.x, self.y = np.roll(self.x, 4, 0), np.roll(self.y, 4, 0)


def generated(x, y):
    while True:
        for start in range(0, SAMPLES, BATCH):
            yield x[start : start + BATCH], y[start : start + BATCH]


def batched(*fields):
    return tf.data.Dataset.from_tensor_slices(fields).batch(BATCH)


INPUTS = [
    lambda x, y, effects: ((x, y), {"batch_size": BATCH, "validation_split": 0.2}),
    lambda x, y, effects: ((batched(x, y),), {"validation_data": (x[:5], y[:5]), "validation_freq": 2}),
    lambda x, y, effects: ((Rotating(x, y, effects),), {"validation_data": Rotating(x, y, effects)}),
    lambda x, y, effects: ((Rotating(x, y, effects, workers=2),), {}),
    lambda x, y, effects: ((generated(x, y),), {"steps_per_epoch": 2}),
    lambda x, y, effects: ((batched(x, y).repeat(),), {"steps_per_epoch": 4, "initial_epoch": 1}),
    lambda x, y, effects: ((tf.constant(x), y), {"batch_size": BATCH, "sample_weight": np.abs(x[..., 0])}),
]


def run_program(seed, train):
    def pick(name, choices):
        """Consecutive seeds go through all choices, each round in another order."""
        order = random.Random(f"{name} {seed // len(choices)}").sample(choices, len(choices))
        return order[seed % len(choices)]

    keras.utils.set_random_seed(seed)
    make_loss, encode = pick("loss", LOSSES)
    x = np.random.normal(size=(SAMPLES, 4, 4, 3)).astype(np.float32)
    y = encode(np.random.randint(CLASSES, size=(SAMPLES, 4, 4)))
    normalization = layers.Normalization()
    normalization.adapt(2 * x + 1)
    first, head = layers.Conv2D(4, 3, padding="same", activation="tanh"), layers.Dense(CLASSES, "softmax")
    body = [normalization, first, *pick("block", BLOCKS)(), *pick("next block", BLOCKS)()]
    model = pick("model", [sequential, functional, Subclassed, SharpnessAware])(body, head)
    model(x[:2])
    model.scale = 0.7
    optimizer, loss = pick("optimizer", OPTIMIZERS)(), make_loss()
    pick("change", CHANGES)(first, head, optimizer)
    overlap = keras.metrics.MeanIoU(CLASSES, "overlap", ignore_class=IGNORED, sparse_y_pred=False)
    metrics = [largest_error if y.ndim == 4 else overlap]
    model.compile(optimizer, loss, metrics=metrics, steps_per_execution=pick("steps", [1, 1, 2]))

    effects = []
    recording = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda step, logs: effects.extend([step, logs["loss"]])
    )
    data, options = pick("input", INPUTS)(x, y, effects)
    callbacks = [pick("callback", CALLBACKS)(loss), recording]
    history = train(model, *data, epochs=3, shuffle=False, verbose=0, callbacks=callbacks, **options)
    state = [*model.variables, *model.optimizer.variables]
    return {"effects": effects, "epochs": history.epoch, **history.history, **dict(enumerate(state))}


@pytest.mark.parametrize("seed", range(int(os.environ.get("FASTVISION_TEST_SEEDS", "18"))))
def test_two_processes_do_what_stock_keras_does(seed):
    expected = run_program(seed, keras.Model.fit)
    with divided():
        found = run_program(seed, lambda *arguments, **options: fit(*arguments, num_processes=2, **options))
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(np.array(found[name]), np.array(values), 1e-4, 2e-5, False, str(name))
