"""Keras's `fit` in several processes, against stock Keras in one."""

import os
import signal
import sys

import keras
import numpy as np
import psutil
import pytest
import tensorflow as tf

import fastvision
from fastvision.failures import ProcessError
from fastvision.train import fit
from fastvision.train import keras as ours
from tests.scripts import run
from tests_tensorflow.common import WEIGHTS, X, Y, assert_same, assert_same_training, layers, loader, loss, optimizer

pytestmark = pytest.mark.filterwarnings("ignore:num_processes", "ignore::DeprecationWarning")


def compiled(kind=keras.Sequential, *extra, jit_compile=False, **options):
    model = kind(layers(*extra))
    model.compile(optimizer(**options), loss(), metrics=["accuracy"], jit_compile=jit_compile)
    return model


@pytest.mark.parametrize(
    ("processes", "options"), [(2, {"gradient_accumulation_steps": 2}), (3, {"jit_compile": True})]
)
def test_arrays(processes, options, tmp_path):
    """With L2, clipping, sample weights, a short last batch and an empty rank."""
    alone, together = compiled(**options), compiled(ours.Sequential, **options)
    halving = keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2)
    arguments = {
        "batch_size": 8,
        "epochs": 2,
        "shuffle": False,
        "sample_weight": WEIGHTS,
        "validation_data": (X[:9], Y[:9]),
        "verbose": 0,
    }
    alone.fit(X, Y, callbacks=[halving], **arguments)
    files = [
        keras.callbacks.CSVLogger(tmp_path / "log.csv", append=True),
        keras.callbacks.ModelCheckpoint(tmp_path / "saved.keras"),
    ]
    history = together.fit(X, Y, callbacks=[halving, *files], num_processes=processes, **arguments)
    assert history is together.history
    assert_same_training(together, alone)
    assert len((tmp_path / "log.csv").read_text().splitlines()) == 3
    assert_same(
        keras.saving.load_model(tmp_path / "saved.keras", {"Scaled": type(alone.layers[1])}).weights, alone.weights
    )


def test_a_loader_with_class_weights_and_a_second_fit(image_folder):
    alone, together = compiled(), compiled()
    for model, processes in ((alone, 1), (together, 2)):
        model.fit(X, Y, shuffle=False, verbose=0)
        fit(
            model,
            loader(image_folder),
            loader(image_folder, 5),
            num_processes=processes,
            max_epochs=2,
            class_weight={0: 3, 1: 1, 2: 0.5},
            verbose=0,
        )
    assert_same_training(together, alone)


class Counting(ours.Model):
    """Its own train_step, which counts each sample."""

    def __init__(self, **options):
        super().__init__(**options)
        self.dense, self.norm = keras.layers.Dense(1), keras.layers.BatchNormalization()
        self.seen = [keras.metrics.Sum(f"seen_{number}") for number in range(5)]

    def call(self, inputs, training=False):
        return self.norm(self.dense(inputs), training=training)

    def train_step(self, inputs):
        with tf.GradientTape() as tape:
            value = tf.reduce_mean(self(inputs, training=True) ** 3)
        self.optimizer.apply(tape.gradient(value, self.trainable_weights), self.trainable_weights)
        for number, metric in enumerate(self.seen):
            metric.update_state(tf.cast(inputs == number, tf.float32))
        return {metric.name: metric.result() for metric in self.seen}

    @property
    def metrics(self):
        return self.seen


def test_an_unseeded_shuffle_of_a_generator_gives_each_sample_once():
    numbers = tf.data.Dataset.from_generator(
        lambda: ([number] for number in range(5)), output_signature=tf.TensorSpec([1])
    )
    model = Counting()
    model.compile("sgd")
    stopping = keras.callbacks.EarlyStopping("seen_0", patience=2, mode="min")
    history = model.fit(numbers.shuffle(5).batch(4), epochs=9, num_processes=2, callbacks=[stopping], verbose=0).history
    assert history == {f"seen_{number}": [1, 1, 1] for number in range(5)}
    assert stopping.stopped_epoch == 2
    assert all(np.isfinite(weight).all() for weight in model.get_weights())
    assert float(model.norm.moving_variance[0]) != 1


