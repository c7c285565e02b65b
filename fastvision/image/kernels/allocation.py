"""New arrays for kernels, on cache-line boundaries.

Numba compiles `np.empty` and `np.zeros` anew for each kind of shape and type, which took a fifth of a cold start.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LINE_BYTES = 64


def _allocator(is_zeroed: bool) -> Any:
    def typer(typing: Any, shape: Any, number_class: Any) -> Any:
        is_flat = isinstance(shape, types.Integer)
        array_type = types.Array(number_class.dtype, 1 if is_flat else len(shape), "C")

        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            lengths = [args[0]] if is_flat else cgutils.unpack_tuple(builder, args[0])
            item_bytes = cgutils.intp_t(array_type.dtype.bitwidth // 8)
            size, *strides = _extents(context, builder, lengths, item_bytes)
            memory = context.nrt.meminfo_alloc_aligned(builder, size, LINE_BYTES)
            data = context.nrt.meminfo_data(builder, memory)
            if is_zeroed:
                cgutils.memset(builder, data, size, 0)
            array = context.make_array(array_type)(context, builder)
            first = builder.bitcast(data, array.data.type)
            context.populate_array(
                array, data=first, shape=lengths, strides=strides, itemsize=item_bytes, meminfo=memory
            )
            return builder.load(array._getpointer())  # noqa: SLF001  # as Numba's guide to extensions does it

        return array_type(types.intp if is_flat else types.UniTuple(types.intp, len(shape)), number_class), build

    return intrinsic(typer)


def _extents(context: Any, builder: Any, lengths: list[Any], item_bytes: Any) -> list[Any]:
    """The bytes of the whole array, and then its strides."""
    extents, is_invalid = [item_bytes], ir.IntType(1)(0)
    for length in reversed(lengths):
        extent, overflows = cgutils.muladd_with_overflow(builder, extents[0], length, cgutils.intp_t(0))
        is_invalid = builder.or_(is_invalid, builder.or_(overflows, cgutils.is_neg_int(builder, length)))
        extents.insert(0, extent)
    with builder.if_then(is_invalid, likely=False):
        context.call_conv.return_user_exc(builder, ValueError, ("An array's size is negative or too large",))
    return extents


# Both take a shape and a type of number, as NumPy's do.
empty = _allocator(is_zeroed=False)
zeros = _allocator(is_zeroed=True)
