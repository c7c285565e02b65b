"""Which TensorFlow operations can run on some rows of their inputs alone, and how the parts' results combine.

A row is a slice along the first axis. Each rule is an identity of the operation itself, and holds whatever the rows
mean. An operation that is not listed runs on whole tensors, so a missing rule costs time and changes no result.
"""

import math
import string
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import tensorflow as tf

from fastvision.train.tf import private


@dataclass(frozen=True)
class Rule:
    """How one operation is divided."""

    rows: tuple[int, ...]  # the inputs of which a replica needs only its rows
    result: Literal["rows", "sum", "mean"] = "rows"
    size_input: int | None = None  # an input whose first number is the output's count of rows
    size: tuple[int, ...] = ()  # that input's value for all rows


_ELEMENTWISE = """
    Abs Acos Acosh Add AddN AddV2 Asin Asinh Atan Atan2 Atanh BitwiseAnd BitwiseOr BitwiseXor Cast Ceil ClipByValue Cos
    Cosh Digamma Div DivNoNan Elu EluGrad Equal Erf Erfc Exp Expm1 Floor FloorDiv FloorMod Greater GreaterEqual IsFinite
    IsInf IsNan LeakyRelu LeakyReluGrad Less LessEqual Lgamma Log Log1p LogicalAnd LogicalNot LogicalOr Maximum Minimum
    Mul MulNoNan Neg NotEqual OnesLike Pow RealDiv Reciprocal ReciprocalGrad Relu Relu6 Relu6Grad ReluGrad Rint Round
    Rsqrt RsqrtGrad SelectV2 Selu SeluGrad Sigmoid SigmoidGrad Sign Sin Sinh Softplus SoftplusGrad Softsign SoftsignGrad
    Sqrt SqrtGrad Square SquaredDifference Sub Tan Tanh TanhGrad Xdivy Xlog1py Xlogy ZerosLike
""".split()  # noqa: SIM905

# These need a first input of two or more axes, and work along the later ones.
_ON_LATER_AXES = {
    Rule((0,)): """
        AdjustHue AdjustSaturation AvgPool AvgPool3D BiasAdd Conv2D Conv3D DepthToSpace
        DepthwiseConv2dNative ExtractImagePatches HSVToRGB LRN LogSoftmax MaxPool MaxPool3D MirrorPad MirrorPadGrad Pad
        PadV2 RGBToHSV ResizeArea ResizeBicubic ResizeBilinear ResizeNearestNeighbor ResizeNearestNeighborGrad
        ScaleAndTranslate Softmax SpaceToDepth TopKV2
    """,
    Rule((0, 1)): """
        InTopKV2 ResizeBicubicGrad ResizeBilinearGrad ScaleAndTranslateGrad SoftmaxCrossEntropyWithLogits
        SparseSoftmaxCrossEntropyWithLogits
    """,
    Rule((0, 1, 2)): "LRNGrad MaxPool3DGrad MaxPoolGrad",
    Rule((0,), "sum"): "BiasAddGrad",
    Rule((0, 2), "sum"): "Conv2DBackpropFilter Conv3DBackpropFilterV2 DepthwiseConv2dNativeBackpropFilter",
}


def rule_for(operation: tf.Operation, batch_size: int) -> Rule | None:
    """The operation's rule, if its shapes are static and its rows can be cut where those of the batch are."""
    find = _RULES.get(operation.type)
    if find is None or not all(map(is_plain, (*operation.inputs, *operation.outputs))):
        return None
    rule = find(operation)
    if rule is None:
        return None
    divided = [operation.inputs[index] for index in rule.rows]
    if rule.result == "rows":
        divided += operation.outputs
    counts = {_row_count(tensor) for tensor in divided}
    if not counts or any(count == 0 or count % batch_size for count in counts):
        return None
    # A reshape keeps the order of the elements, so the same share of its input and of its output belong together.
    return rule if len(counts) == 1 or operation.type == "Reshape" else None


def is_plain(tensor: tf.Tensor) -> bool:
    """Whether it is an array of real numbers or booleans with a static shape."""
    dtype = tensor.dtype
    return (dtype.is_floating or dtype.is_integer or dtype.is_bool) and tensor.shape.is_fully_defined()


