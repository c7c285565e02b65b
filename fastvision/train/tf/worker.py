"""A worker process: it runs the graphs that the caller sends, on tensors in shared memory. It holds no weights."""

import mmap
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from fastvision.train.launch import Rank
from fastvision.train.tf import graphs, private
from fastvision.train.tf.values import Task, Value


class Slot(NamedTuple):
    """A tensor's place in the shared memory."""

    offset: int
    spec: tf.TensorSpec

    def array(self, memory: mmap.mmap) -> np.ndarray:
        """A view to write to."""
        return np.ndarray(self.spec.shape.as_list(), self.spec.dtype.as_numpy_dtype, memory, self.offset)

    def tensor(self, memory: mmap.mmap) -> tf.Tensor:
        """A view to compute on, which shows whatever is written there later."""
        array = self.array(memory)
        if self.spec.dtype == tf.bfloat16:  # which NumPy cannot export
            return tf.bitcast(tf.experimental.dlpack.from_dlpack(array.view(np.int16).__dlpack__()), tf.bfloat16)
        return tf.experimental.dlpack.from_dlpack(array.__dlpack__())


class PortableTask(NamedTuple):
    """A `Task` in a form that pickles."""

    graph: bytes
    inputs: dict[Value, tuple[str, tf.TensorSpec]]  # with the name of each in the graph
    outputs: dict[Value, str]

    @classmethod
    def of(cls, task: Task) -> "PortableTask":
        """Serializes the task's graph."""
        if task.function is None:
            return cls(b"", {}, {})
        graph = task.function.graph
        inputs = [(tensor.name, graphs.spec_of(tensor)) for tensor in graph.inputs]
        return cls(
            graph.as_graph_def().SerializeToString(),
            dict(zip(task.inputs, inputs, strict=True)),
            dict(zip(task.outputs, (tensor.name for tensor in graph.outputs), strict=True)),
        )

    def load(self, jit_compile: bool) -> Task:
        """Makes a function of the graph again."""
        if not self.graph:
            return Task(None, [], [])
        definition = tf.compat.v1.GraphDef.FromString(self.graph)
        private.register_functions(definition)
        names = [name for name, _ in self.inputs.values()]

        def run(*inputs: tf.Tensor) -> list[tf.Tensor]:
            return tf.import_graph_def(definition, dict(zip(names, inputs, strict=True)), list(self.outputs.values()))

        function = graphs.trace(run, [spec for _, spec in self.inputs.values()], jit_compile)
        return Task(function, list(self.inputs), list(self.outputs))


class WorkerStage(NamedTuple):
    """One worker's part of a stage."""

    task: PortableTask
    sent: dict[Value, Slot]
    returned: dict[Value, Slot]
    released: list[Value]


class Load(NamedTuple):
    """A request to prepare a program."""

    program: int
    stages: list[WorkerStage]
    memory_size: int
    jit_compile: bool


class Run(NamedTuple):
    """A request to run a stage."""

    program: int
    stage: int


class Unload(NamedTuple):
    """A request to forget a program."""

    program: int


class _LoadedStage:
    def __init__(self, stage: WorkerStage, memory: mmap.mmap, jit_compile: bool) -> None:
        self._task, self._released = stage.task.load(jit_compile), stage.released
        self._sent = {value: slot.tensor(memory) for value, slot in stage.sent.items()}
        self._returned = {value: slot.array(memory) for value, slot in stage.returned.items()}

    def run(self, values: dict[Value, tf.Tensor]) -> None:
        values.update(self._sent)
        self._task.run(values)
        for value, array in self._returned.items():
            np.copyto(array, private.array_view(values[value]))
        for value in self._released:
            del values[value]


def serve(pipes: Sequence[int], memory_file: int, graph_options: Mapping[str, object], rank: Rank) -> None:
    """Answers each request with None, or with the error that an operation raised, until the process is ended.

    Args:
        pipes: Each worker's end of its connection to the caller.
        memory_file: The shared memory.
        graph_options: The caller's settings for TensorFlow's graph optimizer.
        rank: This worker.
    """
    tf.config.set_visible_devices([], "GPU")  # the caller has none either, or it would use them instead of workers
    tf.config.optimizer.set_experimental_options(graph_options)
    pipe = Connection(pipes[rank.index])
    programs: dict[int, list[_LoadedStage]] = {}
    values: dict[Value, tf.Tensor] = {}
    while True:
        request, answer = pipe.recv(), None
        if isinstance(request, Load):
            memory = mmap.mmap(memory_file, request.memory_size)
            programs[request.program] = [_LoadedStage(stage, memory, request.jit_compile) for stage in request.stages]
        elif isinstance(request, Unload):
            del programs[request.program]
        else:
            try:
                programs[request.program][request.stage].run(values)
            except tf.errors.OpError as error:
                answer = error
                values.clear()
        pipe.send(answer)
