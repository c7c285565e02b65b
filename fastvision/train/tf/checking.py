"""Checks, before a step's first update, that the replicas compute what the caller's own model does."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from fastvision.train.tf import tasks
from fastvision.train.tf.partition import Plan, Segment
from fastvision.train.tf.replicas import Program
from fastvision.train.tf.rules import multiplications
from fastvision.train.tf.values import Value

_ROUNDING = "Ceil", "Floor", "FloorDiv", "FloorMod", "Rint", "Round", "Sign", "OneHot", "GatherV2"
_TOLERANCE, _TOLERANCE_IN_16_BITS = 0.01, 0.1  # of the largest result; rounding stays far below
_NEGLIGIBLE = 1e-4


class ForwardCheck:
    """Runs the replicas' forward pass again in the caller, undivided, and compares.

    It leaves out gradients and what is rounded, such as a count of right answers, where the last bit can tip a tie.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan, self._sent = plan, dict[Value, tf.Tensor]()
        smooth = _smooth_operations(plan)
        returned = {value: number for number, stage in enumerate(plan.stages) for value in stage.returned}
        tensors = {value: plan.tensors[value.name] for value in returned}
        self._values = [value for value, tensor in tensors.items() if tensor.dtype.is_floating and tensor.op in smooth]
        self._last_stage = max((returned[value] for value in self._values), default=-1)

    def after(self, stage: int, sent: Mapping[Value, tf.Tensor], program: Program) -> None:
        """To be called after each stage. Raises RuntimeError if the results differ."""
        if stage <= self._last_stage:
            self._sent.update((Value(value.name), tensor) for value, tensor in sent.items())
        if stage != self._last_stage:
            return
        expected = [tf.cast(tensor, tf.float64).numpy() for tensor in self._undivided()]
        found = [tf.cast(tensor, tf.float64).numpy() for tensor in program.collect(self._values)]
        is_coarse = any(operation.outputs[0].dtype in (tf.float16, tf.bfloat16) for operation in self._plan.rules)
        if not all(np.isfinite(array).all() for array in (*expected, *found)):
            return
        largest = max(float(np.linalg.norm(array)) for array in expected)
        allowed = largest * (_TOLERANCE_IN_16_BITS if is_coarse else _TOLERANCE) + _NEGLIGIBLE
        for value, own, theirs in zip(self._values, expected, found, strict=True):
            if (error := np.linalg.norm(theirs - own)) > allowed:
                raise RuntimeError(
                    f"The replicas' copy of the model disagrees with the original: {value.name} is off by {error:.3g}, "
                    f"in {np.linalg.norm(own):.3g}. Use num_processes=1."
                )

    def _undivided(self) -> list[tf.Tensor]:
        plan, values, self._sent = self._plan, self._sent, {}
        needed, operations = {plan.tensors[value.name].op for value in self._values}, []
        for operation in reversed(plan.flow.operations):
            if operation in needed:
                operations.append(operation)
                needed.update(tensor.op for tensor, _ in plan.reads(operation) if Value(tensor.name) not in values)
        outputs = [Value(value.name) for value in self._values]
        tasks.caller_task(plan, Segment(operations[::-1], list(values), outputs)).run(values)
        return [values[value] for value in outputs]


def _smooth_operations(plan: Plan) -> set[tf.Operation]:
    computed: set[tf.Operation] = set()  # after a sum of products, whose last bits depend on its order
    rough: set[tf.Operation] = set()
    for operation in plan.flow.operations:
        if operation not in plan.rules:
            continue
        producers = {tensor.op for tensor in plan.flow.inputs[operation]}
        if producers & computed or multiplications(operation):
            computed.add(operation)
        rounds = operation.type in _ROUNDING or (operation.type == "Cast" and not operation.inputs[0].dtype.is_floating)
        is_gradient = operation.name.startswith(("gradient_tape/", "gradients/"))
        if is_gradient or producers & rough or (rounds and producers & computed):
            rough.add(operation)
    return plan.rules.keys() - rough
