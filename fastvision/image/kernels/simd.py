"""Short vectors for Numba kernels.

LLVM does not vectorise byte transposes or filters with a variable number of taps by itself. These are its portable
vector operations, which it lowers to whatever the running CPU has (SSE, AVX2, AVX-512, NEON).

Loads and stores count elements from an array's first one, whatever its shape and strides, and check no bounds.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

TILE_ROWS = 16
TILE_COLUMNS = 32


class Vector(types.Type):
    """Numba's type for `lanes` numbers of `dtype`."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes))


def _address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any, lanes: int) -> Any:
    first = context.make_array(array_type)(context, builder, array).data
    vector = ir.VectorType(context.get_value_type(array_type.dtype), lanes)
    return builder.bitcast(builder.gep(first, [offset]), vector.as_pointer())


def _shuffle(builder: Any, first: Any, second: Any, lanes: Sequence[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), list(lanes)))


def as_vector(context: Any, builder: Any, value: Any, value_type: Any, vector: Vector) -> Any:
    """For intrinsics: the LLVM `value` as it is if it is a vector, and otherwise in every lane of a `vector`."""
    if isinstance(value_type, Vector):
        return value
    empty = ir.Constant(context.get_value_type(vector), ir.Undefined)
    single = builder.insert_element(empty, context.cast(builder, value, value_type, vector.dtype), ir.IntType(32)(0))
    return _shuffle(builder, single, empty, [0] * vector.lanes)


