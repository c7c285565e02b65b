"""One block of a matrix product, summed in registers. torch's own product leaves AVX-512 unused on AMD's CPUs."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastvision.image.kernels import simd
from fastvision.image.kernels.compiling import cpu_features

# The sums take half of the vector registers.
ROWS, COLUMNS = (8, 32) if "avx512f" in cpu_features() else (4, 16)


@intrinsic
def multiply_block(
    typing: Any, left: Any, right: Any, out: Any, starts: Any, strides: Any, depth: Any, adds: Any
) -> Any:
    """ROWS x COLUMNS values of a product of float32 matrices. The sum goes in runs of equal length.

    Args:
        typing: Numba's context, which callers leave out.
        left: An array that holds the first factor.
        right: One that holds the second, as adjacent rows of COLUMNS.
        out: Gets the block, likewise.
        starts: The offsets of these three in their arrays.
        strides: In `left`: from row to row, from run to run, and from term to term of a run.
        depth: The number of runs, and their length.
        adds: Whether to add to what `out` holds.
    """
    vector_type = simd.Vector(types.float32, COLUMNS)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector = context.get_value_type(vector_type)
        kinds_and_starts = zip(signature.args[:3], args[:3], cgutils.unpack_tuple(builder, args[3]), strict=True)
        lefts, rights, outs = (
            builder.gep(context.make_array(kind)(context, builder, array).data, [start])
            for kind, array, start in kinds_and_starts
        )
        row_stride, run_stride, term_stride = cgutils.unpack_tuple(builder, args[4])
        runs, run_length = cgutils.unpack_tuple(builder, args[5])
        multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{COLUMNS}f32"
        )

        def row_of(matrix: Any, row: Any) -> Any:
            return builder.gep(builder.bitcast(matrix, vector.as_pointer()), [row], source_etype=vector)

        rows = [cgutils.intp_t(row) for row in range(ROWS)]
        sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in rows]
        with cgutils.for_range(builder, runs) as run, cgutils.for_range(builder, run_length) as term:
            factors = builder.load(row_of(rights, builder.add(builder.mul(run.index, run_length), term.index)), align=1)
            column = builder.add(builder.mul(run.index, run_stride), builder.mul(term.index, term_stride))
            for row, total in zip(rows, sums, strict=True):
                value = builder.load(builder.gep(lefts, [builder.add(column, builder.mul(row, row_stride))]))
                values = simd.as_vector(context, builder, value, types.float32, vector_type)
                builder.store(builder.call(multiply_add, [values, factors, builder.load(total)]), total)
        with builder.if_then(args[6]):
            for row, total in zip(rows, sums, strict=True):
                builder.store(builder.fadd(builder.load(total), builder.load(row_of(outs, row), align=1)), total)
        for row, total in zip(rows, sums, strict=True):
            builder.store(builder.load(total), row_of(outs, row), align=1)

    three, two = types.UniTuple(types.intp, 3), types.UniTuple(types.intp, 2)
    return types.void(left, right, out, three, three, two, types.boolean), build
