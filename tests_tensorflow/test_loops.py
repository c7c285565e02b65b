"""Custom loops, in several processes and on replicas, against one device."""

import os
import re
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from fastvision.train import tensorflow as ours
from tests_tensorflow.common import WEIGHTS, X, Y, assert_same, divided, layers, loader, loss, optimizer

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning:keras")]
DATA = tf.data.Dataset.from_tensor_slices((X, Y)).batch(8)
FASHION_MNIST = Path(os.environ.get("FASTVISION_TEST_FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))


def train(processes=None, jit_compile=False, data=DATA, extra=(), **options):
    accuracy = keras.metrics.SparseCategoricalAccuracy()

    @tf.function(jit_compile=jit_compile, reduce_retracing=True)
    def step(model, loss, optimizer, images, labels):
        with tf.GradientTape() as tape:
            logits = model(images, training=True)
            value = loss(labels, logits) + sum(model.losses)
        optimizer.apply_gradients(
            zip(tape.gradient(value, model.trainable_weights), model.trainable_weights, strict=True)
        )
        accuracy.update_state(labels, logits)
        return value

    def loop(model, dataset, loss, optimizer, step):
        return [float(step(model, loss, optimizer, *batch)) for _ in range(2) for batch in dataset]

    model, updater = keras.Sequential(layers(*extra)), optimizer(**options)
    per_sample = ours.distributed_loss(
        lambda labels, logits: keras.losses.sparse_categorical_crossentropy(labels, logits, True)
    )
    if processes:
        loop, step = ours.multi_instance(processes)(loop), ours.distributed_step(step)
    values = loop(model, data, per_sample, updater, step)
    return [values, accuracy.result(), *model.weights, *updater.variables]


def normalised_and_dropped():
    return [keras.layers.BatchNormalization(), keras.layers.Dropout(0.5, seed=1)]


@pytest.mark.parametrize("options", [{"gradient_accumulation_steps": 2}, {"jit_compile": True}])
def test_two_lines_change_no_result(two_workers, options):
    with divided():
        together = train(2, **options)
    assert_same(together, train(**options))


def test_a_loader_with_batch_norm_and_dropout(two_workers, image_folder):
    with divided() as plans:
        together = train(2, data=loader(image_folder, 10), extra=normalised_and_dropped())
    assert_same(together, train(data=loader(image_folder, 10).to_tf_dataset(), extra=normalised_and_dropped()))
    for plan in plans:  # the second comes of a trace for any batch size
        assert "Conv2DBackpropFilter" in {operation.type for operation in plan.rules}


def test_a_validation_loop_sees_all_samples(two_workers):
    class Validation:
        @ours.distributed_step
        def step(self, images, labels):
            logits = model(images)
            if tf.reduce_sum(labels) >= 0:  # for AutoGraph
                auc.update_state(labels == 1, tf.sigmoid(logits[:, 1]))
            return logits

    def validate(dataset, seen):
        auc.reset_state()
        for images, labels in dataset:
            seen += [*model(images).numpy(), *Validation.step(validation, images, labels).numpy()]
        return float(auc.result())

    model, auc, validation, alone, together = keras.Sequential(layers()), keras.metrics.AUC(), Validation(), [], []
    expected = tf.function(Validation.step.__wrapped__)
    with divided():
        found = ours.multi_instance(2)(validate)(DATA, together)
    auc.reset_state()
    for images, labels in DATA:
        alone += [*model(images).numpy(), *expected(validation, images, labels).numpy()]
    assert (found, len(together)) == (pytest.approx(float(auc.result())), 2 * 17)
    assert_same(together, alone)


def test_plain_variables_and_a_tape_around_the_step(two_workers):
    def outcome(mark):
        weights = tf.Variable(tf.ones((3, 1)))

        @mark
        @tf.function
        def error(images):
            return tf.reduce_mean((images @ weights - 1) ** 2)

        @mark
        @tf.function
        def descend(images):
            with tf.GradientTape() as tape:
                value = error(images)
            weights.assign_sub(0.1 * tape.gradient(value, weights))
            return error(images)

        with tf.GradientTape() as tape:
            value = error(X)
        return tape.gradient(value, weights), descend(X), weights

    with ours.data_parallel(2), divided():
        together = outcome(ours.distributed_step)
    assert_same(together, outcome(lambda step: step))


def test_a_method_with_an_input_signature_on_two_instances(two_workers):
    def outcome(mark):
        class Trainer:
            weights = None

            @mark
            @tf.function(input_signature=[{"images": tf.TensorSpec([None, 6, 6, 3])}, tf.TensorSpec([])])
            def step(self, batch, rate):
                if self.weights is None:
                    self.weights = tf.Variable(tf.ones((3, 1)))
                return self.weights.assign_sub(rate * tf.reduce_mean(batch["images"] @ self.weights) * [[1], [2], [3]])

        batch = {"images": X.astype(np.float64)}
        for trainer in (Trainer(), Trainer()):
            yield trainer.step(batch, 1).numpy()
            yield trainer.step(batch, rate=2).numpy()

    expected = list(outcome(lambda step: step))
    with ours.data_parallel(2), divided() as plans:
        assert_same(outcome(ours.distributed_step), expected)
    assert len(plans) == 2  # the rate is a tensor


def test_seeded_noise_goes_on_in_the_next_block(three_gpus):
    def outcome(mark):
        tf.random.set_seed(0)
        step = mark(tf.function(lambda images: images @ tf.random.normal((3, 1))))
        return [ours.multi_instance(processes)(step)(X) for processes in (3, 2)]

    with divided():
        together = outcome(ours.distributed_step)
    with pytest.warns(UserWarning, match="no @distributed_step"):
        assert_same(together, outcome(lambda step: step))


def test_a_function_around_the_step_outlives_its_replicas(three_gpus):
    def outcome(mark, blocks):
        model = keras.Sequential(layers())
        total = tf.Variable(0.0)
        step = mark(tf.function(lambda images: total.assign_add(tf.reduce_sum(model(images)))))

        @tf.function
        def epoch():
            for images, _ in DATA:
                step(images)
            return total.read_value()

        for block in blocks:
            with block:
                yield epoch()

    expected = list(outcome(lambda step: step, [nullcontext()] * 3))
    found = outcome(ours.distributed_step, map(ours.data_parallel, (3, 1, 3)))
    with divided() as plans:
        assert_same(list(found), expected, atol=1e-4)
    assert len(plans) == 2  # one for each block


def test_a_loop_with_no_marked_step_is_right_and_warned_of(two_workers):
    with pytest.warns(UserWarning, match="no @distributed_step"), ours.data_parallel(2):
        assert ours.multi_instance(2)(lambda dataset: sum(len(labels) for _, labels in dataset))(DATA) == 17


@pytest.fixture(scope="module")
def strategy():
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1", "CPU:2"])


def by_for(step, dataset):
    return [step(batch) for batch in dataset][-1]


def by_iterator(step, dataset):
    batches = iter(dataset)
    return [step(next(batches)) for _ in range(3)][-1]


@tf.function
def in_a_function(step, dataset):
    value = 0.0
    for batch in dataset:
        value = step(batch)
    return value


@pytest.mark.parametrize(
    ("iterate", "options"),
    [(by_for, {"gradient_accumulation_steps": 2}), (by_iterator, {"jit_compile": True}), (in_a_function, {})],
)
def test_replicas(strategy, iterate, options):
    options = dict(options)
    jit_compile = options.pop("jit_compile", False)
    model = keras.Sequential(layers())
    updater = optimizer(**options)
    accuracy = keras.metrics.SparseCategoricalAccuracy()
    step = ours.replicated_step(strategy, model, updater, loss(), [accuracy], jit_compile=jit_compile)
    last = [iterate(step, ours.distribute_dataset(strategy, DATA)) for _ in range(2)][-1]
    values, *expected = train(**options)
    assert_same([last, accuracy.result(), *model.weights, *updater.variables], [values[-1], *expected])


def test_replicas_with_a_loader_batch_norm_and_dropout(strategy, image_folder):
    model, updater = keras.Sequential(layers(*normalised_and_dropped())), optimizer()
    step, batches = ours.replicated_step(strategy, model, updater, loss()), loader(image_folder, 11)
    with divided():
        for _ in range(2):
            by_for(step, ours.distribute_dataset(strategy, batches))
    _, _, *expected = train(data=loader(image_folder, 11).to_tf_dataset(), extra=normalised_and_dropped())
    assert_same([*model.weights, *updater.variables], expected)


@pytest.mark.parametrize("is_mirrored", [True, False])
def test_a_mean_gets_the_loss_even_if_that_is_no_mean_over_samples(strategy, is_mirrored):
    @tf.function
    def epoch(batches):
        for batch in batches:
            step(batch)
        return mean.result()

    strategy = strategy if is_mirrored else ours.get_strategy()
    ignoring = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=0)
    data = tf.data.Dataset.from_tensor_slices((X, Y, WEIGHTS)).batch(7)
    alone = keras.Sequential(layers())
    alone.compile(optimizer(), ignoring)
    (expected,) = alone.fit(data, verbose=0).history["loss"]
    model, mean = keras.Sequential(layers()), keras.metrics.Mean()
    step = ours.replicated_step(strategy, model, optimizer(), ignoring, [mean])
    assert_same([epoch(ours.distribute_dataset(strategy, data)), *model.weights], [expected, *alone.weights])


def test_an_unbatched_dataset_is_refused(strategy):
    with pytest.raises(ValueError, match="batch"):
        ours.distribute_dataset(strategy, tf.data.Dataset.range(3))


def test_a_step_by_hand_keeps_batch_norm_finite_on_an_empty_replica(strategy):
    with strategy.scope():
        model = keras.Sequential(layers(keras.layers.BatchNormalization()))
    step = tf.function(lambda batch: strategy.run(lambda x, _: ours.call_model(model, x, training=True), batch))
    last = by_for(step, ours.distribute_dataset(strategy, DATA))
    assert [part.shape for part in last.values] == [(1, 3), (0, 3), (0, 3)]
    assert all(np.isfinite(weight).all() for weight in model.get_weights())
    assert np.array(model.layers[1].moving_mean).any()


def test_a_step_by_hand_with_labels_for_each_pixel(strategy, tmp_path):
    def build():
        return keras.Sequential(layers()[:2]), keras.optimizers.Adam(0.01)

    targets = np.random.default_rng(0).normal(size=(17, 4, 4, 4)).astype(np.float32)
    data = tf.data.Dataset.from_tensor_slices((X, targets, WEIGHTS)).batch(8)
    alone, alone_optimizer = build()
    alone.compile(alone_optimizer, "mse")
    alone.fit(data.map(lambda x, y, weights: (x, y, weights[:, None, None])), verbose=0)
    with strategy.scope():
        model, updater = build()
        updater.build(model.trainable_weights)

    def step(images, targets, weights):
        with tf.GradientTape() as tape:
            errors = ours.call_model(model, images) - targets
            value = ours.average_loss(errors**2, weights) + ours.regularization_loss(model)
        updater.apply(tape.gradient(value, model.trainable_weights), model.trainable_weights)

    by_for(tf.function(lambda batch: strategy.run(step, batch)), ours.distribute_dataset(strategy, data))
    assert_same(model.weights, alone.weights)
    with pytest.raises(ValueError, match="outside the strategy's scope"):
        ours.replicated_step(strategy, model, updater, loss())

    ours.save_checkpoint(tmp_path / "saved", model, updater, epoch=3)
    plain = build()
    with strategy.scope():
        mirrored = build()
    for restored in (plain, mirrored):
        assert ours.restore_checkpoint(tmp_path / "saved", *restored) == {"epoch": 3}
        assert_same([*restored[0].weights, *restored[1].variables], [*model.weights, *updater.variables], atol=0)
    with pytest.raises(ValueError, match="another model"):
        ours.restore_checkpoint(tmp_path / "saved", keras.Sequential(layers()))


@pytest.mark.skipif(not FASHION_MNIST.is_dir(), reason="install Debian's dataset-fashion-mnist")
def test_the_mirrored_example_learns(tmp_path):
    example = Path(__file__).parents[1] / "examples" / "fashion_mnist_mirrored.py"
    arguments = FASHION_MNIST, "--samples", "4000", "--epochs", "1", "--checkpoint", tmp_path / "saved"
    output = subprocess.run([sys.executable, example, *arguments], capture_output=True, text=True, check=True).stdout
    assert float(re.search(r"accuracy ([\d.]+)%", output)[1]) > 65
    assert (tmp_path / "saved").exists()