@intrinsic(prefer_literal=True)
def load(typing: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """The `lanes` elements of `array` from `offset` on. `lanes` is a constant."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, args[0], args[1], lanes.literal_value), align=1)

    return Vector(array.dtype, lanes.literal_value)(array, types.intp, lanes), build


@intrinsic(prefer_literal=True)
def filled(typing: Any, number: Any, lanes: Any) -> Any:
    """`number` in each of `lanes`, which is a constant."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return as_vector(context, builder, args[0], number, signature.return_type)

    return Vector(number, lanes.literal_value)(number, lanes), build


@intrinsic
def store(typing: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Writes `vector` into `array` from `offset` on."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, array, args[0], args[1], vector.lanes), align=1)

    return (types.void(array, types.intp, vector), build) if array.dtype == vector.dtype else None


@intrinsic
def stream(typing: Any, array: Any, offset: Any, vector: Any) -> Any:
    """`store` of `vector` past the caches, where `offset` into `array` is a 64-byte boundary. See `end_streaming`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        stored = builder.store(args[2], _address(context, builder, array, args[0], args[1], vector.lanes), align=64)
        stored.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))

    return (types.void(array, types.intp, vector), build) if array.dtype == vector.dtype else None


@intrinsic
def end_streaming(typing: Any) -> Any:
    """Makes what was streamed visible to other threads."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), build


@intrinsic(prefer_literal=True)
def gather(typing: Any, array: Any, start: Any, offsets: Any, first: Any, lanes: Any) -> Any:
    """The eight bytes at `start + offsets[first + lane]` of a byte `array`, as an int64 for each of `lanes`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        base = builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])
        table = builder.gep(context.make_array(offsets)(context, builder, args[2]).data, [args[3]])
        words = ir.Constant(context.get_value_type(signature.return_type), ir.Undefined)
        for lane in map(ir.IntType(32), range(lanes.literal_value)):
            address = builder.gep(base, [builder.load(builder.gep(table, [lane]))])
            word = builder.load(builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)
            words = builder.insert_element(words, word, lane)
        return words

    return Vector(types.int64, lanes.literal_value)(array, types.intp, offsets, types.intp, lanes), build


@intrinsic
def convert(typing: Any, vector: Any, number_class: Any) -> Any:
    """Each lane of `vector` as `number_class`, as C converts it: floats are truncated, and integers wrap."""
    source, target = vector.dtype, number_class.dtype
    if isinstance(source, types.Float) and isinstance(target, types.Float):
        name = "fpext" if target > source else "fptrunc"
    elif isinstance(source, types.Float):
        name = "fptosi" if target.signed else "fptoui"
    elif isinstance(target, types.Float):
        name = "sitofp" if source.signed else "uitofp"
    else:
        name = "trunc" if target.bitwidth < source.bitwidth else "sext" if source.signed else "zext"

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, name)(args[0], context.get_value_type(signature.return_type))

    return Vector(target, vector.lanes)(vector, number_class), build


@intrinsic
def reinterpret(typing: Any, vector: Any, number_class: Any) -> Any:
    """The bits of `vector` as lanes of `number_class`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(signature.return_type))

    lanes = vector.lanes * vector.dtype.bitwidth // number_class.dtype.bitwidth
    return Vector(number_class.dtype, lanes)(vector, number_class), build


@intrinsic
def dot_pairs(typing: Any, left: Any, right: Any) -> Any:
    """The products of two int16 vectors, `left` and `right`, with neighbours added up as int32: one instruction."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        products = builder.mul(*(builder.sext(each, ir.VectorType(ir.IntType(32), left.lanes)) for each in args))
        return builder.add(*(_shuffle(builder, products, products, range(first, left.lanes, 2)) for first in (0, 1)))

    return Vector(types.int32, left.lanes // 2)(left, right), build


@intrinsic
def floor(typing: Any, vector: Any) -> Any:
    """Each float of `vector`, rounded down."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name, kind = f"llvm.floor.v{vector.lanes}f{vector.dtype.bitwidth}", args[0].type
        return builder.call(cgutils.get_or_insert_function(builder.module, ir.FunctionType(kind, [kind]), name), args)

    return vector(vector), build


@intrinsic
def where(typing: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """`if_true` in the lanes where `condition` holds, and `if_false` in the others. One of them may be a number."""
    vector = if_true if isinstance(if_true, Vector) else if_false

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = (as_vector(context, builder, args[at], signature.args[at], vector) for at in (1, 2))
        return builder.select(args[0], *values)

    return vector(condition, if_true, if_false), build


@intrinsic
def split3(typing: Any, vector: Any) -> Any:
    """An interleaved RGB `vector` as three."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        planes = [_shuffle(builder, args[0], args[0], range(first, vector.lanes, 3)) for first in range(3)]
        return context.make_tuple(builder, signature.return_type, planes)

    return types.UniTuple(Vector(vector.dtype, vector.lanes // 3), 3)(vector), build


def _selection(lanes_of: Callable[[int], Sequence[int]]) -> Any:
    def typer(typing: Any, vector: Any) -> Any:
        lanes = lanes_of(vector.lanes)

        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return _shuffle(builder, args[0], args[0], lanes)

        return Vector(vector.dtype, len(lanes))(vector), build

    return intrinsic(typer)


# For pixels that take four lanes each.
first_of_four = _selection(lambda count: range(0, count, 4))
first_three_of_four = _selection(lambda count: [lane for lane in range(count) if lane % 4 < 3])

# Grey or RGB pixels from right to left.
reversed_lanes = _selection(lambda count: range(count - 1, -1, -1))
reversed_triples = _selection(lambda count: [first + lane for first in range(count - 3, -1, -3) for lane in range(3)])


def _joined(builder: Any, vectors: Sequence[Any]) -> Any:
    """Of two, three or four vectors; a missing fourth is undefined."""
    if len(vectors) > 2:
        return _joined(builder, [_joined(builder, vectors[:2]), _joined(builder, [vectors[2], vectors[-1]])])
    return _shuffle(builder, *vectors, range(2 * vectors[0].type.count))  # type: ignore[call-arg]


@intrinsic
def interleave(typing: Any, vectors: Any) -> Any:
    """One vector of a tuple of `vectors`: the first lane of each, then the second, and so on."""
    count, lanes = vectors.count, vectors.dtype.lanes

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        joined = _joined(builder, cgutils.unpack_tuple(builder, args[0]))
        return _shuffle(
            builder, joined, joined, [part * lanes + lane for lane in range(lanes) for part in range(count)]
        )

    return Vector(vectors.dtype.dtype, count * lanes)(vectors), build


@intrinsic
def any_above(typing: Any, vector: Any, limit: Any) -> Any:
    """Whether any lane of `vector` is above `limit`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        above = _compare(builder, vector.dtype, ">", args[0], as_vector(context, builder, args[1], limit, vector))
        bits = builder.bitcast(above, ir.IntType(vector.lanes))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(vector, limit), build


def _transpose_squares(builder: Any, rows: list[Any]) -> list[Any]:
    """Transposes each 16x16 square of 16 byte vectors: four perfect shuffles, none of which crosses 128 bits."""
    lanes = TILE_COLUMNS
    halves = [
        [square + half + pair // 2 + lanes * (pair % 2) for square in range(0, lanes, 16) for pair in range(16)]
        for half in (0, 8)
    ]
    for _ in range(4):
        rows = [_shuffle(builder, rows[row], rows[row + 8], half) for row in range(8) for half in halves]
    return rows


def _tile_copy(to_columns: bool) -> Any:
    def typer(typing: Any, image: Any, offset: Any, stride: Any, columns: Any, first_column: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
            def row_at(row: int) -> Any:
                start = builder.add(args[1], builder.mul(args[2], cgutils.intp_t(row)))
                return _address(context, builder, image, args[0], start, TILE_COLUMNS)

            def column_at(column: int) -> Any:
                start = builder.mul(builder.add(args[4], cgutils.intp_t(column)), cgutils.intp_t(TILE_ROWS))
                return _address(context, builder, columns, args[3], start, TILE_ROWS)

            if to_columns:
                rows = [builder.load(row_at(row), align=1) for row in range(TILE_ROWS)]
                for column, pair in enumerate(_transpose_squares(builder, rows)):
                    for half in (0, 16):
                        lanes = _shuffle(builder, pair, pair, range(half, half + 16))
                        builder.store(lanes, column_at(column + half), align=1)
            else:
                singles = [builder.load(column_at(column), align=1) for column in range(TILE_COLUMNS)]
                pairs = [_shuffle(builder, singles[at], singles[at + 16], range(TILE_COLUMNS)) for at in range(16)]
                for row, lanes in enumerate(_transpose_squares(builder, pairs)):
                    builder.store(lanes, row_at(row), align=1)

        return types.void(image, types.intp, types.intp, columns, types.intp), build

    return intrinsic(typer)


# Both take (image, offset, row stride, columns, first column), and copy one tile of bytes between the image and an
# array that keeps each column's TILE_ROWS bytes together.
tile_to_columns = _tile_copy(to_columns=True)
tile_from_columns = _tile_copy(to_columns=False)


def _lanewise(function: Callable[..., Any], emit: Callable[[Any, Any, Any, Any], Any], dtype: Any = None) -> None:
    """Lets `function` take two vectors, or a vector and a number, which is converted to the vector's type."""

    def result_type(left: Any, right: Any) -> Vector | None:
        vectors = {operand for operand in (left, right) if isinstance(operand, Vector)}
        if len(vectors) != 1:
            return None
        (vector,) = vectors
        return Vector(dtype or vector.dtype, vector.lanes)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = next(operand for operand in signature.args if isinstance(operand, Vector))
        operands = [as_vector(context, builder, *pair, vector) for pair in zip(args, signature.args, strict=True)]
        return emit(builder, vector.dtype, *operands)

    # Not `overload`, which would compile a function of its own for each pair of types.
    type_callable(function)(lambda _: result_type)
    for number in (types.Number, types.Boolean):
        lower_builtin(function, Vector, number)(build)
        lower_builtin(function, number, Vector)(build)
    lower_builtin(function, Vector, Vector)(build)


def _instruction(for_floats: str, for_signed: str, for_unsigned: str) -> Any:
    def emit(builder: Any, dtype: Any, left: Any, right: Any) -> Any:
        name = for_floats if isinstance(dtype, types.Float) else for_signed if dtype.signed else for_unsigned
        return getattr(builder, name)(left, right)

    return emit


def _compare(builder: Any, dtype: Any, relation: str, left: Any, right: Any) -> Any:
    if isinstance(dtype, types.Float):
        return builder.fcmp_ordered(relation, left, right)
    return (builder.icmp_signed if dtype.signed else builder.icmp_unsigned)(relation, left, right)


def _extreme(relation: str) -> Any:
    return lambda builder, dtype, a, b: builder.select(_compare(builder, dtype, relation, a, b), a, b)


def _relation(relation: str) -> Any:
    return lambda builder, dtype, left, right: _compare(builder, dtype, relation, left, right)


def minimum(left: Any, right: Any) -> Any:
    """The lower of `left` and `right` in each lane; `right` if either is not a number. For kernels only."""


def maximum(left: Any, right: Any) -> Any:
    """The higher of `left` and `right` in each lane; `right` if either is not a number. For kernels only."""


_lanewise(operator.add, _instruction("fadd", "add", "add"))
_lanewise(operator.sub, _instruction("fsub", "sub", "sub"))
_lanewise(operator.mul, _instruction("fmul", "mul", "mul"))
_lanewise(operator.truediv, _instruction("fdiv", "sdiv", "udiv"))
_lanewise(operator.rshift, _instruction("", "ashr", "lshr"))
_lanewise(operator.lshift, _instruction("", "shl", "shl"))
_lanewise(operator.or_, lambda builder, _, left, right: builder.or_(left, right))
_lanewise(operator.and_, lambda builder, _, left, right: builder.and_(left, right))
_lanewise(operator.lt, _relation("<"), types.boolean)
_lanewise(operator.ge, _relation(">="), types.boolean)
_lanewise(minimum, _extreme("<"))
_lanewise(maximum, _extreme(">"))
