"""A loader as a tf.data.Dataset."""

import copy
import dataclasses
from collections.abc import Iterator
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np

from fastvision import machine
from fastvision.frameworks import require
from fastvision.loaders.passes import Batches

if TYPE_CHECKING:
    from fastvision.loaders.loader import Loader


def _as_tuples(batch: Any) -> Any:
    """tf.data would make one tensor of a list."""
    if isinstance(batch, dict):
        return {key: _as_tuples(part) for key, part in batch.items()}
    if not isinstance(batch, list | tuple):
        return batch
    return np.array(batch, object) if batch and isinstance(batch[0], str | bytes) else tuple(map(_as_tuples, batch))


def to_tf_dataset(loader: "Loader") -> Any:
    tf = require("tensorflow")
    if loader.device is not None or loader.dtype == "bfloat16":
        raise ValueError("to_tf_dataset() gives NumPy's types on the CPU. Leave out device and dtype='bfloat16'.")
    form = dataclasses.replace(loader._batch_format(), output="numpy", channels_last=True, pin_for=None)
    twin = loader._on(copy.copy(loader.sampler))  # so that looking at a batch does not use up an epoch
    twin.prefetch_factor, twin.persistent_workers = 1, False
    example = _as_tuples(next(Batches(twin, form), None))
    if example is None:
        raise ValueError("The loader gives no batch. Use a smaller batch_size, or drop_last=False.")
    fields = list(map(np.asarray, tf.nest.flatten(example)))
    types = [tf.string if field.dtype == object else tf.as_dtype(field.dtype) for field in fields]
    has_one_size = loader.batch_size and (
        loader.drop_last or not (loader.is_iterable or len(loader.sampler) % loader.batch_size)
    )
    is_even = (
        has_one_size and not loader.sampler.is_split and (loader.drop_last or loader.sampler.place.world_size == 1)
    )
    shapes = [(len(field) if is_even else None, *field.shape[1:]) if field.ndim else () for field in fields]
    example = tf.nest.map_structure(lambda _: 0, example)
    del fields

    # from_generator copies what it yields, so it yields tickets. numpy_function uses an aligned array as it is.
    waiting: dict[int, list[Any]] = {}
    tickets = count()

    def issue() -> Iterator[int]:
        machine.reuse_large_blocks()  # on Python 3.11, tf.data has just made every block of 128 KB fresh pages
        for batch in Batches(loader, form):
            waiting[ticket := next(tickets)] = tf.nest.flatten(_as_tuples(batch))
            del batch
            yield ticket

    def redeem(ticket: Any) -> Any:
        tensors = tf.nest.flatten(
            tf.numpy_function(lambda number: _unwrapped(waiting.pop(int(number))), [ticket], types)
        )
        return tf.nest.pack_sequence_as(example, list(map(tf.ensure_shape, tensors, shapes)))

    dataset = tf.data.Dataset.from_generator(issue, output_signature=tf.TensorSpec((), tf.int64)).map(redeem)
    if not loader.is_iterable:
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(len(loader)))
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
