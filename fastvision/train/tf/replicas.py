"""What runs the divided part of a step, and the kind that stays in this process: its devices."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import tensorflow as tf

from fastvision.train.tf import tasks
from fastvision.train.tf.collectives import Cluster
from fastvision.train.tf.partition import Plan
from fastvision.train.tf.values import Layout, Value


class Program(ABC):
    """A plan, ready to run on replicas."""

    @abstractmethod
    def run(self, stage: int, sent: Mapping[Value, tf.Tensor]) -> None:
        """Runs a stage on all replicas, and waits for them. `sent` has whole tensors, whatever layout they are for."""

    @abstractmethod
    def collect(self, values: Sequence[Value]) -> list[tf.Tensor]:
        """The whole tensors of values that this step's stages have returned: rows joined, and terms added."""

    def finish(self) -> None:  # noqa: B027
        """Frees what the step has left on the replicas."""


class Replicas(ABC):
    """Processes or devices, each of which computes on some rows of the batch."""

    cluster: Cluster | None = None  # the machines that have the other replicas

    @abstractmethod
    def load(self, plan: Plan, jit_compile: bool) -> Program:
        """Prepares the replicas' side of a plan."""

    def pays_off(self, plan: Plan) -> bool:
        """False if the number of replicas was left to us, and the caller alone is faster."""
        return True


def split_evenly(rows: range, count: int) -> list[range]:
    """Neighbouring rows for each of `count` holders. Some get none if there are too few."""
    bounds = [rows.start + len(rows) * number // count for number in range(count + 1)]
    return [range(start, stop) for start, stop in pairwise(bounds)]


def slice_for(rows: range, among: range, length: int) -> slice:
    """Where some of the batch's rows lie in a tensor that has `length` rows for those of `among`."""
    factor = length // len(among)
    return slice((rows.start - among.start) * factor, (rows.stop - among.start) * factor)


class Devices(Replicas):
    """Devices of this process: GPUs, or logical CPUs.

    Args:
        names: The devices.
        cluster: The machines that share each batch, if this is one of several.
    """

    def __init__(self, names: Sequence[str], cluster: Cluster | None = None) -> None:
        self.names, self.cluster = list(names), cluster
        self.threads = ThreadPoolExecutor(len(names), "fastvision-device")

    def load(self, plan: Plan, jit_compile: bool, own_rows: range | None = None) -> "DeviceProgram":
        """`own_rows` are those of this machine, by default an even share."""
        if own_rows is None:
            rank, world_size = self.cluster.place if self.cluster else (0, 1)
            own_rows = split_evenly(range(plan.batch_size), world_size)[rank]
        return DeviceProgram(self, plan, jit_compile, own_rows)


class DeviceProgram(Program):
    """A plan on this process's devices, each of which a thread drives."""

    def __init__(self, devices: Devices, plan: Plan, jit_compile: bool, own_rows: range) -> None:
        self._devices, self._plan, self._own_rows = devices, plan, own_rows
        self._parts = [rows for rows in split_evenly(own_rows, len(devices.names)) if rows]
        self._tasks = {
            size: [tasks.replica_task(plan, stage.replica, size, jit_compile) for stage in plan.stages]
            for size in set(map(len, self._parts))
        }
        self._values: list[dict[Value, tf.Tensor]] = [{} for _ in self._parts]
        self._returned: list[dict[Value, tf.Tensor]] = [{} for _ in self._parts]

    def feed(self, sharded: Mapping[Value, tf.Tensor]) -> None:
        """Gives the replicas the arguments of which this machine has only its own rows."""
        for rows, values, returned in zip(self._parts, self._values, self._returned, strict=True):
            for value, tensor in sharded.items():
                values[value] = returned[value] = tensor[slice_for(rows, self._own_rows, tensor.shape[0])]

    def run(self, stage: int, sent: Mapping[Value, tf.Tensor]) -> None:
        """See `Program.run`."""
        list(self._devices.threads.map(lambda replica: self._run_on(replica, stage, sent), range(len(self._parts))))

    def _run_on(self, replica: int, number: int, sent: Mapping[Value, tf.Tensor]) -> None:
        stage, rows, values = self._plan.stages[number], self._parts[replica], self._values[replica]
        batch = range(self._plan.batch_size)
        parts = {
            value: tensor[slice_for(rows, batch, tensor.shape[0])] if value.layout is Layout.ROWS else tensor
            for value, tensor in sent.items()
        }
        with tf.device(self._devices.names[replica]):
            values.update((value, tf.identity(part)) for value, part in parts.items())  # copied once for all stages
            self._tasks[len(rows)][number].run(values)
        self._returned[replica].update((value, values[value]) for value in stage.returned)
        for value in stage.replica.released:
            del values[value]

    def collect(self, values: Sequence[Value]) -> list[tf.Tensor]:
        """See `Program.collect`."""
        joined = {value: self._of_this_machine(value) for value in values}
        if cluster := self._devices.cluster:
            terms = [value for value in values if value.layout is Layout.SUM]
            rows = [value for value in values if value.layout is Layout.ROWS]
            joined.update(zip(terms, cluster.all_reduce([joined[value] for value in terms]), strict=True))
            joined.update(zip(rows, cluster.all_gather([joined[value] for value in rows]), strict=True))
        return [tf.cast(joined[value], self._plan.tensors[value.name].dtype) for value in values]

    def _of_this_machine(self, value: Value) -> tf.Tensor:
        parts = [returned[value] for returned in self._returned]
        if not parts:
            spec = tasks.spec_on_replica(self._plan, value, 0)
            return tf.zeros(spec.shape, spec.dtype)
        return tf.add_n(parts) if value.layout is Layout.SUM else tf.concat(parts, 0)

    def finish(self) -> None:
        """See `Program.finish`."""
        for held in (*self._values, *self._returned):
            held.clear()
