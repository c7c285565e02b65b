"""Replicas in pinned processes of this machine. They talk through pipes and shared memory, and open no port."""

import mmap
import multiprocessing
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import count
from multiprocessing.connection import Connection

import numpy as np
import tensorflow as tf

from fastvision.memory import anonymous_file
from fastvision.train import launch
from fastvision.train.tf import tasks, worker
from fastvision.train.tf.partition import Plan
from fastvision.train.tf.replicas import Program, Replicas, slice_for, split_evenly
from fastvision.train.tf.rules import multiplications
from fastvision.train.tf.values import Layout, Value
from fastvision.train.tf.worker import Load, PortableTask, Run, Slot, Unload, WorkerStage

_ALIGNMENT = 64  # TensorFlow's
_POLL_SECONDS = 0.1

# What "auto" reckons with. It times nothing, so that a seeded run always rounds the same way.
_SECONDS_A_MULTIPLICATION = 2.5e-11
_SECONDS_AN_ELEMENT = 3e-10
_SECONDS_A_STAGE = 6e-4
_SECONDS_A_BYTE_EXCHANGED = 1e-10
_SHARE_SAVED = 0.2  # of the divided work's time, against one process with as many threads


class Processes(Replicas):
    """Worker processes, which end with `resources`.

    Args:
        size: Their number.
        cores_per_process: Physical cores for each. By default all are divided.
        resources: Gets the processes, the pipes and the memory.
        is_optional: Whether they start only for a step that is large enough to gain by them.
    """

    def __init__(self, size: int, cores_per_process: int | None, resources: ExitStack, is_optional: bool) -> None:
        self.size, self._cores_per_process = size, cores_per_process
        self._resources, self._is_optional = resources, is_optional
        self._pipes: list[Connection] = []
        self._unanswered: list[int] = []
        self._unused_programs: list[tuple[int, int]] = []  # each one's number, and that of its workers
        self._numbers = count()
        self._memory_size = 0
        self._is_broken = False
        if not is_optional:
            self._start()  # they import TensorFlow while the caller traces

    def _start(self) -> None:
        enter = self._resources.enter_context
        self._memory_file = enter(anonymous_file())
        pairs = [[enter(end) for end in multiprocessing.Pipe()] for _ in range(self.size)]
        theirs = [end.fileno() for _, end in pairs]
        serve = partial(
            worker.serve, theirs, self._memory_file.fileno(), tf.config.optimizer.get_experimental_options()
        )
        self._job = enter(
            launch.start(
                serve,
                self.size,
                cores_per_process=self._cores_per_process,
                descriptors=[self._memory_file.fileno(), *theirs],
                inherit_state=False,
            )
        )
        self._pipes, self._unanswered = [own for own, _ in pairs], [0] * self.size
        for _, end in pairs:
            end.close()  # so that a write to ended workers fails, and does not wait

    def pays_off(self, plan: Plan) -> bool:
        """See `Replicas.pays_off`."""
        if not self._is_optional:
            return True
        work = sum(
            multiplications(operation) * _SECONDS_A_MULTIPLICATION
            + operation.outputs[0].shape.num_elements() * _SECONDS_AN_ELEMENT
            for operation in plan.rules
        )
        exchanged = [plan.tensors[value.name] for stage in plan.stages for value in (*stage.sent, *stage.returned)]
        exchange = sum(tensor.shape.num_elements() * tensor.dtype.size for tensor in exchanged)
        cost = (len(plan.stages) - 1) * _SECONDS_A_STAGE + exchange * _SECONDS_A_BYTE_EXCHANGED
        return plan.batch_size >= self.size and work * _SHARE_SAVED > cost

    def load(self, plan: Plan, jit_compile: bool) -> Program:
        """See `Replicas.load`."""
        if not self._pipes:
            self._start()
        while self._unused_programs:
            number, workers = self._unused_programs.pop()
            self.request([Unload(number)] * workers)
        number = next(self._numbers)
        parts = [rows for rows in split_evenly(range(plan.batch_size), self.size) if rows]
        slots, size = _allocate(plan, parts)
        self._memory_size = max(self._memory_size, size)  # programs run one at a time, so they share it
        self._memory_file.truncate(self._memory_size)
        portable = {
            rows: [PortableTask.of(tasks.replica_task(plan, stage.replica, rows)) for stage in plan.stages]
            for rows in set(map(len, parts))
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
                for stage, task in zip(plan.stages, portable[len(parts[replica])], strict=True)
            ]
            requests.append(Load(number, stages, size, jit_compile))
        self.request(requests)
        program = _ProcessProgram(self, number, plan, parts, slots, mmap.mmap(self._memory_file.fileno(), size))
        weakref.finalize(program, self._unused_programs.append, (number, len(parts)))
        return program

    def request(self, requests: Sequence[Load | Run | Unload]) -> None:
        """Sends one to each of the first workers, without waiting for the answers."""
        if self._is_broken:
            raise RuntimeError("A message to the worker processes was interrupted. Start the training again.")
        self._is_broken = True
        for replica, request in enumerate(requests):
            try:
                self._pipes[replica].send(request)
            except ConnectionError:
                self._job.check(timeout=10)
                raise
            self._unanswered[replica] += 1
        self._is_broken = False

    def wait(self) -> tf.errors.OpError | None:
        """Waits until all requests are answered, and returns an error that an operation raised, if any did."""
        error = None
        for replica, pipe in enumerate(self._pipes):
            while self._unanswered[replica]:
                while not pipe.poll(_POLL_SECONDS):
                    self._job.check()
                try:
                    error = pipe.recv() or error
                except (EOFError, ConnectionError):
                    self._job.check(timeout=10)
                    raise
                self._unanswered[replica] -= 1
        return error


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
        self._processes.wait()  # a load, or a step that Ctrl-C has abandoned, may still use the memory
        batch = range(self._plan.batch_size)
        for value, tensor in sent.items():
            whole = np.asarray(tensor)
            if value.layout is Layout.WHOLE:
                np.copyto(self._sent[value][0], whole)
                continue
            for rows, array in zip(self._parts, self._sent[value], strict=True):
                np.copyto(array, whole[slice_for(rows, batch, len(whole))])
        self._processes.request([Run(self._number, stage)] * len(self._parts))
        if error := self._processes.wait():
            raise error

    def collect(self, values: Sequence[Value]) -> list[tf.Tensor]:
        return [tf.cast(self._joined(value), self._plan.tensors[value.name].dtype) for value in values]

    def _joined(self, value: Value) -> tf.Tensor:
        """Never a view of the shared memory, which a variable or the user might keep."""
        parts = self._returned[value]
        if len(parts) == 1:
            return tf.raw_ops.DeepCopy(x=parts[0])
        return tf.raw_ops.AddN(inputs=parts) if value.layout is Layout.SUM else tf.concat(parts, 0)
