"""Replicas in pinned processes of this machine. They talk through pipes and shared memory, and open no port."""

import mmap
import multiprocessing
import os
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import count

import numpy as np
import tensorflow as tf

from fastvision.memory import anonymous_file
from fastvision.train import launch
from fastvision.train.tf import private, tasks, worker
from fastvision.train.tf.partition import Plan
from fastvision.train.tf.replicas import Program, Replicas, slice_for, split_evenly
from fastvision.train.tf.rules import multiplications
from fastvision.train.tf.values import Layout, Value
from fastvision.train.tf.worker import Load, PortableTask, Run, Slot, Unload, WorkerStage

_ALIGNMENT = 64  # TensorFlow's

# What "auto" reckons with, as measured on a Zen 5 core. It times nothing, so that a seeded run always rounds alike.
_SECONDS_A_MULTIPLICATION = 8e-12
_SECONDS_AN_ELEMENT = 4e-10
_SECONDS_A_STAGE = 1e-3
_SECONDS_A_BYTE_EXCHANGED = 1.5e-10
# The shares of those times that workers save. One process's threads divide products well, and all else less well.
_SAVED_OF_MULTIPLICATIONS, _SAVED_OF_ELEMENTS = 0.01, 0.18
_SAVED_BY_ONEDNN = 1.0  # which workers have on any CPU, and which halves the time
_FEWEST_ROWS = 4  # for a worker, as each has to read all weights and write all gradients


