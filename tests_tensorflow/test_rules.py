"""Each operation's rule, and its gradient's, against the same function undivided."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf

from fastvision.train.tf import rules, step
from fastvision.train.tf.replicas import Devices
from fastvision.train.tf.step import ParallelStep
from tests_tensorflow.common import divided

RANDOM = np.random.default_rng(0)
# Every axis is as long as the batch, so no shape gives away a rule that confuses them. A replica gets a single row.
IMAGES, KERNEL = (tf.constant(RANDOM.normal(size=shape), tf.float32) for shape in [(4, 4, 4, 4), (1, 1, 4, 4)])
MATRIX, ORDER = KERNEL[0, 0], [2, 0, 3, 1]
DEVICES = Devices(["CPU:0", "CPU:1", "CPU:2"])


def volume(x):
    return tf.stack([x, x * x], 1)


def labels_of(x):
    return tf.argmax(x, -1)


BY_ROWS = {
    "broadcasting": lambda x: x * MATRIX + x[:, :1] - MATRIX[None, None] / (2 + tf.sigmoid(x)) + IMAGES.numpy(),
    "activations": lambda x: tf.nn.gelu(x) + tf.nn.silu(x) * tf.nn.elu(x) + tf.nn.relu6(x) + tf.nn.log_softmax(x),
    "choices": lambda x: tf.where(x > 0, x, MATRIX) + tf.compat.v1.where(x[:, 0, 0, 0] > 0, x, -x),
    "reductions": lambda x: tf.reduce_max(x, 1) + tf.reduce_mean(x, -1) * tf.reduce_sum(x, (1, 2))[:, None],
    "statistics of the batch": lambda x: (x - tf.reduce_mean(x, 0)) / tf.math.reduce_std(x) + tf.reduce_sum(x, (0, 2)),
    "slices": lambda x: x[:, ::-1, 1] + x[..., 2] + x[0:4, None, 3, 0] + tf.slice(x, [0, 1, 0, 0], [-1, 1, 4, 4])[:, 0],
    "joins": lambda x: tf.concat(
        [*tf.split(x, [1, 3], 2)[::-1], *tf.split(x, 2, -2), tf.stack(tf.unstack(x, axis=1), 2)], 2
    ),
    "reorders": lambda x: tf.transpose(tf.reverse(x, [1]), [0, 3, 1, 2]) * tf.roll(x, 1, 2) + tf.cumsum(x, 3),
    "reshapes": lambda x: tf.squeeze(tf.reshape(tf.reshape(x, [-1, 4]) @ MATRIX, [4, 1, 64]), 1),
    "repeats": lambda x: tf.repeat(x, 2, 1) * tf.tile(x, [1, 2, 1, 1]) + tf.broadcast_to(x[:, :1], [4, 8, 4, 4]),
    "pads": lambda x: tf.pad(tf.pad(x, [[0, 0], [1, 1], [0, 0], [0, 0]], "REFLECT"), [[0, 0], [0, 0], [2, 0], [0, 1]]),
    "products": lambda x: x @ MATRIX + tf.matmul(x, x, True) + tf.einsum("...i,ij->...j", x, MATRIX),
    "products over the batch": lambda x: tf.einsum("abcd,abce->de", x, x) + tf.matmul(x[:, 0, 0], x[:, 1, 1], True),
    "pools": lambda x: tf.nn.max_pool2d(x, 2, 2, "SAME") + tf.nn.avg_pool2d(tf.nn.lrn(x), 2, 2, "SAME"),
    "a pool before a mean": lambda x: (pooled := tf.nn.max_pool2d(x, 2, 2, "SAME")) / tf.reduce_mean(pooled**2),
    "volumes": lambda x: tf.nn.avg_pool3d(tf.nn.conv3d(volume(x), KERNEL[None], [1] * 5, "SAME"), 2, 2, "SAME"),
    "resizes": lambda x: sum(tf.image.resize(x, (6, 6), how) for how in ("bilinear", "nearest", "bicubic", "lanczos3")),
    "depth": lambda x: tf.nn.depth_to_space(tf.nn.depthwise_conv2d(x, KERNEL, [1] * 4, "SAME"), 2),
    "labels": lambda x: (
        tf.nn.sparse_softmax_cross_entropy_with_logits(labels_of(x), x)[..., None] * tf.one_hot(labels_of(x), 4)
    ),
    "a nested function": tf.function(lambda x: tf.tanh(x) * x[:, :1], input_signature=[tf.TensorSpec([None, 4, 4, 4])]),
}

ACROSS_ROWS = {
    "reductions": lambda x: x * tf.reduce_max(x, 0) + tf.reduce_prod(x, -4) + tf.cast(tf.argmax(x, 0), x.dtype),
    "slices": lambda x: x[::-1] * x[1] + x[None, 2] + x[:, 0, 0, 0][..., ::-1] + tf.concat([x[1:], x[:1]], 0),
    "reorders": lambda x: tf.transpose(x) * tf.reverse(x, [0]) + tf.roll(x, 1, 0) * tf.cumsum(x) + tf.nn.softmax(x, 0),
    "joins": lambda x: (
        tf.stack(tf.unstack(x)[::-1]) * tf.concat(tf.split(x, 2)[::-1], 0) + tf.tile(x, [2, 1, 1, 1])[2:6]
    ),
    "gathers": lambda x: tf.gather(x, ORDER) * tf.gather(x, ORDER, axis=2) + tf.gather(MATRIX, labels_of(x)),
    "gathers by row": lambda x: tf.gather(x, labels_of(x), batch_dims=3) + tf.math.top_k(x, 2).values[..., 1],
    "similarities": lambda x: tf.matmul(x[:, 0, 0], x[:, 1, 1], False, True) + tf.einsum("abcd,ebcd->ae", x, x),
    "a row as the last axis": lambda x: x * tf.nn.softmax(x[:, 0, 0, 0]) + tf.one_hot(labels_of(x), 4, axis=0),
    "reshapes": lambda x: tf.reshape(tf.nn.softmax(tf.reshape(x, [2, -1])), [8, -1]) + tf.squeeze(x[:, :1, :1, :1])[0],
    "the contrast of one image": lambda x: tf.image.adjust_contrast(tf.stop_gradient(x[:, 0]), 3.0) * x[:, 1],
    "a size that depends on values": lambda x: x * tf.reduce_mean(tf.boolean_mask(x, x > 0)),
    "a branch": lambda x: tf.cond(tf.reduce_sum(x) > 0, lambda: x * x, lambda: -x),
    "a loop": lambda x: tf.while_loop(lambda n, _: n < 3, lambda n, y: (n + 1, tf.sin(y) + x), (0, x))[1],
    "Python": lambda x: tf.ensure_shape(tf.py_function(lambda y: y * y[::-1], [x], x.dtype), x.shape),
}


def with_gradients(function):
    def run(images):
        with tf.GradientTape() as tape:
            tape.watch([images, KERNEL])
            output = function(tf.nn.conv2d(images, KERNEL, 1, "SAME"))
            total = tf.reduce_sum(tf.sin(output))
        return output, *tape.gradient(total, [images, KERNEL])

    return run


def plan_after_comparing(function):
    run = with_gradients(function)
    with divided() as plans:
        found = ParallelStep(run, DEVICES)(IMAGES)
    for ours, theirs in zip(found, run(IMAGES), strict=True):
        np.testing.assert_allclose(ours, theirs, 0, 2e-4 * np.abs(theirs).max(), equal_nan=False)
    return plans[0]


@pytest.mark.parametrize("name", BY_ROWS)
def test_work_by_rows_stays_on_the_replicas(name):
    plan = plan_after_comparing(BY_ROWS[name])
    collected = {value.name for stage in plan.stages for value in stage.collected if value.layout.name == "ROWS"}
    assert collected <= {result.name for result in plan.flow.results}


@pytest.mark.parametrize("name", ACROSS_ROWS)
def test_work_across_rows_sees_them_all(name):
    plan_after_comparing(ACROSS_ROWS[name])


def test_replicas_that_disagree_are_refused_before_any_update(monkeypatch):
    weights = tf.Variable(MATRIX)

    def update(images):
        weights.assign_sub(tf.reduce_sum(tf.cumsum(images @ weights), (0, 1)))

    monkeypatch.setitem(rules._RULES, "Cumsum", lambda operation: rules.Rule((0,)))
    with pytest.raises(RuntimeError, match="disagrees with the original"):
        ParallelStep(update, DEVICES)(IMAGES)
    np.testing.assert_array_equal(weights, MATRIX)


def test_reads_and_writes_keep_their_order_across_stages():
    def outcome(wrap):
        weights, seen = tf.Variable(MATRIX), []

        def update(images):
            before = images @ weights
            weights.assign(tf.reduce_mean(before, (0, 1)))
            tf.numpy_function(lambda: seen.append("first"), [], [])
            after = tf.reduce_mean(images @ weights)
            weights.assign_add(tf.ones_like(weights))
            tf.numpy_function(lambda _: seen.append("second"), [after], [])
            return after + tf.reduce_sum(weights)

        return float(wrap(update)(IMAGES)), seen

    (found, order), (expected, _) = outcome(lambda update: ParallelStep(update, DEVICES)), outcome(tf.function)
    assert (found, order) == (pytest.approx(expected, 1e-5), ["first", "second"])


def test_arguments_and_results_of_any_structure():
    @dataclasses.dataclass(frozen=True)
    class Settings:
        factor: float

    def run(batch, settings, power):
        values = (batch["images"] @ MATRIX * settings.factor) ** power
        return {"values": values, "nothing": None, "same": batch["images"], "more": batch["lengths"] + 1, "one": 1}

    divided_run, batch = ParallelStep(run, DEVICES), {"images": IMAGES.numpy(), "lengths": tf.ragged.range([1, 3])}
    for factor, power in ((1.0, 1), (2.0, 1), (2.0, 2)):
        result = divided_run(batch, Settings(factor), power=power)
        np.testing.assert_allclose(result["values"], (IMAGES @ MATRIX * factor) ** power, 1e-4, 1e-4)
    assert (result["nothing"], result["more"].to_list(), int(result["one"])) == (None, [[1], [1, 2, 3]], 1)
    np.testing.assert_array_equal(result["same"], IMAGES)


def test_what_is_not_divided_still_runs_and_says_so(monkeypatch):
    with pytest.warns(UserWarning, match="runs in one process"):
        np.testing.assert_array_equal(ParallelStep(lambda images: images + 1, DEVICES)(IMAGES), IMAGES + 1)
    monkeypatch.setattr(step, "MOST_SIGNATURES", 1)
    product = ParallelStep(lambda images: images @ MATRIX, DEVICES)
    product(IMAGES)
    with pytest.warns(UserWarning, match="Resize or pad"):
        np.testing.assert_allclose(product(IMAGES[:3]), IMAGES[:3] @ MATRIX, 1e-5, 1e-5)
