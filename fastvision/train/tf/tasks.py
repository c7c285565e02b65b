"""Makes TensorFlow functions of a plan's segments."""

from collections.abc import Mapping, Sequence

import tensorflow as tf

from fastvision.train.tf import graphs
from fastvision.train.tf.partition import Plan, Segment
from fastvision.train.tf.values import Layout, Task, Value, widened

Seeds = Mapping[tf.Operation, dict[str, int]]  # attributes to replace, for random operations


def spec_on_replica(plan: Plan, value: Value, size: int) -> tf.TensorSpec:
    """The shape and type of a value on a replica that has `size` of the batch's rows."""
    tensor = plan.tensors[value.name]
    if value.layout is Layout.ROWS:
        return tf.TensorSpec([tensor.shape[0] * size // plan.batch_size, *tensor.shape[1:]], tensor.dtype)
    return tf.TensorSpec(tensor.shape, widened(tensor.dtype) if value.layout is Layout.SUM else tensor.dtype)


def caller_task(plan: Plan, segment: Segment, seeds: Seeds | None = None) -> Task:
    """Runs a segment's operations as they are, on whole tensors."""
    flow = plan.flow

    def run(*inputs: tf.Tensor) -> list[tf.Tensor]:
        copies = dict(zip((value.name for value in segment.inputs), inputs, strict=True))

        def fetch(tensor: tf.Tensor) -> tf.Tensor:
            return flow.copy_constant(tensor, copies) if flow.is_constant(tensor) else copies[tensor.name]

        for operation in segment.operations:
            own = list(map(fetch, flow.inputs[operation]))
            with tf.device(operation.device):
                outputs = graphs.copy_for_running(operation, own, **(seeds or {}).get(operation, {}))
            copies.update(zip((output.name for output in operation.outputs), outputs, strict=True))
        return [fetch(plan.tensors[value.name]) for value in segment.outputs]

    if not segment.operations and not segment.outputs:
        return Task(None, [], [])
    specs = [graphs.spec_of(plan.tensors[value.name]) for value in segment.inputs]
    return Task(graphs.trace(run, specs), segment.inputs, segment.outputs)


def replica_task(plan: Plan, segment: Segment, size: int, jit_compile: bool = False) -> Task:
    """Runs a segment's operations on `size` of the batch's rows."""

    def run(*inputs: tf.Tensor) -> list[tf.Tensor]:
        values = dict(zip(segment.inputs, inputs, strict=True))
        constants: dict[str, tf.Tensor] = {}
        for operation in segment.operations:
            own = _replica_inputs(plan, operation, size, values, constants)
            if (pooling := _pooling_of(plan, operation)) and pooling not in segment.operations:
                # oneDNN's gradient needs the pooling in its own graph. Eigen's takes as long as 16 poolings.
                own[1] = graphs.copy_operation(pooling, own[:1])[0]
            _keep_outputs(plan, operation, graphs.copy_for_running(operation, own), size, values)
        return [values[value] for value in segment.outputs]

    if not segment.outputs:
        return Task(None, [], [])
    specs = [spec_on_replica(plan, value, size) for value in segment.inputs]
    return Task(graphs.trace(run, specs, jit_compile), segment.inputs, segment.outputs)


def _pooling_of(plan: Plan, gradient: tf.Operation) -> tf.Operation | None:
    """The maximum pooling of which the operation is the gradient, if it is one."""
    if gradient.type not in ("MaxPoolGrad", "MaxPool3DGrad"):
        return None
    unpooled, pooled, _ = plan.flow.inputs[gradient]
    is_its_pooling = pooled.op.type + "Grad" == gradient.type and plan.flow.inputs[pooled.op][0] is unpooled
    return pooled.op if is_its_pooling else None


def _replica_inputs(
    plan: Plan, operation: tf.Operation, size: int, values: dict[Value, tf.Tensor], constants: dict[str, tf.Tensor]
) -> list[tf.Tensor]:
    rule, inputs = plan.rules[operation], []
    for index, tensor in enumerate(plan.flow.inputs[operation]):
        if index in rule.rows:
            inputs.append(values[Value(tensor.name, Layout.ROWS)])
        elif index == rule.size_input:
            inputs.append(tf.constant([rule.size[0] * size // plan.batch_size, *rule.size[1:]], tensor.dtype))
        elif plan.flow.is_constant(tensor):
            inputs.append(plan.flow.copy_constant(tensor, constants))
        else:
            inputs.append(values[Value(tensor.name)])
    return inputs


def _keep_outputs(
    plan: Plan, operation: tf.Operation, outputs: Sequence[tf.Tensor], size: int, values: dict[Value, tf.Tensor]
) -> None:
    result = plan.rules[operation].result
    for original, output in zip(operation.outputs, outputs, strict=True):
        if result == "rows":
            values[Value(original.name, Layout.ROWS)] = output
        else:
            term = tf.cast(output, widened(output.dtype))
            values[Value(original.name, Layout.SUM)] = term * (size / plan.batch_size) if result == "mean" else term
