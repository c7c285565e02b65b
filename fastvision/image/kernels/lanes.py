"""Vector operations that move values between lanes, for undoing the predictions of lossless formats."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastvision.image.kernels.simd import Vector


@intrinsic(prefer_literal=True)
def shifted_up(typing: Any, vector: Any, count: Any, filler: Any) -> Any:
    """Each lane of `vector` moved `count` places on, with the number `filler` in the first `count`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        number = context.cast(builder, args[2], signature.args[2], vector.dtype)
        entering = builder.insert_element(ir.Constant(args[0].type, ir.Undefined), number, ir.IntType(32)(0))
        lanes = [vector.lanes] * count.literal_value + list(range(vector.lanes - count.literal_value))
        return builder.shuffle_vector(args[0], entering, ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes))

    return vector(vector, count, filler), build


@intrinsic
def bits_of(typing: Any, vector: Any) -> Any:
    """A truth value for each bit of the bytes in `vector`, from the lowest bit of the first."""
    truths = Vector(types.boolean, 8 * vector.lanes)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(truths))

    return truths(vector), build
