"""Choosing the replicas for a stretch of the user's program."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

import keras
import tensorflow as tf

from fastvision import machine, ranks
from fastvision.loaders import Loader
from fastvision.train import launch
from fastvision.train.tf import clusters
from fastvision.train.tf.collectives import Cluster
from fastvision.train.tf.processes import Processes
from fastvision.train.tf.replicas import Devices, Replicas
from fastvision.train.tf.step import ParallelStep


@dataclass
class Scope:
    """An open `data_parallel` block."""

    replicas: Replicas | None  # None if the work stays with the caller
    counts: tuple[launch.ProcessCount, int | None]  # as they were asked for
    steps: dict[object, ParallelStep] = field(default_factory=dict)  # of the `distributed_step`s that have run in it
    step_calls: int = 0

    @property
    def cluster(self) -> Cluster | None:
        """The machines that share the work, if there are several."""
        return self.replicas.cluster if self.replicas else None


_open: list[Scope] = []


def current_scope() -> Scope | None:
    """The innermost open scope."""
    return _open[-1] if _open else None


def gpus() -> list[str]:
    """The names of the GPUs that this process may use."""
    return [device.name for device in tf.config.list_logical_devices("GPU")]


@contextmanager
def open_scope(num_processes: launch.ProcessCount, cores_per_process: int | None) -> Iterator[Scope]:
    """Starts replicas for the block, or uses those of the enclosing one if they are what is asked for."""
    launch.check_counts(num_processes, cores_per_process)
    if keras.backend.backend() != "tensorflow":
        raise ValueError(
            f"This needs Keras on TensorFlow, not on {keras.backend.backend()}. Set KERAS_BACKEND=tensorflow."
        )
    outer, counts = current_scope(), (num_processes, cores_per_process)
    if outer and counts in (outer.counts, ("auto", None)):
        yield outer
        return
    with ExitStack() as resources:
        resources.enter_context(machine.reusing_freed_memory())
        scope = Scope(_replicas(num_processes, cores_per_process, resources), counts)
        if scope.replicas and tf.distribute.has_strategy():
            raise ValueError("Make this call outside the strategy's scope")
        _open.append(scope)
        try:
            yield scope
        finally:
            _open[:] = [other for other in _open if other is not scope]


def _replicas(
    num_processes: launch.ProcessCount, cores_per_process: int | None, resources: ExitStack
) -> Replicas | None:
    if ranks.current_place().world_size > 1:
        if not clusters.is_configured() or num_processes not in (1, "auto"):
            raise ValueError(
                "This process is already one of several. On a cluster, call get_strategy() first and leave out "
                "num_processes; on one machine, start a single process."
            )
        cluster = clusters.join()
        return Devices(gpus() or ["CPU:0"], cluster)
    devices = gpus()
    count = launch.process_count(num_processes, len(devices), cores_per_process)
    if devices:  # TensorFlow has taken their memory for this process, so another could not use them
        return Devices(devices[:count]) if count > 1 else None
    if count == 1 and not cores_per_process:
        return None
    return Processes(count, cores_per_process, resources, num_processes == "auto" and not cores_per_process)


def dataset_of(loader: Loader, cluster: Cluster | None = None, sharded: bool = False) -> tf.data.Dataset:
    """The batches that one process would get. With `sharded`, a cluster's machine gets its part of each."""
    if cluster:
        own = loader.state_dict()
        first = cluster.broadcast_object(own, "share a loader's seed")
        if own != first:
            loader.load_state_dict(first)
    if ranks.current_place().world_size == 1:
        return loader.to_tf_dataset()
    rank, world_size = cluster.place if cluster and sharded else (0, 1)
    return loader.for_rank(rank, world_size, deal="parts").to_tf_dataset()
