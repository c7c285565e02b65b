"""Correct steps on the replicas of a MirroredStrategy or MultiWorkerMirroredStrategy."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from fastvision import ranks
from fastvision.loaders import Loader
from fastvision.ranks import Place
from fastvision.train.tf import feeding, jobs
from fastvision.train.tf.groups import Cluster
from fastvision.train.tf.steps import not_empty, unblanked, weighted


def distribute_dataset(strategy: Any, data: Any) -> Any:
    """A Loader's or tf.data.Dataset's batches, each divided among the replicas. A replica's part may be empty."""

    def for_machine(context: Any) -> Any:
        place = Place(context.input_pipeline_id, context.num_input_pipelines)
        if place.world_size > 1:
            dataset = feeding.cluster_part(data, Cluster(place))
        else:
            dataset = data.to_tf_dataset() if isinstance(data, Loader) else data
        replicas = context.num_replicas_in_sync // place.world_size
        feeding.part_spec(dataset)

        def parts(*fields: Any) -> Any:
            batch = fields if len(fields) > 1 else fields[0]
            return tf.data.Dataset.range(replicas).map(
                lambda rank: feeding.part_of(batch, Place(rank, tf.constant(replicas, tf.int64)))
            )

        return dataset.flat_map(parts)

    return strategy.distribute_datasets_from_function(for_machine)


def call_model(model: Any, inputs: Any, **options: Any) -> Any:
    """`model(inputs, **options)` for a replica whose part may be empty.

    On no samples, oneDNN's convolutions return the wrong shape, and BatchNorm's statistics become NaN.
    """
    count = tf.shape(tf.nest.flatten(inputs)[0])[0]
    outputs = model(tf.nest.map_structure(not_empty, inputs), **options)
    return tf.nest.map_structure(lambda part: unblanked(part, count), outputs)


def _with_weights(values: Any, sample_weight: Any) -> Any:
    if sample_weight is None:
        return values
    if values.shape.rank == 0:
        raise ValueError("Sample weights need a loss with a value for each sample")
    return (
        values * tf.cast(sample_weight, values.dtype)[(..., *[None] * (values.shape.rank - sample_weight.shape.rank))]
    )


def average_loss(per_example: Any, sample_weight: Any = None) -> Any:
    """This replica's part of the mean over the global batch, however many samples and further axes there are."""
    values = tf.cast(per_example, tf.float64 if per_example.dtype == tf.float64 else tf.float32)
    values = _with_weights(values, sample_weight)
    count = tf.cast(tf.size(values), values.dtype)
    if tf.distribute.has_strategy():
        count = tf.distribute.get_replica_context().all_reduce("SUM", count)
    return tf.math.divide_no_nan(tf.reduce_sum(values), count)


def regularization_loss(model: Any) -> Any:
    """This replica's part of `model.losses`, which every replica computes in full."""
    return tf.nn.scale_regularization_loss(tf.add_n(model.losses)) if model.losses else 0.0


