"""Correct steps on the replicas of a MirroredStrategy or MultiWorkerMirroredStrategy."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import keras
import tensorflow as tf

from fastvision import ranks
from fastvision.loaders import Loader
from fastvision.train.tf import clusters
from fastvision.train.tf.collectives import Cluster, digest
from fastvision.train.tf.replicas import Devices
from fastvision.train.tf.scope import dataset_of
from fastvision.train.tf.step import ParallelStep

Tensors: TypeAlias = tf.Tensor | tuple[Any, ...] | list[Any] | dict[str, Any]  # one, or a nest of them
Loss = Callable[[Tensors, Tensors], tf.Tensor]


def distribute_dataset(
    strategy: tf.distribute.Strategy, data: Loader | tf.data.Dataset
) -> tf.distribute.DistributedDataset:
    """Divides each batch among a strategy's replicas. A replica's part may be empty.

    Args:
        strategy: Has the replicas.
        data: Gives global batches. On a cluster, a `tf.data.Dataset` must give the same on every machine.
    """
    cluster = _cluster_of(strategy)
    if isinstance(data, Loader):
        dataset = dataset_of(data, cluster, sharded=True)
        _check_batched(dataset)
    else:
        _check_batched(data)
        dataset = _part_of_machine(data, cluster) if cluster else data
    replicas = _local_replicas(strategy)

    def parts(*fields: tf.Tensor) -> tf.data.Dataset:
        return tf.data.Dataset.range(replicas).map(lambda replica: _part(fields, tf.cast(replica, tf.int32), replicas))

    return strategy.distribute_datasets_from_function(lambda _: dataset.flat_map(parts))


def _local_replicas(strategy: tf.distribute.Strategy) -> int:
    """The default strategy has one, but names no device."""
    return len(strategy.extended.worker_devices) if strategy.num_replicas_in_sync > 1 else 1


def _cluster_of(strategy: tf.distribute.Strategy) -> Cluster | None:
    spans_machines = strategy.num_replicas_in_sync > _local_replicas(strategy)
    return clusters.join() if spans_machines and ranks.current_place().world_size > 1 else None


def _check_batched(dataset: tf.data.Dataset) -> None:
    for spec in tf.nest.flatten(dataset.element_spec):
        if not isinstance(spec, tf.TensorSpec) or spec.shape.rank == 0:
            raise ValueError(
                f"Only batches of dense tensors can be divided, but the dataset has {spec}. Call its batch()."
            )


def _part(fields: tuple[Any, ...], number: int | tf.Tensor, count: int) -> Tensors:
    def rows(field: tf.Tensor) -> tf.Tensor:
        size = tf.shape(field)[0]
        # Rounded up, so that the first replica, whose variables the others follow, is never the empty one.
        return field[-(-size * number // count) : -(-size * (number + 1) // count)]

    return tf.nest.map_structure(rows, fields if len(fields) > 1 else fields[0])


def _part_of_machine(dataset: tf.data.Dataset, cluster: Cluster) -> tf.data.Dataset:
    fields = tf.nest.flatten(next(iter(dataset), ()))
    targets = fields[1:] or fields  # the inputs may be augmented differently
    if len(set(cluster.all_gather_object(digest(targets), "compare datasets"))) > 1:
        raise ValueError("The machines' datasets give different batches. Give every shuffle a seed, or use a Loader.")
    return dataset.map(lambda *batch: _part(batch, *cluster.place))


def call_model(model: keras.Layer, inputs: Tensors, **options: object) -> Tensors:
    """`model(inputs, **options)` for a replica whose part may be empty.

    On no samples, oneDNN's convolutions return the wrong shape, and BatchNorm's statistics become NaN. So the model
    gets one blank sample then, whose output is dropped.

    Args:
        model: A model or a layer.
        inputs: This replica's part of them.
        **options: For the model's call, such as `training`.
    """
    has_samples = tf.cast(tf.shape(tf.nest.flatten(inputs)[0])[0] > 0, tf.int32)
    outputs = model(tf.nest.map_structure(_not_empty, inputs), **options)
    return tf.nest.map_structure(
        lambda output: output[: tf.shape(output)[0] * has_samples] if output.shape.rank else output, outputs
    )


def _not_empty(tensor: tf.Tensor) -> tf.Tensor:
    if not tensor.shape.rank or tensor.shape[0]:
        return tensor
    shape = tf.shape(tensor)

    def blank() -> tf.Tensor:
        return tf.zeros(tf.concat([[1], shape[1:]], 0), tensor.dtype)

    filled = blank() if tensor.shape[0] == 0 else tf.cond(shape[0] == 0, blank, lambda: tensor)
    return tf.ensure_shape(filled, [None, *tensor.shape[1:]])


def _spread(sample_weight: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """The weights with an axis for each of the values'."""
    return sample_weight[(..., *[None] * (values.shape.rank - sample_weight.shape.rank))]


