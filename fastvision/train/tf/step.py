"""The data-parallel step, which Keras's loops, custom loops and strategies all use."""

import threading
import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import tensorflow as tf

from fastvision.train.tf import agreement, calls, graphs, private, tasks
from fastvision.train.tf.agreement import Shards
from fastvision.train.tf.calls import Call
from fastvision.train.tf.checking import ForwardCheck
from fastvision.train.tf.collectives import Cluster
from fastvision.train.tf.dataflow import Dataflow
from fastvision.train.tf.partition import Plan
from fastvision.train.tf.replicas import DeviceProgram, Devices, Program, Replicas
from fastvision.train.tf.traces import Trace, Traces
from fastvision.train.tf.values import Layout, Task, Value

MOST_SIGNATURES = 32  # each costs a trace, and memory on every replica

_one_step_at_a_time = threading.Lock()  # steps share the replicas' pipes and memory


class ParallelStep:
    """A function of a batch that has one process's effects and result, with its per-sample work done by replicas.

    Args:
        step: It is traced without AutoGraph, unless it is a `tf.function`.
        replicas: Where the divided work runs.
        jit_compile: Whether XLA compiles that work.
        sharded: Whether each machine of a cluster passes only its rows of the batch.
        traces: Those that earlier replicas ran. New ones are added.

    Attributes:
        variables: On a cluster, those that the step uses, by their identity.
    """

    def __init__(
        self,
        step: Callable[..., Any],
        replicas: Replicas,
        jit_compile: bool = False,
        sharded: bool = False,
        traces: Traces | None = None,
    ) -> None:
        self._step, self._replicas, self._jit_compile = calls.as_outermost(step), replicas, jit_compile
        self._cluster, self._is_sharded = replicas.cluster, sharded and replicas.cluster is not None
        self._undivided = tf.function(self._step, autograph=False, reduce_retracing=True, jit_compile=jit_compile)
        self._traces = {} if traces is None else traces
        self._runners: dict[Hashable, Callable[..., Any]] = {}
        self._is_checked = False
        self.variables: dict[int, tf.Variable] = {}

    @tf.autograph.experimental.do_not_convert
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Runs the step."""
        return self.run(Call(args, kwargs), self)

    def run(self, call: Call, later: Callable[..., Any]) -> Any:
        """Runs the step. Inside a tf.function it only arranges for `later` to be called with the same arguments."""
        if calls.is_inside_a_step():
            return call.bind(self._step)(*call.tensors)
        if tf.distribute.has_strategy():
            raise ValueError("Make this call outside the strategy's scope")
        if private.is_recording_gradients():  # a tape could not follow the work to the replicas
            if self._is_sharded:
                raise ValueError("On a cluster, open the GradientTape inside the step, not around it")
            return call.bind(self._step)(*call.tensors)
        if not tf.executing_eagerly():
            return calls.call_from_graph(self._step, later, call)
        if _one_step_at_a_time.locked() and not self._is_sharded:
            # Waiting would hang a step that calls another through tf.py_function.
            return call.bind(self._undivided)(*call.tensors)
        with _one_step_at_a_time:
            return self._run_divided(call)

    def _run_divided(self, call: Call) -> Any:
        tensors, shards = call.tensors, None
        if self._cluster and not self._is_sharded:
            tensors = agreement.common_batch(tensors, self._cluster)
        specs = list(map(graphs.spec_of, tensors))
        if self._cluster and self._is_sharded:
            specs, shards = agreement.whole_specs(specs, self._cluster)
        key = call.key(), tuple(specs), shards
        if key not in self._runners:
            if len(self._runners) == MOST_SIGNATURES:
                return self._run_past_the_limit(call, tensors)
            if key not in self._traces:
                if len(self._traces) == MOST_SIGNATURES:
                    del self._traces[next(old for old in self._traces if old not in self._runners)]
                self._traces[key] = self._trace(call, specs, shards)
            self._runners[key] = self._prepare(call, self._traces[key], shards)
        return self._runners[key](*tensors)

    def _run_past_the_limit(self, call: Call, tensors: list[tf.Tensor]) -> Any:
        warnings.warn(
            f"The step has seen {MOST_SIGNATURES} shapes of batch or Python arguments, and runs undivided for any "
            "further one. Resize or pad the samples to a few shapes, and pass numbers that change as tensors.",
            stacklevel=1,
        )
        if self._cluster and self._is_sharded:
            tensors = [self._cluster.all_gather([tensor])[0] if tensor.shape.rank else tensor for tensor in tensors]
        result = call.bind(self._undivided)(*tensors)
        if self._cluster:  # each machine may have drawn other random numbers
            self._cluster.broadcast_variables(list(self.variables.values()))
        return result

    def _trace(self, call: Call, specs: list[tf.TypeSpec], shards: Shards | None) -> Trace:
        traced = graphs.trace(call.bind(self._step), specs)
        flow = Dataflow(traced, self._jit_compile)
        if shards is None:
            return Trace(traced, Plan(flow, _batch_size(specs)))
        sharded = frozenset(part.name for part in flow.arguments if part.shape.rank)
        return Trace(traced, Plan(flow, sum(shards.sizes), sharded))

    def _prepare(self, call: Call, trace: Trace, shards: Shards | None) -> Callable[..., Any]:
        traced, plan = trace.function, trace.plan
        if not self._cluster and not self._is_worth_dividing(plan):
            return call.bind(self._undivided) if self._jit_compile else traced
        seeds = self._agree(traced, plan.flow, self._cluster) if self._cluster else {}
        if trace.caller_tasks is None:
            trace.caller_tasks = [tasks.caller_task(plan, stage.caller, seeds) for stage in plan.stages]
        if shards and isinstance(self._replicas, Devices):
            program: Program = self._replicas.load(plan, self._jit_compile, shards.own_rows)
        else:
            program = self._replicas.load(plan, self._jit_compile)
        runner = _Runner(traced, plan, trace.caller_tasks, program)
        if plan.rules and not self._is_checked and not shards:
            runner.check, self._is_checked = ForwardCheck(plan), True
        return runner

    def _is_worth_dividing(self, plan: Plan) -> bool:
        if plan.batch_size == 1 or not self._replicas.pays_off(plan):
            return False
        if not plan.rules:
            warnings.warn(
                "The step runs in one process. Only convolutions and matrix products on the batch are divided, and "
                "none that are inside a tf.cond or a loop. The batch must be among the arguments.",
                stacklevel=1,
            )
        return bool(plan.rules)

    def _agree(self, traced: graphs.Function, flow: Dataflow, cluster: Cluster) -> tasks.Seeds:
        """Checks that the machines have the same step, and gives them rank 0's variables and seeds."""
        agreement.check_same_step(flow, cluster)
        by_handle = {id(variable.handle): variable for variable in traced.variables}
        used = [by_handle[id(handle)] for handle in traced.captured_inputs if id(handle) in by_handle]
        self.variables.update((id(variable), variable) for variable in used)
        cluster.broadcast_variables(used)
        return agreement.common_seeds(flow, cluster)


