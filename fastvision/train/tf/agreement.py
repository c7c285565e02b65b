"""What keeps a cluster's machines, each of which runs the whole program, on the same step with the same values."""

import secrets
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import tensorflow as tf
import xxhash

from fastvision.train.tf.collectives import Cluster, digest
from fastvision.train.tf.dataflow import Dataflow
from fastvision.train.tf.tasks import Seeds


class Shards(NamedTuple):
    """How the machines hold a batch of which each has read only its part."""

    sizes: tuple[int, ...]
    rank: int

    @property
    def own_rows(self) -> range:
        """This machine's."""
        starts = [0, *accumulate(self.sizes)]
        return range(starts[self.rank], starts[self.rank + 1])


def whole_specs(specs: Sequence[tf.TypeSpec], cluster: Cluster) -> tuple[list[tf.TypeSpec], Shards]:
    """The types of the batch of which this machine has a part with these `specs`."""
    gathered = cluster.all_gather_object(list(specs), "run a step")
    sizes: list[int] = []
    for own in gathered:
        counts = {spec.shape[0] if isinstance(spec, tf.TensorSpec) else -1 for spec in own if spec.shape.rank}
        if len(counts) != 1 or -1 in counts:
            raise ValueError(f"A machine's part of a batch must be dense tensors of as many rows each, not {own}")
        sizes.append(counts.pop())
    wholes = [
        [tf.TensorSpec([sum(sizes), *spec.shape[1:]], spec.dtype) if spec.shape.rank else spec for spec in own]
        for own, size in zip(gathered, sizes, strict=True)
        if size or not any(sizes)
    ]
    if any(whole != wholes[0] for whole in wholes):
        raise ValueError(
            f"The machines' parts of a batch differ in more than their length: {gathered}. Pad them alike."
        )
    return wholes[0], Shards(tuple(sizes), cluster.place.rank)


def common_batch(tensors: Sequence[tf.Tensor], cluster: Cluster) -> list[tf.Tensor]:
    """Rank 0's, where each machine has read a whole batch. The inputs may be augmented differently, but no target."""
    digests = cluster.all_gather_object((digest(tensors[:1]), digest(tensors[1:] or tensors)), "run a step")
    if len({targets for _, targets in digests}) > 1:
        raise ValueError("The machines' datasets give different batches. Give every shuffle a seed, or use a Loader.")
    if len(set(digests)) == 1:
        return list(tensors)
    own = [part.numpy() for part in tf.nest.flatten(tensors[0], expand_composites=True)]
    first = list(map(tf.constant, cluster.broadcast_object(own, "send a batch")))
    return [tf.nest.pack_sequence_as(tensors[0], first, expand_composites=True), *tensors[1:]]


def common_seeds(flow: Dataflow, cluster: Cluster) -> Seeds:
    """Every machine runs TensorFlow's stateful random operations for the whole batch, and must draw the same."""
    drawing = [operation for operation in flow.operations if "seed2" in operation.node_def.attr]
    own = [(operation.get_attr("seed"), operation.get_attr("seed2")) for operation in drawing]
    pairs = cluster.broadcast_object([pair if any(pair) else (1, secrets.randbits(31)) for pair in own], "share seeds")
    return {operation: {"seed": seed, "seed2": seed2} for operation, (seed, seed2) in zip(drawing, pairs, strict=True)}


def check_same_step(flow: Dataflow, cluster: Cluster) -> None:
    """Raises ValueError unless all machines have traced the same operations, with the same constants."""
    hasher = xxhash.xxh3_64()
    numbers = {operation: number for number, operation in enumerate(flow.inputs)}
    for operation, inputs in flow.inputs.items():
        shapes = [str(output.shape) for output in operation.outputs]
        hasher.update(repr((operation.type, shapes, [numbers.get(tensor.op) for tensor in inputs])).encode())
        if operation.type == "Const":
            hasher.update(operation.node_def.attr["value"].SerializeToString())
    if len(set(cluster.all_gather_object(hasher.intdigest(), "compare steps"))) > 1:
        raise ValueError(
            "The machines' copies of the model, the optimizer or the loss disagree. Each must make them in the same "
            "way, with the same seeds."
        )
