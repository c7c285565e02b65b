"""A loader as a tf.data.Dataset."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from fastvision import machine
from fastvision.frameworks import require
from fastvision.loaders.passes import Batches
from fastvision.loaders.preparing import PassOptions
from fastvision.loaders.resources import Resources
from fastvision.loaders.statistics import Recorder


def _as_tuples(batch: Any) -> Any:
    """tf.data would make one tensor of a list."""
    if isinstance(batch, dict):
        return {key: _as_tuples(part) for key, part in batch.items()}
    if not isinstance(batch, list | tuple):
        return batch
    if batch and not isinstance(batch[0], str | bytes):
        return tuple(map(_as_tuples, batch))
    return np.array(
        [text.encode(errors="surrogateescape") if isinstance(text, str) else text for text in batch], object
    )


def _first_batch(options: PassOptions, resources: Resources) -> Any:
    """Without using up an epoch."""
    workers = replace(options.workers, prefetch_factor=1, persistent_workers=False)
    return next(
        Batches(replace(options, schedule=options.schedule.detached(), workers=workers), resources, Recorder()), None
    )


def _has_one_batch_size(options: PassOptions) -> bool:
    schedule, sampling = options.schedule, options.schedule.options
    if not sampling.batch_size or schedule.deal == "parts" or options.workers.on_error == "drop":
        return False
    if sampling.drop_last:
        return True
    is_known = not sampling.is_iterable and schedule.is_sized() and schedule.sharding().job.world_size == 1
    return is_known and schedule.sample_count() % sampling.batch_size == 0


def to_tf_dataset(options: PassOptions, resources: Resources, recorder: Recorder) -> Any:
    tf, schedule = require("tensorflow"), options.schedule
    example = _as_tuples(_first_batch(options, resources))
    if example is None:
        raise ValueError("The loader gives no batch. Use a smaller batch_size, or drop_last=False.")
    fields = list(map(np.asarray, tf.nest.flatten(example)))
    types = [tf.string if field.dtype == object else tf.as_dtype(field.dtype) for field in fields]
    is_even = _has_one_batch_size(options)
    shapes = [(len(field) if is_even else None, *field.shape[1:]) if field.ndim else () for field in fields]
    example = tf.nest.map_structure(lambda _: 0, example)
    del fields

    # from_generator copies what it yields, so it yields tickets. numpy_function uses an aligned array as it is.
    waiting: dict[int, list[Any]] = {}
    tickets = count()

    def issue() -> Iterator[int]:
        machine.reuse_large_blocks()  # on Python 3.11, tf.data has just made every block of 128 KB fresh pages
        for batch in Batches(options, resources, recorder):
            waiting[ticket := next(tickets)] = tf.nest.flatten(_as_tuples(batch))
            del batch
            yield ticket

    def redeem(ticket: Any) -> Any:
        tensors = tf.nest.flatten(
            tf.numpy_function(lambda number: _unwrapped(waiting.pop(int(number))), [ticket], types)
        )
        return tf.nest.pack_sequence_as(example, list(map(tf.ensure_shape, tensors, shapes)))

    dataset = tf.data.Dataset.from_generator(issue, output_signature=tf.TensorSpec((), tf.int64)).map(redeem)
    if schedule.is_sized() and not schedule.options.is_iterable and options.workers.on_error != "drop":
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(schedule.step_count()))
    # Looking ahead would leave tickets unredeemed when a pass is abandoned. The loader works ahead anyway.
    return without_lookahead(dataset)


def without_lookahead(dataset: Any) -> Any:
    """For a dataset that is already sharded."""
    tf = require("tensorflow")
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    options.autotune.enabled = options.experimental_optimization.map_parallelization = False
    options.experimental_optimization.inject_prefetch = False
    return dataset.with_options(options)


def _unwrapped(fields: list[Any]) -> Any:
    return fields if len(fields) > 1 else fields[0]