class _Runner:
    """Runs a plan's stages in turn."""

    def __init__(self, traced: graphs.Function, plan: Plan, caller_tasks: list[Task], program: Program) -> None:
        self._traced, self._plan, self._tasks, self._program = traced, plan, caller_tasks, program
        self.check: ForwardCheck | None = None

    def __call__(self, *arguments: tf.Tensor) -> Any:
        plan, program = self._plan, self._program
        names = [placeholder.name for placeholder in plan.flow.arguments]
        given = dict(zip(names, calls.flattened(arguments), strict=True)) | plan.flow.captures
        values = {Value(name): tensor for name, tensor in given.items() if name not in plan.sharded}
        try:
            if isinstance(program, DeviceProgram):
                program.feed({Value(name, Layout.ROWS): given[name] for name in plan.sharded})
            for number, (stage, task) in enumerate(zip(plan.stages, self._tasks, strict=True)):
                wholes = [Value(value.name) for value in stage.collected]
                values.update(zip(wholes, program.collect(stage.collected), strict=True))
                task.run(values)
                if stage.replica.operations:
                    self._run_on_replicas(number, {value: values[Value(value.name)] for value in stage.sent})
                for value in stage.caller.released:
                    del values[value]
        finally:
            program.finish()
        self.check = None
        return calls.packed(self._traced, [values[Value(result.name)] for result in plan.flow.results])

    def _run_on_replicas(self, stage: int, sent: dict[Value, tf.Tensor]) -> None:
        self._program.run(stage, sent)
        if self.check:
            self.check.after(stage, sent, self._program)


def _batch_size(specs: Sequence[tf.TypeSpec]) -> int:
    """That of the largest argument. Any other choice would change only the speed."""
    shapes = [spec.shape for spec in specs if spec.shape.rank and spec.shape[0] is not None]
    return max(shapes, key=lambda shape: shape.num_elements() or 0)[0] if shapes else 0
