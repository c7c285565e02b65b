"""Divides a traced step into stages, in each of which the caller works, and then the replicas."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import tensorflow as tf

from fastvision.train.tf.dataflow import Dataflow
from fastvision.train.tf.rules import Rule, multiplications, rule_for
from fastvision.train.tf.values import Layout, Value


@dataclass
class Segment:
    """The operations of one side in one stage."""

    operations: list[tf.Operation] = field(default_factory=list)
    inputs: list[Value] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    released: list[Value] = field(default_factory=list)  # what this side needs in no later stage


@dataclass
class Stage:
    """What happens between two waits for the replicas, in order."""

    collected: list[Value] = field(default_factory=list)  # from the replicas, made in any earlier stage
    caller: Segment = field(default_factory=Segment)
    sent: list[Value] = field(default_factory=list)
    replica: Segment = field(default_factory=Segment)
    returned: list[Value] = field(default_factory=list)  # what a later stage collects


class Plan:
    """Where and when each operation of a step runs.

    Args:
        flow: The step.
        batch_size: Tensors are cut where a batch of this many rows is.
        sharded: The names of the arguments that the replicas have by rows, and the caller lacks.

    Attributes:
        rules: Those of the operations that the replicas run.
        stages: The last has no work for the replicas.
        tensors: Each value's tensor, by its name.
    """

    def __init__(self, flow: Dataflow, batch_size: int, sharded: frozenset[str] = frozenset()) -> None:
        self.flow, self.batch_size, self.sharded = flow, batch_size, sharded
        self.tensors: dict[str, tf.Tensor] = {tensor.name: tensor for tensor in flow.results}
        self.tensors |= {tensor.name: tensor for operation in flow.operations for tensor in flow.inputs[operation]}
        self.rules: dict[tf.Operation, Rule] = {}
        if batch_size > 1:  # a single row could not be told from an axis that is broadcast
            self._follow_the_batch()
            self._take_over_producers()
        self.stages = self._fill(self._schedule())

    def layout_on_replicas(self, tensor: tf.Tensor) -> Layout | None:
        """The layout in which the replicas make the tensor, or None if the caller does."""
        if tensor.name in self.sharded:
            return Layout.ROWS
        rule = self.rules.get(tensor.op)
        if rule is None:
            return None
        return Layout.ROWS if rule.result == "rows" else Layout.SUM

    def reads(self, operation: tf.Operation) -> Iterator[tuple[tf.Tensor, Layout]]:
        """The inputs that an operation must be given, each in the layout that it needs."""
        rule = self.rules.get(operation, Rule(()))
        for index, tensor in enumerate(self.flow.inputs[operation]):
            if index in rule.rows:
                yield tensor, Layout.ROWS
            elif index != rule.size_input and not self.flow.is_constant(tensor):
                yield tensor, Layout.WHOLE

    def _follow_the_batch(self) -> None:
        """The replicas' work starts at a convolution or product of samples, and goes on for as long as it can."""
        of_samples = {tensor.op for tensor in self.flow.arguments}
        for operation in self.flow.operations:
            inputs = self.flow.inputs[operation]
            if "Random" not in operation.type and not any(tensor.op in of_samples for tensor in inputs):
                continue
            rule = rule_for(operation, self.batch_size)
            rows = [inputs[index] for index in rule.rows] if rule else []
            goes_on = any(self.layout_on_replicas(tensor) is Layout.ROWS for tensor in rows)
            starts = any(tensor.op in of_samples for tensor in rows) and multiplications(operation) > 0
            if rule and (goes_on or starts):
                self.rules[operation] = rule
            if operation not in self.rules or self.rules[operation].result == "rows":
                of_samples.add(operation)

    def _take_over_producers(self) -> None:
        """What is needed only by rows is made by rows: an image's preparation, or a mean's gradient."""
        needed_whole = {tensor.op for tensor in self.flow.results}
        needed_by_rows: set[tf.Operation] = set()
        for operation in reversed(self.flow.operations):
            if operation in needed_by_rows and operation not in needed_whole and operation not in self.rules:
                rule = rule_for(operation, self.batch_size)
                if rule and rule.result == "rows":
                    self.rules[operation] = rule
            for tensor, layout in self.reads(operation):
                (needed_by_rows if layout is Layout.ROWS else needed_whole).add(tensor.op)

    def _is_resident(self, tensor: tf.Tensor, layout: Layout) -> bool:
        return layout is Layout.ROWS and self.layout_on_replicas(tensor) is Layout.ROWS

    def _schedule(self) -> dict[tf.Operation, int]:
        """Each operation's stage.

        The replicas' come as early as they can, which frees activations. The caller's come as late as they can, so
        that the update is one call, which an error or Ctrl-C does not leave half done.
        """
        stages: dict[tf.Operation, int] = {}
        for operation in self.flow.operations:
            earliest = [stages[earlier] for earlier in self._effects_before(operation, stages)]
            for tensor, layout in self.reads(operation):
                is_collected = tensor.op in self.rules and not self._is_resident(tensor, layout)
                earliest.append(stages.get(tensor.op, 0) + is_collected)
            stages[operation] = max(earliest, default=0)
        last = max((stages[operation] + 1 for operation in self.rules), default=0)
        latest: dict[tf.Operation, int] = defaultdict(lambda: last)
        for operation in reversed(self.flow.operations):
            if operation not in self.rules:
                stages[operation] = latest[operation]
            producers = [tensor.op for tensor, _ in self.reads(operation)]
            for earlier in (*producers, *self._effects_before(operation, stages)):
                latest[earlier] = min(latest[earlier], stages[operation])
        return stages

    @staticmethod
    def _effects_before(operation: tf.Operation, known: dict[tf.Operation, int]) -> list[tf.Operation]:
        """tf.function has put the reads and writes of each variable in order."""
        if not operation.op_def.is_stateful:
            return []
        return [earlier for earlier in operation.control_inputs if earlier in known and earlier.op_def.is_stateful]

    def _fill(self, stage_of: dict[tf.Operation, int]) -> list[Stage]:
        count = max((stage_of[operation] + 2 for operation in self.rules), default=1)
        stages = [Stage() for _ in range(count)]
        for operation in self.flow.operations:
            stage = stages[stage_of[operation]]
            (stage.replica if operation in self.rules else stage.caller).operations.append(operation)

        replica_uses = self._connect([stage.replica for stage in stages], stage_of, on_replicas=True)
        for value, numbers in replica_uses.items():
            if not self._is_resident(self.tensors[value.name], value.layout):
                stages[numbers[0]].sent.append(value)
            stages[numbers[-1]].replica.released.append(value)

        caller_uses = self._connect([stage.caller for stage in stages], stage_of, on_replicas=False)
        for number, stage in enumerate(stages):
            for value in stage.sent:
                caller_uses[Value(value.name)].append(number)
        for tensor in self.flow.results:
            caller_uses[Value(tensor.name)].append(count)
        for value, numbers in caller_uses.items():
            self._supply_caller(value, stages, stage_of, min(*numbers, count - 1))
            if max(numbers) < count:
                stages[max(numbers)].caller.released.append(value)

        for value in replica_uses:
            producer = self.tensors[value.name].op
            if producer in self.rules and self._is_resident(self.tensors[value.name], value.layout):
                stages[stage_of[producer]].replica.outputs.append(value)
        for stage in stages:
            only_returned = [value for value in stage.returned if value not in replica_uses]
            stage.replica.outputs += only_returned
            stage.replica.released += only_returned
        return stages

    def _connect(
        self, segments: list[Segment], stage_of: dict[tf.Operation, int], on_replicas: bool
    ) -> dict[Value, list[int]]:
        """Gives one side's segments their inputs, and returns the stages in which each value is one."""
        uses: dict[Value, list[int]] = defaultdict(list)
        for number, segment in enumerate(segments):
            for operation in segment.operations:
                for tensor, layout in self.reads(operation):
                    is_own = self._is_resident(tensor, layout) if on_replicas else tensor.op not in self.rules
                    value = Value(tensor.name, layout)
                    if not (is_own and stage_of.get(tensor.op) == number) and uses[value][-1:] != [number]:
                        uses[value].append(number)
                        segment.inputs.append(value)
        return uses

    def _supply_caller(self, value: Value, stages: list[Stage], stage_of: dict[tf.Operation, int], by: int) -> None:
        """Sees that the caller has a value in stage `by`."""
        tensor = self.tensors[value.name]
        layout = self.layout_on_replicas(tensor)
        if layout is not None:
            stages[by].collected.append(Value(value.name, layout))
            if tensor.op in self.rules:
                stages[stage_of[tensor.op]].returned.append(Value(value.name, layout))
        elif self.flow.is_constant(tensor):
            stages[by].caller.outputs.append(value)
        elif tensor.op in stage_of:
            stages[stage_of[tensor.op]].caller.outputs.append(value)