def test_a_directory_with_steps_per_epoch_in_mixed_precision(image_folder):
    keras.config.set_dtype_policy("mixed_float16")
    try:
        alone, together = compiled(), compiled()
    finally:
        keras.config.set_dtype_policy("float32")
    for model, processes in ((alone, 1), (together, 2)):
        model.compile(keras.optimizers.LossScaleOptimizer(optimizer(), 256, dynamic_growth_steps=5), loss())
        data = keras.utils.image_dataset_from_directory(
            image_folder, image_size=(6, 6), batch_size=8, shuffle=False, verbose=False
        )
        data = data.map(lambda images, labels: (images / 255, labels)).repeat()
        fit(model, data, num_processes=processes, epochs=3, steps_per_epoch=4, verbose=0)
    assert (int(together.optimizer.iterations), float(together.optimizer.dynamic_scale)) == (12, 1024)
    assert_same(together.weights, alone.weights, atol=0.01)  # float16 has three digits
    assert np.abs(together.get_weights()[-2] - compiled().get_weights()[-2]).max() > 0.05


def test_saved_models_load_without_fastvision(tmp_path):
    inputs = keras.Input((2,))
    models = {
        "a.keras": ours.Model(inputs, keras.layers.Dense(1)(inputs)),
        "b.keras": ours.Sequential([inputs, keras.layers.Dense(1)]),
    }
    for name, model in models.items():
        assert isinstance(model, ours.Model)
        model.compile("sgd", "mse")
        assert model.fit(np.ones((4, 2)), np.ones(4), num_processes=1, verbose=0).epoch == [0]
        model.save(tmp_path / name)
    code = """
        import sys
        sys.modules["fastvision"] = None
        import keras
        print([type(keras.saving.load_model(name)).__name__ for name in ("a.keras", "b.keras")])
    """
    assert "['Functional', 'Sequential']" in run(code, tmp_path)
    assert "torch" not in sys.modules


def test_what_would_differ_is_refused():
    summing = compiled()
    summing.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True, reduction="sum"))
    with pytest.raises(ValueError, match="not the mean"):
        fit(summing, X, y=Y, num_processes=2)
    with pytest.raises(ValueError, match="synchronized"):
        fit(compiled(keras.Sequential, keras.layers.BatchNormalization(synchronized=True)), X, y=Y, num_processes=2)
    with pytest.raises(ValueError, match="batch"):
        fastvision.train.tf.feeding.part_spec(tf.data.Dataset.range(3))


def test_no_port_is_open_and_a_killed_rank_is_an_error(tmp_path):
    def inspect_then_die(*_):
        family = [psutil.Process().parent(), *psutil.Process().parent().children()]
        (tmp_path / "ports").write_text(str([link.laddr for member in family for link in member.net_connections()]))
        os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(ProcessError, match="Rank 0 was ended by SIGKILL"):
        fit(
            compiled(),
            X,
            y=Y,
            num_processes=2,
            callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=inspect_then_die)],
            verbose=0,
        )
    assert (tmp_path / "ports").read_text() == "[]"
    assert not psutil.Process().children()


def test_an_error_in_the_data_reaches_the_caller():
    data = tf.data.Dataset.from_tensor_slices((X, Y)).batch(8).enumerate()
    data = data.map(
        lambda step, batch: (
            tf.debugging.check_numerics(batch[0] / tf.cast(1 - step, tf.float32), "bad batch"),
            batch[1],
        )
    )
    with pytest.raises(tf.errors.InvalidArgumentError, match="bad batch"):
        fit(compiled(), data, num_processes=2, verbose=0)
