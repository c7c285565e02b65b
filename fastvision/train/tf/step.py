"""The data-parallel step, which Keras's loops, custom loops and strategies all use."""

import secrets
import threading
import warnings
from collections.abc import Callable, Hashable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from fastvision.train.tf import checking, graphs, private, tasks
from fastvision.train.tf.collectives import Cluster, digest
from fastvision.train.tf.partition import Plan
from fastvision.train.tf.replicas import DeviceProgram, Devices, Program, Replicas
from fastvision.train.tf.values import Layout, Task, Value

MOST_SIGNATURES = 32  # each costs a trace, and memory on every replica

_TENSORS = tf.Tensor, tf.RaggedTensor, tf.SparseTensor, np.ndarray, np.generic
_one_step_at_a_time = threading.Lock()  # steps share the replicas' pipes and memory
_this_thread = threading.local()


class _Call:
    """A step's arguments, as tensors and all else."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        leaves = tf.nest.flatten((args, kwargs))
        self._structure = tf.nest.map_structure(lambda _: None, (args, kwargs))
        self._places = [at for at, leaf in enumerate(leaves) if isinstance(leaf, _TENSORS)]
        self._others = [None if isinstance(leaf, _TENSORS) else leaf for leaf in leaves]
        self.tensors = [
            tf.convert_to_tensor(leaves[at]) if isinstance(leaves[at], np.ndarray | np.generic) else leaves[at]
            for at in self._places
        ]

    def key(self) -> Hashable:
        """What a trace depends on, besides the tensors. As for a tf.function, that is an object's identity."""
        others = [repr(leaf) if isinstance(leaf, int | float | str | bytes) else id(leaf) for leaf in self._others]
        return repr(self._structure), tuple(self._places), tuple(others)

    def bind(self, step: Callable[..., Any]) -> Callable[..., Any]:
        """The step as a function of the tensors. It holds the other arguments, but not these tensors."""
        structure, places, others = self._structure, self._places, self._others

        def on_tensors(*tensors: tf.Tensor) -> Any:
            given = dict(zip(places, tensors, strict=True))
            args, kwargs = tf.nest.pack_sequence_as(structure, [given.get(*pair) for pair in enumerate(others)])
            return step(*args, **kwargs)

        return on_tensors


class _Shards(NamedTuple):
    """How a cluster's machines hold the batch, if each has only its part."""

    sizes: tuple[int, ...]
    rank: int

    @property
    def own_rows(self) -> range:
        starts = [0, *accumulate(self.sizes)]
        return range(starts[self.rank], starts[self.rank + 1])