def replicated_step(
    strategy: Any,
    model: Any,
    optimizer: Any,
    loss: Callable[[Any, Any], Any],
    metrics: Sequence[Any] = (),
    *,
    jit_compile: bool = False,
) -> Callable[[Any], Any]:
    """A `tf.function` that takes a batch from `distribute_dataset`, does what one device would, and returns the loss.

    With no optimizer it evaluates. The model, optimizer and metrics are made outside the strategy's scope, where Keras
    would clip each replica's gradients before summing them. `loss` gives a mean, or a value for each sample.
    """
    variables = [
        *model.variables,
        *(optimizer.variables if optimizer else ()),
        *(part for metric in metrics for part in metric.variables),
    ]
    if (
        not model.built
        or tf.distribute.has_strategy()
        or any(hasattr(variable.value, "distribute_strategy") for variable in variables)
    ):
        raise ValueError(
            "Build the model, and make the optimizer, the metrics and the step, outside the strategy's scope"
        )
    if any(getattr(layer, "synchronized", False) for layer in model._flatten_layers()):
        raise ValueError("synchronized=True is not supported: each replica normalises its own part of a batch")
    if getattr(loss, "reduction", None) in ("sum", "mean_with_sample_weight"):
        raise ValueError(f"The loss has reduction={loss.reduction!r}, but it must be a mean over samples")  # type: ignore[attr-defined]
    if optimizer and not optimizer.built:
        optimizer.build(model.trainable_variables)
    cluster = Cluster(ranks.current_place()) if strategy.extended._in_multi_worker_mode() else None
    if cluster:
        jobs.take_from_first(cluster, model.weights)
    compute = tf.function(
        _Computation(model, loss, is_training=optimizer is not None), jit_compile=jit_compile, reduce_retracing=True
    )
    trainable, others = model.trainable_variables, model.non_trainable_variables

    def on_replica(batch: Any, weights: Any, state: Any, scale: Any) -> Any:
        count = tf.shape(tf.nest.flatten(batch)[0])[0]
        number = tf.distribute.get_replica_context().replica_id_in_sync_group
        # Seeds are the only state that is not floats. Without an offset, all replicas would drop the same units.
        state = [
            value if value.dtype.is_floating else value + tf.cast(number, value.dtype) * (1 << 20) for value in state
        ]
        value, gradients, changes, predictions = compute(tf.nest.map_structure(not_empty, batch), weights, state, scale)
        seeds = {
            at: tf.cast(change, tf.int64) * tf.cast(number == 0, tf.int64)
            for at, change in changes.items()
            if not change.dtype.is_floating
        }
        means = tf.nest.map_structure(
            lambda part: weighted(part, count),
            (1.0, value, gradients, {at: changes[at] for at in changes.keys() - seeds.keys()}),
        )
        return means, seeds, tf.nest.map_structure(lambda part: unblanked(part, count), predictions)

    @tf.function(reduce_retracing=True)
    def step(batch: Any) -> Any:
        values = [[tf.convert_to_tensor(variable.value) for variable in group] for group in (trainable, others)]
        scale = tf.convert_to_tensor(optimizer.scale_loss(1.0) if optimizer else 1.0)
        *summed, predictions = strategy.run(on_replica, (batch, *values, scale))
        (total, value, gradients, changes), seeds = tf.nest.map_structure(
            lambda part: strategy.reduce("SUM", part, None), summed
        )
        if optimizer:
            optimizer.apply(
                [tf.cast(gradients[at] / total, trainable[at].dtype) for at in sorted(gradients)],
                [trainable[at] for at in sorted(gradients)],
            )
        for at, change in ({at: change / total for at, change in changes.items()} | seeds).items():
            others[at].assign(tf.cast(change, others[at].dtype))
        if metrics:
            _, targets, sample_weight = keras.utils.unpack_x_y_sample_weight(batch)
            _update(metrics, [_joined(strategy, part) for part in (targets, predictions, sample_weight)], cluster)
        return value / total

    return step


def _joined(strategy: Any, value: Any) -> Any:
    """Of this machine's replicas. `strategy.gather` fails in a loop whose batches differ in size."""
    parts = strategy.experimental_local_results(value)
    return None if value is None else tf.nest.map_structure(lambda *fields: tf.concat(fields, 0), *parts)


def _update(metrics: Sequence[Any], arguments: list[Any], cluster: Cluster | None) -> None:
    before = {id(variable): tf.identity(variable.value) for metric in metrics for variable in metric.variables}
    for metric in metrics:
        metric.update_state(*arguments)
    if cluster:
        variables = [variable for metric in metrics for variable in metric.variables]
        increases = [variable.value - before.get(id(variable), 0) for variable in variables]
        for variable, own, total in zip(variables, increases, cluster.sum(increases, tf.float64), strict=True):
            variable.assign_add(tf.cast(total, own.dtype) - own)


class _Computation:
    """Forward and backward, as a pure function, which XLA can compile and replicas need not synchronise in."""

    def __init__(self, model: Any, loss: Callable[..., Any], is_training: bool) -> None:
        self._model, self._is_training = model, is_training
        # A Loss object would divide by the number of replicas.
        self._loss = loss.call if isinstance(loss, keras.losses.Loss) else loss

    def __call__(self, batch: Any, weights: list[Any], state: list[Any], scale: Any) -> Any:
        inputs, targets, sample_weight = keras.utils.unpack_x_y_sample_weight(batch)
        with tf.GradientTape() as tape:
            tape.watch(weights)
            predictions, after, penalties = self._model.stateless_call(
                weights, state, inputs, training=self._is_training, return_losses=True
            )
            widened = tf.nest.map_structure(lambda part: tf.cast(part, keras.config.floatx()), predictions)
            values = _with_weights(self._loss(targets, widened), sample_weight)
            value = tf.reduce_mean(values) + sum(tf.cast(tf.reduce_sum(penalty), values.dtype) for penalty in penalties)
            scaled = value * tf.cast(scale, value.dtype)
        gradients = tape.gradient(scaled, weights) if self._is_training else []
        dense = {at: tf.convert_to_tensor(gradient) for at, gradient in enumerate(gradients) if gradient is not None}
        return (
            value,
            dense,
            {at: new for at, (old, new) in enumerate(zip(state, after, strict=True)) if new is not old},
            predictions,
        )
