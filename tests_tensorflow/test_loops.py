"""Custom loops, in several processes and on replicas, against one device."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from fastvision.train import tensorflow as ours
from fastvision.train.tf import instances
from tests_tensorflow.common import WEIGHTS, X, Y, assert_same, layers, loader, loss, optimizer

pytestmark = pytest.mark.filterwarnings("ignore:num_processes", "ignore::DeprecationWarning")
DATA = tf.data.Dataset.from_tensor_slices((X, Y)).batch(8)


def train(processes=None, jit_compile=False, data=DATA, extra=(), **options):
    accuracy = keras.metrics.SparseCategoricalAccuracy()

    @tf.function(jit_compile=jit_compile)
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
        values = [float(step(model, loss, optimizer, *batch)) for _ in range(2) for batch in dataset]
        if extra and instances._running:
            assert_same(model.weights, instances._running[0].from_first(model.weights), atol=0)
        return values

    model, updater = keras.Sequential(layers(*extra)), optimizer(**options)
    per_sample = ours.distributed_loss(
        lambda labels, logits: keras.losses.sparse_categorical_crossentropy(labels, logits, True)
    )
    if processes:
        loop, step = ours.multi_instance(processes)(loop), ours.distributed_step(step)
    values = loop(model, data, per_sample, updater, step)
    return [values, accuracy.result(), *model.weights, *updater.variables]


@pytest.mark.parametrize("options", [{"gradient_accumulation_steps": 2}, {"jit_compile": True}])
def test_two_lines_change_no_result(options):
    assert_same(train(2, **options), train(**options))


def test_a_loader_and_batch_norm(image_folder):
    """Every rank ends with the same statistics, though one has an empty part of the last batch."""
    results = train(2, data=loader(image_folder), extra=[keras.layers.BatchNormalization()])
    assert all(np.isfinite(np.array(result)).all() for result in results)


def test_a_missing_line_is_refused():
    def loop(model, dataset, updater):
        updater.apply(model.get_weights(), model.trainable_weights)

    with pytest.raises(ValueError, match=r"(?s)@distributed_step.*in loop"):
        ours.multi_instance(2)(loop)(keras.Sequential(layers()), DATA, optimizer())


def test_xla_refuses_a_step_that_reads_updated_weights():
    from fastvision.train.tf.steps import synchronised

    model, updater = keras.Sequential(layers()), optimizer()

    def step(images):
        updater.apply([tf.ones_like(weight) for weight in model.trainable_weights], model.trainable_weights)
        return model(images)

    with pytest.raises(ValueError, match="jit_compile=False"):
        synchronised(step, None, jit_compile=True)(tf.constant(X))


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
    model = keras.Sequential(layers(keras.layers.BatchNormalization(), keras.layers.Dropout(0.5)))
    seed = np.array(model.layers[2].seed_generator.state)
    by_for(
        ours.replicated_step(strategy, model, optimizer(), loss()),
        ours.distribute_dataset(strategy, loader(image_folder)),
    )
    assert all(np.isfinite(weight).all() for weight in model.get_weights())
    assert np.array(model.layers[1].moving_mean).any()
    assert (np.array(model.layers[2].seed_generator.state) - seed).tolist() == [0, 2]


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