class ParallelStep:
    """A function of a batch that has one process's effects and result, with its per-sample work done by replicas.

    Args:
        step: It is traced without AutoGraph, unless it is a `tf.function`.
        replicas: Where the divided work runs.
        jit_compile: Whether XLA compiles that work.
        sharded: Whether each machine of a cluster passes only its rows of the batch.

    Attributes:
        variables: Those that the step uses, as far as a cluster has seen, by their identity.
    """

    def __init__(
        self, step: Callable[..., Any], replicas: Replicas, jit_compile: bool = False, sharded: bool = False
    ) -> None:
        self._step, self._replicas, self._jit_compile = step, replicas, jit_compile
        self._cluster, self._is_sharded = replicas.cluster, sharded and replicas.cluster is not None
        self._undivided = tf.function(self._traced, autograph=False, reduce_retracing=True, jit_compile=jit_compile)
        self._runners: dict[Hashable, Callable[..., Any]] = {}
        self._is_checked = False
        self.variables: dict[int, tf.Variable] = {}

    def _traced(self, *args: Any, **kwargs: Any) -> Any:
        was_tracing, _this_thread.is_tracing = getattr(_this_thread, "is_tracing", False), True
        try:
            return self._step(*args, **kwargs)
        finally:
            _this_thread.is_tracing = was_tracing

    @tf.autograph.experimental.do_not_convert
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Runs the step."""
        # Inside another step, that one is divided. A tape outside could not follow the work to the replicas.
        if getattr(_this_thread, "is_tracing", False) or private.is_recording_gradients():
            return self._step(*args, **kwargs)
        if tf.distribute.has_strategy():
            raise ValueError("Make this call outside the strategy's scope")
        call = _Call(args, kwargs)
        if not tf.executing_eagerly():
            return self._run_from_graph(call)
        if _one_step_at_a_time.locked():  # waiting would hang a step that calls another through tf.py_function
            return call.bind(self._undivided)(*call.tensors)
        with _one_step_at_a_time:
            return self._run(call)

    def _run_from_graph(self, call: _Call) -> Any:
        """Inside a tf.function, where the batch's size is known only when it runs."""
        traced = graphs.trace(call.bind(self._traced), list(map(graphs.spec_of, call.tensors)))
        if any(map(tf.is_symbolic_tensor, traced.captured_inputs)):
            return call.bind(self._step)(*call.tensors)
        run, count = call.bind(self), len(call.tensors)
        # With the variables as inputs, tf.function keeps the step in order with their other uses.
        handles = [captured for captured in traced.captured_inputs if captured.dtype == tf.resource]
        outputs = tf.py_function(
            lambda *inputs: _flattened(run(*inputs[:count])),
            [*call.tensors, *handles],
            [output.dtype for output in traced.outputs],
        )
        shaped = [tf.ensure_shape(outputs[at], output.shape) for at, output in enumerate(traced.outputs)]
        return _packed(traced, shaped)

    def _run(self, call: _Call) -> Any:
        tensors, shards = call.tensors, None
        specs = list(map(graphs.spec_of, tensors))
        if self._cluster and self._is_sharded:
            specs, shards = _whole_specs(specs, self._cluster)
        elif self._cluster:
            tensors = _first_machines(tensors, self._cluster)
        key = call.key(), tuple(specs), shards
        if key not in self._runners and len(self._runners) < MOST_SIGNATURES:
            self._runners[key] = self._prepare(call, specs, shards)
        if key in self._runners:
            return self._runners[key](*tensors)
        warnings.warn(
            f"The step has seen {MOST_SIGNATURES} shapes of batch or Python arguments, and runs undivided for any "
            "further one. Resize or pad the samples to a few shapes, and pass numbers that change as tensors.",
            stacklevel=1,
        )
        if self._cluster and shards:
            tensors = [self._cluster.all_gather([tensor])[0] if tensor.shape.rank else tensor for tensor in tensors]
        result = call.bind(self._undivided)(*tensors)
        if self._cluster:  # each machine may have drawn other random numbers
            self._cluster.broadcast_variables(list(self.variables.values()))
        return result

    def _prepare(self, call: _Call, specs: list[tf.TypeSpec], shards: _Shards | None) -> Callable[..., Any]:
        traced = graphs.trace(call.bind(self._traced), specs)
        flow = graphs.Dataflow(traced)
        if shards:
            plan = Plan(flow, sum(shards.sizes), frozenset(part.name for part in flow.arguments if part.shape.rank))
        else:
            plan = Plan(flow, _batch_size(specs))
        seeds: tasks.Seeds = {}
        if self._cluster:
            checking.check_same_step(flow, self._cluster)
            seeds = _first_machines_seeds(flow, self._cluster)
            by_handle = {id(variable.handle): variable for variable in traced.variables}
            used = [by_handle[id(handle)] for handle in traced.captured_inputs if id(handle) in by_handle]
            self.variables.update((id(variable), variable) for variable in used)
            self._cluster.broadcast_variables(used)
        elif not plan.rules or not self._replicas.pays_off(plan):
            if plan.batch_size != 1 and self._replicas.pays_off(plan):
                warnings.warn(
                    "The step runs in one process. Only convolutions and matrix products on the batch are divided, "
                    "and none that are inside a tf.cond or a loop. The batch must be among the arguments.",
                    stacklevel=1,
                )
            return call.bind(self._undivided) if self._jit_compile else traced
        caller_tasks = [tasks.caller_task(plan, stage.caller, seeds) for stage in plan.stages]
        if shards and isinstance(self._replicas, Devices):
            program: Program = self._replicas.load(plan, self._jit_compile, shards.own_rows)
        else:
            program = self._replicas.load(plan, self._jit_compile)
        runner = _Runner(traced, plan, caller_tasks, program)
        if plan.rules and not self._is_checked and not shards:
            runner.check, self._is_checked = checking.ForwardCheck(plan), True
        return runner


