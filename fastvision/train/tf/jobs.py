"""Running a function on Keras objects in a group of processes: new ones on this machine, or a cluster's own."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from fastvision import machine, randomness, ranks
from fastvision.train import launch
from fastvision.train.sums import Sums
from fastvision.train.tf import clusters, feeding, shipping
from fastvision.train.tf.groups import Cluster, Group, Machine

Job = Callable[..., Any]  # takes the group, then its arguments


def process_count(num_processes: Any, cores_per_process: int | None) -> int:
    """0 for none: the work stays in this process, alone."""
    launch.check_counts(num_processes, cores_per_process)
    if keras.backend.backend() != "tensorflow":
        raise ValueError(
            f"This needs Keras on TensorFlow, not on {keras.backend.backend()}. Set KERAS_BACKEND=tensorflow."
        )
    if ranks.current_place().world_size > 1:
        if not clusters.is_configured() or num_processes not in (1, "auto"):
            raise ValueError(
                "This process is already one of several. On a cluster, call get_strategy() first and leave out "
                "num_processes; on one machine, start a single process."
            )
        return ranks.current_place().world_size
    count = launch.process_count(num_processes, len(tf.config.list_physical_devices("GPU")), cores_per_process)
    return count if count > 1 or cores_per_process else 0


def run(job: Job, arguments: tuple[Any, ...], count: int, cores_per_process: int | None) -> Any:
    """Rank 0's result. The models, optimizers, metrics and variables in the job get their trained state."""
    if tf.distribute.has_strategy():
        raise ValueError("Make this call outside the strategy's scope")
    if ranks.current_place().world_size > 1:
        return _run_on_cluster(job, arguments)
    gpus = len(tf.config.list_physical_devices("GPU"))
    with ExitStack() as resources:
        sums, dealer = Sums(count, resources), feeding.Dealer(count, resources)
        content, stateful = shipping.pack((arguments, job), dealer.stand_in_for)
        policy, seed = keras.config.dtype_policy().name, randomness.global_seed() % 2**31
        as_rank = partial(_as_rank, content, sums, dealer.descriptors, (policy, keras.config.floatx()), seed)
        descriptors = [*sums.descriptors, *dealer.descriptors]
        try:
            result, states = launch.run(
                as_rank, count, cores_per_process=cores_per_process, gpus=gpus, descriptors=descriptors
            )[0]
        except Exception as error:
            raise dealer.error or error from None
    shipping.restore(stateful, states)
    return result


def join(sums: Sums) -> Group:
    """For a launched process. It gets a GPU of its own, if there are any."""
    rank, world_size = ranks.current_place()
    gpus = tf.config.list_physical_devices("GPU")
    if 0 < len(gpus) < world_size:
        raise ValueError(f"Each of {world_size} processes needs a GPU, but there are {len(gpus)}. Lower num_processes.")
    if gpus:
        tf.config.set_visible_devices(gpus[rank], "GPU")
        tf.config.experimental.set_memory_growth(gpus[rank], True)
    sums.join(rank)
    return Machine(sums)


def _as_rank(content: bytes, sums: Sums, pipes: list[int], types: tuple[str, str], seed: int, _: launch.Rank) -> Any:
    group = join(sums)
    place = group.place
    keras.config.set_floatx(types[1])
    keras.config.set_dtype_policy(types[0])
    keras.utils.set_random_seed(seed)  # so that weights that the job makes start the same everywhere
    (arguments, job), stateful = shipping.unpack(content, feeding.Player(pipes[place.rank], place).dataset_for)
    result = _run_in(group, job, arguments, stateful)
    return (result, shipping.states_of(stateful)) if place.rank == 0 else None


def _run_on_cluster(job: Job, arguments: tuple[Any, ...]) -> Any:
    """On copies, which are plain variables even if the originals were made in the strategy's scope."""
    clusters.ensure_joined()
    machine.keep_freed_memory()
    group, data = Cluster(ranks.current_place()), []
    content, originals = shipping.pack((arguments, job), lambda source: data.append(source) or str(len(data) - 1))  # type: ignore[func-returns-value]
    (arguments, job), copies = shipping.unpack(content, lambda number: feeding.cluster_part(data[int(number)], group))
    take_from_first(group, [weight for copy in copies if isinstance(copy, keras.Model) for weight in copy.weights])
    result = _run_in(group, job, arguments, copies)
    shipping.restore(originals, shipping.states_of(copies))
    return result


def _run_in(group: Group, job: Job, arguments: tuple[Any, ...], stateful: list[Any]) -> Any:
    layers = {
        id(layer): layer for model in stateful if isinstance(model, keras.Model) for layer in model._flatten_layers()
    }
    for layer in layers.values():
        if getattr(layer, "synchronized", False):
            raise ValueError(f"{layer.name} has synchronized=True, but each process normalises its own part of a batch")
        for generator in layer._seed_generators:  # or all ranks would drop the same units
            generator.state.assign(
                generator.state.numpy() + np.array([group.place.rank << 20, 0], generator.state.dtype)
            )
    return job(group, *arguments)


def take_from_first(group: Group, variables: list[Any]) -> None:
    """Usually they are the same already, and comparing takes a tenth of the time."""
    if not group.agree_on(np.ravel(tf.convert_to_tensor(variable.value)).view(np.uint8) for variable in variables):
        values = group.from_first([variable.value for variable in variables])
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