def multiplications(operation: tf.Operation) -> int:
    """How many a convolution or a matrix product with static shapes makes. 0 for any other operation."""
    inputs, kind = operation.inputs, operation.type
    if kind.startswith(("Conv2D", "Conv3D", "DepthwiseConv2d")):
        kernel = operation.outputs[0] if "BackpropFilter" in kind else inputs[1]
        convolved = inputs[2] if "Backprop" in kind else operation.outputs[0]
        return convolved.shape[:-1].num_elements() * kernel.shape.num_elements()
    if kind in ("MatMul", "BatchMatMulV2", "BatchMatMulV3"):
        is_transposed = operation.get_attr("transpose_a" if kind == "MatMul" else "adj_x")
        return operation.outputs[0].shape.num_elements() * inputs[0].shape[-2 if is_transposed else -1]
    if kind == "Einsum":
        terms = zip(_einsum_terms(operation), inputs, strict=False)
        sizes = {letter: size for term, tensor in terms for letter, size in zip(term, tensor.shape, strict=True)}
        return math.prod(sizes.values())
    return 0


def _row_count(tensor: tf.Tensor) -> int:
    return tensor.shape[0] if tensor.shape.rank else 0


def _axes(tensor: tf.Tensor, rank: int) -> list[int] | None:
    """The axes that a constant input names, counted from the first."""
    value = private.constant_value(tensor)
    return None if value is None or rank == 0 else [int(axis) % rank for axis in np.ravel(value)]


def _spares_rows(axes: tf.Tensor, rank: int) -> bool:
    named = _axes(axes, rank)
    return named is not None and 0 not in named


def _broadcasting(operation: tf.Operation) -> Rule:
    """An input that is broadcast along the rows is needed whole."""
    output = operation.outputs[0]
    own = output.shape.rank, _row_count(output)
    return Rule(tuple(at for at, part in enumerate(operation.inputs) if (part.shape.rank, _row_count(part)) == own))


def _on_later_axes(rule: Rule) -> Callable[[tf.Operation], Rule | None]:
    return lambda operation: rule if operation.inputs[0].shape.rank > 1 else None


def _sized_by(size_input: int, *rows: int) -> Callable[[tf.Operation], Rule]:
    return lambda operation: Rule(rows, "rows", size_input, tuple(operation.outputs[0].shape))


def _along_axis(data: int, axis: int) -> Callable[[tf.Operation], Rule | None]:
    def find(operation: tf.Operation) -> Rule | None:
        return Rule((data,)) if _spares_rows(operation.inputs[axis], operation.inputs[data].shape.rank) else None

    return find


def _reduction(operation: tf.Operation) -> Rule | None:
    values, axes = operation.inputs
    named = _axes(axes, values.shape.rank)
    if named is None:
        return None
    if 0 not in named:
        return Rule((0,))
    if operation.type in ("Sum", "Mean") and values.dtype.is_floating:
        return Rule((0,), "sum" if operation.type == "Sum" else "mean")
    return None


def _matmul(operation: tf.Operation) -> Rule | None:
    if not operation.get_attr("transpose_a"):
        return Rule((0,))
    return None if operation.get_attr("transpose_b") else Rule((0, 1), "sum")


def _batch_matmul(operation: tf.Operation) -> Rule | None:
    return _broadcasting(operation) if operation.outputs[0].shape.rank > 2 else None


def _einsum_terms(operation: tf.Operation) -> list[str]:
    """A letter for each axis of each input, and of the output."""
    equation = operation.get_attr("equation").decode()
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)
    terms = zip(equation.replace("->", ",").split(","), (*operation.inputs, *operation.outputs), strict=True)
    return [term.replace("...", spare[: tensor.shape.rank - len(term) + 3][::-1]) for term, tensor in terms]


def _einsum(operation: tf.Operation) -> Rule | None:
    """Divides along a letter that comes first wherever it appears."""
    terms = _einsum_terms(operation)
    *operands, result = terms
    for letter in (term[0] for term in (result, *operands) if term):
        if not any(letter in term[1:] for term in terms):
            rows = tuple(at for at, term in enumerate(operands) if letter in term)
            return Rule(rows, "rows" if letter in result else "sum")
    return None


def _broadcast_to(operation: tf.Operation) -> Rule:
    source, output = operation.inputs[0], operation.outputs[0]
    has_rows = source.shape.rank == output.shape.rank and _row_count(source) == _row_count(output)
    return Rule((0,) if has_rows else (), "rows", 1, tuple(output.shape))


