"""Running a kernel's parts in torch's own OpenMP threads. Others would compete with those, which spin when idle."""

import ctypes
import functools
from typing import Any

import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

Team = tuple[int, int]  # the address of `GOMP_parallel`, and the number of threads


@functools.cache
def _entry_point() -> int:
    """In the runtime that torch is linked to, or 0. Intel's and LLVM's have GNU's name too."""
    library = ctypes.CDLL(torch._C.__file__)  # noqa: SLF001
    return ctypes.cast(getattr(library, "GOMP_parallel", 0), ctypes.c_void_p).value or 0


def torch_team() -> Team | None:
    """The threads that torch would use now; None if we cannot reach them."""
    threads = torch.get_num_threads()
    return (_entry_point(), threads) if threads == 1 or _entry_point() else None


@intrinsic
def run_parts(typing: Any, team: Any, count: Any, function: Any, arguments: Any) -> Any:
    """Has a `team` call `function(part, *arguments)` for `count` parts. False if a call raised."""
    call = typing.resolve_function_type(function, (types.intp, *arguments), {})

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        fields = [cgutils.intp_t(0), args[1], cgutils.int32_t(0), args[3]]
        job = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, fields))
        worker = _worker(context, builder.module, job.type, function.dispatcher.overloads[call.args])
        address, threads = cgutils.unpack_tuple(builder, args[0])
        with builder.if_else(builder.icmp_signed(">", threads, threads.type(1))) as (together, alone):
            with together:
                kind = ir.FunctionType(ir.VoidType(), [worker.type, job.type, cgutils.int32_t, cgutils.int32_t])
                passed = [worker, job, builder.trunc(threads, cgutils.int32_t), cgutils.int32_t(0)]
                builder.call(builder.inttoptr(address, kind.as_pointer()), passed)
            with alone:
                builder.call(worker, [job])
        return cgutils.is_null(builder, builder.load(cgutils.gep_inbounds(builder, job, 0, 2)))

    return types.boolean(team, types.intp, function, arguments), build


def _worker(context: Any, module: Any, job_type: Any, compiled: Any) -> Any:
    """What each thread runs. A job is the next part, their count, the number of failures, and the arguments."""
    worker = ir.Function(module, ir.FunctionType(ir.VoidType(), [job_type]), module.get_unique_name("worker"))
    worker.linkage = "internal"
    builder = ir.IRBuilder(worker.append_basic_block())
    next_part, count, failures, arguments = (cgutils.gep_inbounds(builder, worker.args[0], 0, at) for at in range(4))
    take, work, end = (worker.append_basic_block() for _ in range(3))
    builder.branch(take)
    builder.position_at_end(take)
    part = builder.atomic_rmw("add", next_part, cgutils.intp_t(1), "monotonic")
    builder.cbranch(builder.icmp_signed("<", part, builder.load(count)), work, end)
    builder.position_at_end(work)
    context.add_linking_libs([compiled.library])
    passed = [part, *cgutils.unpack_tuple(builder, builder.load(arguments))]
    status, _ = context.call_internal_no_propagate(builder, compiled.fndesc, compiled.signature, passed)
    builder.atomic_rmw("add", failures, builder.zext(status.is_error, cgutils.int32_t), "monotonic")
    builder.branch(take)
    builder.position_at_end(end)
    builder.ret_void()
    return worker