def _weighted(values: tf.Tensor, sample_weight: tf.Tensor | None) -> tf.Tensor:
    if sample_weight is None:
        return values
    if values.shape.rank == 0:
        raise ValueError("Sample weights need a loss with a value for each sample")
    return values * _spread(tf.cast(sample_weight, values.dtype), values)


def average_loss(per_example: tf.Tensor, sample_weight: tf.Tensor | None = None) -> tf.Tensor:
    """This replica's part of the mean over the global batch, however many samples and further axes there are.

    Args:
        per_example: The loss of each of this replica's samples, or pixels.
        sample_weight: A factor for each sample.
    """
    values = tf.cast(per_example, tf.float64 if per_example.dtype == tf.float64 else tf.float32)
    values = _weighted(values, sample_weight)
    count = tf.cast(tf.size(values), values.dtype)
    if tf.distribute.has_strategy():
        count = tf.distribute.get_replica_context().all_reduce("SUM", count)
    return tf.math.divide_no_nan(tf.reduce_sum(values), count)


def regularization_loss(model: keras.Layer) -> tf.Tensor | float:
    """This replica's part of `model.losses`, which every replica computes in full.

    Args:
        model: One that has been called in this step.
    """
    return tf.nn.scale_regularization_loss(tf.add_n(model.losses)) if model.losses else 0.0


def replicated_step(
    strategy: tf.distribute.Strategy,
    model: keras.Model,
    optimizer: keras.Optimizer | None,
    loss: Loss,
    metrics: Sequence[keras.Metric] = (),
    *,
    jit_compile: bool = False,
) -> Callable[[Tensors], tf.Tensor]:
    """Makes a step that takes a batch from `distribute_dataset`, does what one device would, and returns the loss.

    Make the model, the optimizer and the metrics outside the strategy's scope.

    Args:
        strategy: Has the replicas.
        model: A built one.
        optimizer: None makes a step that evaluates.
        loss: Takes the targets and the predictions. Values for each sample or pixel are averaged.
        metrics: Each is updated with the targets, the predictions and the sample weights. A plain `Mean` gets the loss.
        jit_compile: Whether XLA compiles the replicas' work.
    """
    holders = [model, *metrics, *([optimizer] if optimizer else [])]
    variables = [variable.value for holder in holders for variable in holder.variables]
    is_mirrored = any(isinstance(variable, tf.distribute.DistributedValues) for variable in variables)
    if not model.built or is_mirrored or tf.distribute.has_strategy():
        raise ValueError(
            "Build the model, and make the optimizer, the metrics and the step, outside the strategy's scope"
        )
    if optimizer and not optimizer.built:
        optimizer.build(model.trainable_variables)

    def on_batch(batch: Tensors) -> tf.Tensor:
        inputs, targets, sample_weight = keras.utils.unpack_x_y_sample_weight(batch)
        with tf.GradientTape() as tape:
            predictions = model(inputs, training=optimizer is not None)
            value = _mean_loss(loss, targets, predictions, sample_weight)
            value += sum(tf.cast(tf.reduce_sum(penalty), value.dtype) for penalty in model.losses)
            scaled = optimizer.scale_loss(value) if optimizer else value
        if optimizer:
            optimizer.apply(tape.gradient(scaled, model.trainable_variables), model.trainable_variables)
        for metric in metrics:
            if type(metric).update_state is keras.metrics.Mean.update_state:
                metric.update_state(value, tf.shape(tf.nest.flatten(inputs)[0])[0])
            else:
                metric.update_state(targets, predictions, sample_weight)
        return value

    if strategy.num_replicas_in_sync == 1:
        return tf.function(on_batch, jit_compile=jit_compile, reduce_retracing=True)
    devices = Devices(strategy.extended.worker_devices, _cluster_of(strategy))
    divided = ParallelStep(tf.function(on_batch), devices, jit_compile, sharded=True)

    def step(batch: Tensors) -> tf.Tensor:
        parts = strategy.experimental_local_results(batch)
        return divided(tf.nest.map_structure(lambda *fields: tf.concat(fields, 0), *parts))

    return step


def _mean_loss(loss: Loss, targets: Tensors, predictions: Tensors, sample_weight: tf.Tensor | None) -> tf.Tensor:
    widened = tf.nest.map_structure(lambda part: tf.cast(part, keras.config.floatx()), predictions)
    if not isinstance(loss, keras.Loss):
        return tf.reduce_mean(_weighted(loss(targets, widened), sample_weight))
    if sample_weight is not None:
        sample_weight = _spread(sample_weight, loss.call(targets, widened))
    return tf.reduce_mean(loss(targets, widened, sample_weight))