def _tile(operation: tf.Operation) -> Rule:
    source, output = operation.inputs[0], operation.outputs[0]
    if _row_count(source) != 1:
        return Rule((0,))
    multiples = tuple(tiled // max(own, 1) for own, tiled in zip(source.shape, output.shape, strict=True))
    return Rule((), "rows", 1, multiples)


def _keeps_all_rows(operation: tf.Operation, strides: tf.Tensor, rank: int) -> bool:
    """Of a strided slice whose two sides have as many rows. Its bounds then hold for fewer, as they are clamped."""
    ellipsis, new_axes = operation.get_attr("ellipsis_mask"), operation.get_attr("new_axis_mask")
    if ellipsis & 1:
        return strides.shape[0] - 1 - new_axes.bit_count() < rank
    steps = private.constant_value(strides)
    is_range = not (new_axes | operation.get_attr("shrink_axis_mask")) & 1
    return is_range and steps is not None and steps[:1].tolist() == [1]


def _strided_slice(operation: tf.Operation) -> Rule | None:
    return Rule((0,)) if _keeps_all_rows(operation, operation.inputs[3], operation.inputs[0].shape.rank) else None


def _strided_slice_gradient(operation: tf.Operation) -> Rule | None:
    keeps_rows = _keeps_all_rows(operation, operation.inputs[3], operation.outputs[0].shape.rank)
    return _sized_by(0, 4)(operation) if keeps_rows else None


def _transpose(operation: tf.Operation) -> Rule | None:
    order = _axes(operation.inputs[1], operation.inputs[0].shape.rank)
    return Rule((0,)) if order and order[0] == 0 else None


def _gather(operation: tf.Operation) -> Rule | None:
    table, _, axis = operation.inputs
    if operation.get_attr("batch_dims"):
        return Rule((0, 1)) if operation.get_attr("batch_dims") > 0 else None
    named = _axes(axis, table.shape.rank)
    return None if named is None else Rule((1,) if named == [0] else (0,))


def _stacking(operation: tf.Operation) -> Rule | None:
    rank = max(operation.inputs[0].shape.rank, operation.outputs[0].shape.rank)
    if operation.get_attr("axis") % rank == 0:
        return None
    return Rule((0,) if operation.type == "OneHot" else tuple(range(len(operation.inputs))))


def _projective_transform(operation: tf.Operation) -> Rule:
    return Rule((0,) if _row_count(operation.inputs[1]) == 1 else (0, 1))


_RULES: dict[str, Callable[[tf.Operation], Rule | None]] = {
    **dict.fromkeys(_ELEMENTWISE, _broadcasting),
    **{name: _on_later_axes(rule) for rule, names in _ON_LATER_AXES.items() for name in names.split()},
    **dict.fromkeys(("Sum", "Mean", "Max", "Min", "Prod", "All", "Any", "ArgMax", "ArgMin"), _reduction),
    **dict.fromkeys(("Conv2DBackpropInput", "Conv3DBackpropInputV2"), _sized_by(0, 2)),
    **dict.fromkeys(("AvgPoolGrad", "AvgPool3DGrad"), _sized_by(0, 1)),
    **dict.fromkeys(("BatchMatMulV2", "BatchMatMulV3"), _batch_matmul),
    **dict.fromkeys(("Pack", "Unpack", "OneHot"), _stacking),
    **dict.fromkeys(("ReverseV2", "Cumsum", "Cumprod"), _along_axis(0, 1)),
    # It takes a mean over the height, which is the first axis of a single image.
    "AdjustContrastv2": lambda operation: Rule((0,)) if operation.inputs[0].shape.rank > 3 else None,
    "Bitcast": lambda operation: Rule((0,)),
    "BroadcastTo": _broadcast_to,
    "ConcatV2": lambda operation: Rule(tuple(range(len(operation.inputs) - 1))),
    "DepthwiseConv2dNativeBackpropInput": _sized_by(0, 2),
    "Einsum": _einsum,
    "ExpandDims": lambda operation: Rule((0,)),
    "Fill": _sized_by(0),
    "GatherV2": _gather,
    "ImageProjectiveTransformV3": _projective_transform,
    "MatMul": _matmul,
    "Reshape": _sized_by(1, 0),
    "Roll": _along_axis(0, 2),
    "Select": lambda operation: Rule((0, 1, 2) if operation.inputs[0].shape.rank else (1, 2)),
    "Slice": _sized_by(2, 0),
    "Split": _along_axis(1, 0),
    "SplitV": _along_axis(0, 2),
    # Without named axes it would squeeze a part of one row.
    "Squeeze": lambda operation: Rule((0,)) if operation.get_attr("squeeze_dims") else None,
    "StridedSlice": _strided_slice,
    "StridedSliceGrad": _strided_slice_gradient,
    "Tile": _tile,
    "Transpose": _transpose,
}