class Processes(Replicas):
    """Worker processes, which end with `resources`.

    Args:
        size: Their number.
        cores_per_process: Physical cores for each. By default all are divided.
        resources: Gets the processes, the pipes and the memory.
        is_optional: Whether they start only for a step that is large enough to gain by them.
    """

    def __init__(self, size: int, cores_per_process: int | None, resources: ExitStack, is_optional: bool) -> None:
        self._size, self._cores_per_process, self._is_optional = size, cores_per_process, is_optional
        self._memory_file, self._memory_size = resources.enter_context(anonymous_file()), 0
        self._workers = resources.enter_context(ExitStack())
        self._loads: dict[int, list[Load]] = {}  # what each program that the workers have was made from
        self._unused_programs: list[int] = []
        self._numbers = count()
        self._is_ready = False
        if not is_optional:
            self._start()  # they import TensorFlow while the caller traces

    def _start(self) -> None:
        """Also in place of workers that Ctrl-C has left in the middle of a request."""
        self._workers.close()
        pairs = [[self._workers.enter_context(end) for end in multiprocessing.Pipe()] for _ in range(self._size)]
        memory, theirs = self._memory_file.fileno(), [end.fileno() for _, end in pairs]
        self._job = self._workers.enter_context(
            launch.start(
                partial(worker.serve, theirs, memory, tf.config.optimizer.get_experimental_options()),
                self._size,
                cores_per_process=self._cores_per_process,
                descriptors=[memory, *theirs],
                inherit_state=False,
            )
        )
        self._pipes = [own for own, _ in pairs]
        for _, end in pairs:
            end.close()  # so that a write to ended workers fails, and does not wait
        for requests in self._loads.values():
            self._exchange(requests)
        self._is_ready = True

    def pays_off(self, plan: Plan) -> bool:
        """See `Replicas.pays_off`."""
        if not self._is_optional:
            return True
        products = sum(map(multiplications, plan.rules)) * _SECONDS_A_MULTIPLICATION
        elements = sum(operation.outputs[0].shape.num_elements() for operation in plan.rules) * _SECONDS_AN_ELEMENT
        saved = products * _SAVED_OF_MULTIPLICATIONS + elements * _SAVED_OF_ELEMENTS
        if not private.uses_onednn() and os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0":
            saved += (products + elements) * _SAVED_BY_ONEDNN / self._size_for(plan)
        exchanged = [plan.tensors[value.name] for stage in plan.stages for value in (*stage.sent, *stage.returned)]
        exchange = sum(tensor.shape.num_elements() * tensor.dtype.size for tensor in exchanged)
        cost = (len(plan.stages) - 1) * _SECONDS_A_STAGE + exchange * _SECONDS_A_BYTE_EXCHANGED
        return saved > cost

    def _size_for(self, plan: Plan) -> int:
        """The first step settles a number that was left to us. A small batch gets fewer, with more cores each."""
        if not self._is_optional or self._loads:
            return self._size
        return min(self._size, max(plan.batch_size // _FEWEST_ROWS, 2))

    def load(self, plan: Plan, jit_compile: bool) -> Program:
        """See `Replicas.load`."""
        while self._unused_programs:
            number = self._unused_programs.pop()
            self.request([Unload(number)] * len(self._loads[number]))
            del self._loads[number]
        if not self._is_ready:
            self._size = self._size_for(plan)
        number = next(self._numbers)
        parts = [rows for rows in split_evenly(range(plan.batch_size), self._size) if rows]
        slots, size = _allocate(plan, parts)
        self._memory_size = max(self._memory_size, size)  # programs run one at a time, so they share it
        self._memory_file.truncate(self._memory_size)
        portable = {
            length: [PortableTask.of(tasks.replica_task(plan, stage.replica, length)) for stage in plan.stages]
            for length in set(map(len, parts))
        }
        requests = []
        for replica, rows in enumerate(parts):
            stages = [
                WorkerStage(
                    task,
                    {value: slots[value][replica] for value in stage.sent},
                    {value: slots[value][replica] for value in stage.returned},
                    stage.replica.released,
                )
                for stage, task in zip(plan.stages, portable[len(rows)], strict=True)
            ]
            requests.append(Load(number, stages, size, jit_compile))
        self.request(requests)
        self._loads[number] = requests
        program = _ProcessProgram(self, number, plan, parts, slots, mmap.mmap(self._memory_file.fileno(), size))
        weakref.finalize(program, self._unused_programs.append, number)
        return program

    def request(self, requests: Sequence[Load | Run | Unload]) -> None:
        """Gives one to each of the first workers, waits for all, and raises an error that an operation raised."""
        if not self._is_ready:
            self._start()
        self._is_ready = False
        answers = self._exchange(requests)
        self._is_ready = True
        for error in filter(None, answers):
            raise error

    def _exchange(self, requests: Sequence[Load | Run | Unload]) -> list[tf.errors.OpError | None]:
        pipes = self._pipes[: len(requests)]
        try:
            for pipe, request in zip(pipes, requests, strict=True):
                pipe.send(request)
            return [pipe.recv() for pipe in pipes]
        except (EOFError, ConnectionError):  # when one worker ends, the launcher ends them all
            self._job.check(timeout=10)
            raise


def _allocate(plan: Plan, parts: Sequence[range]) -> tuple[dict[Value, list[Slot]], int]:
    """Each exchanged value's slot for each replica, and the bytes that they take. All read a whole value from one."""
    slots: dict[Value, list[Slot]] = {}
    end = 0
    for value in (value for stage in plan.stages for value in (*stage.sent, *stage.returned)):
        slots[value] = []
        for rows in parts:
            if value.layout is Layout.WHOLE and slots[value]:
                slots[value].append(slots[value][0])
                continue
            spec = tasks.spec_on_replica(plan, value, len(rows))
            slots[value].append(Slot(end, spec))
            end += (spec.shape.num_elements() * spec.dtype.size // _ALIGNMENT + 1) * _ALIGNMENT
    return slots, end


class _ProcessProgram(Program):
    def __init__(
        self,
        processes: Processes,
        number: int,
        plan: Plan,
        parts: list[range],
        slots: dict[Value, list[Slot]],
        memory: mmap.mmap,
    ) -> None:
        self._processes, self._number, self._plan, self._parts = processes, number, plan, parts
        self._sent = {
            value: [slot.array(memory) for slot in slots[value]] for stage in plan.stages for value in stage.sent
        }
        self._returned = {
            value: [slot.tensor(memory) for slot in slots[value]] for stage in plan.stages for value in stage.returned
        }

    def run(self, stage: int, sent: Mapping[Value, tf.Tensor]) -> None:
        batch = range(self._plan.batch_size)
        for value, tensor in sent.items():
            whole = private.array_view(tensor)
            if value.layout is Layout.WHOLE:
                np.copyto(self._sent[value][0], whole)
                continue
            for rows, array in zip(self._parts, self._sent[value], strict=True):
                np.copyto(array, whole[slice_for(rows, batch, len(whole))])
        self._processes.request([Run(self._number, stage)] * len(self._parts))

    def collect(self, values: Sequence[Value]) -> list[tf.Tensor]:
        return [tf.cast(self._joined(value), self._plan.tensors[value.name].dtype) for value in values]

    def _joined(self, value: Value) -> tf.Tensor:
        """Never a view of the shared memory, which a variable or the user might keep."""
        parts = self._returned[value]
        if len(parts) == 1:
            return tf.raw_ops.DeepCopy(x=parts[0])
        return tf.raw_ops.AddN(inputs=parts) if value.layout is Layout.SUM else tf.concat(parts, 0)