class _Runner:
    """Runs a plan's stages in turn."""

    def __init__(self, traced: graphs.Function, plan: Plan, caller_tasks: list[Task], program: Program) -> None:
        self._traced, self._plan, self._tasks, self._program = traced, plan, caller_tasks, program
        self.check: checking.ForwardCheck | None = None

    def __call__(self, *arguments: tf.Tensor) -> Any:
        plan, program = self._plan, self._program
        names = [placeholder.name for placeholder in plan.flow.arguments]
        given = dict(zip(names, _flattened(arguments), strict=True)) | plan.flow.captures
        values = {Value(name): tensor for name, tensor in given.items() if name not in plan.sharded}
        try:
            if isinstance(program, DeviceProgram):
                program.feed({Value(name, Layout.ROWS): given[name] for name in plan.sharded})
            for number, (stage, task) in enumerate(zip(plan.stages, self._tasks, strict=True)):
                collected = program.collect(stage.collected)
                values.update((Value(value.name), collected.pop(0)) for value in stage.collected)
                task.run(values)
                if stage.replica.operations:
                    self._run_on_replicas(number, {value: values[Value(value.name)] for value in stage.sent})
                for value in stage.caller.released:
                    del values[value]
        finally:
            program.finish()
        return _packed(self._traced, [values[Value(result.name)] for result in plan.flow.results])

    def _run_on_replicas(self, stage: int, sent: dict[Value, tf.Tensor]) -> None:
        self._program.run(stage, sent)
        if self.check:
            self.check.after(stage, sent, self._program)
            if stage == len(self._plan.stages) - 2:
                self.check = None


def _flattened(structure: Any) -> list[tf.Tensor]:
    return [leaf for leaf in tf.nest.flatten(structure, expand_composites=True) if leaf is not None]


def _packed(traced: graphs.Function, outputs: Sequence[tf.Tensor]) -> Any:
    remaining = iter(outputs)
    return tf.nest.map_structure(
        lambda leaf: None if leaf is None else next(remaining), traced.structured_outputs, expand_composites=True
    )


def _batch_size(specs: Sequence[tf.TypeSpec]) -> int:
    """That of the largest argument. Any other choice would change only the speed."""
    shapes = [spec.shape for spec in specs if spec.shape.rank and spec.shape[0] is not None]
    return max(shapes, key=lambda shape: shape.num_elements() or 0)[0] if shapes else 0


def _whole_specs(specs: Sequence[tf.TypeSpec], cluster: Cluster) -> tuple[list[tf.TypeSpec], _Shards]:
    """The types of the batch of which this machine has a part."""
    gathered = cluster.all_gather_object(list(specs), "run a step")
    sizes = []
    for own in gathered:
        counts = {spec.shape[0] if isinstance(spec, tf.TensorSpec) else None for spec in own if spec.shape.rank}
        if len(counts) != 1 or None in counts:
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
    return wholes[0], _Shards(tuple(sizes), cluster.place.rank)


def _first_machines(tensors: Sequence[tf.Tensor], cluster: Cluster) -> list[tf.Tensor]:
    """Each machine has read the whole batch. The inputs may be augmented differently, if the targets agree."""
    digests = cluster.all_gather_object((digest(tensors[:1]), digest(tensors[1:] or tensors)), "run a step")
    if len({targets for _, targets in digests}) > 1:
        raise ValueError("The machines' datasets give different batches. Give every shuffle a seed, or use a Loader.")
    if len(set(digests)) == 1:
        return list(tensors)
    inputs = tf.nest.map_structure(lambda part: part.numpy(), tensors[0], expand_composites=True)
    first = cluster.broadcast_object(tf.nest.flatten(inputs, expand_composites=True), "send a batch")
    return [tf.nest.pack_sequence_as(tensors[0], list(map(tf.constant, first)), expand_composites=True), *tensors[1:]]


def _first_machines_seeds(flow: graphs.Dataflow, cluster: Cluster) -> tasks.Seeds:
    """Every machine runs TensorFlow's stateful random operations for the whole batch, and must draw the same."""
    drawing = [operation for operation in flow.operations if "seed2" in operation.node_def.attr]
    own = [(operation.get_attr("seed"), operation.get_attr("seed2")) for operation in drawing]
    pairs = cluster.broadcast_object([pair if any(pair) else (1, secrets.randbits(31)) for pair in own], "share seeds")
    return {operation: {"seed": seed, "seed2": seed2} for operation, (seed, seed2) in zip(drawing, pairs, strict=True)}
