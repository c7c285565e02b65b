"""The part that only a GPU can run: compiling with NVRTC, and launching through the driver.

Both are called with ctypes, as only recent wheels of torch bring Python bindings for them.
"""

import ctypes
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_size_t, c_void_p
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fastvision.frameworks import require

if TYPE_CHECKING:
    import torch

_KERNEL_COUNT = 8
_BLOCK_THREADS = 128  # as in kernels/tasks.h
_PORTABLE = 1  # pinned for every device


class UnavailableError(RuntimeError):
    """The GPU cannot render images here. The message says why."""


def _library(name: str, kind: type[ctypes.CDLL] = ctypes.CDLL) -> ctypes.CDLL:
    try:
        return kind(name)
    except OSError as error:
        raise UnavailableError(f"a CUDA library cannot be loaded: {error}") from None


def compiled(major: int, minor: int) -> bytes:
    """The kernels for the compute capability `major`.`minor`, as a cubin. It needs no GPU."""
    version = require("torch").version.cuda  # torch has loaded its NVRTC
    if not version:
        raise UnavailableError("this build of torch is not for CUDA")
    nvrtc = _library(f"libnvrtc.so.{version.partition('.')[0]}")
    headers = sorted(Path(__file__).with_name("kernels").glob("*.h"))
    texts = (c_char_p * len(headers))(*(header.read_bytes() for header in headers))
    names = (c_char_p * len(headers))(*(header.name.encode() for header in headers))
    options = (c_char_p * 2)(f"--gpu-architecture=sm_{major}{minor}".encode(), b"--fmad=false")
    program, size = c_void_p(), c_size_t()
    if nvrtc.nvrtcCreateProgram(byref(program), b'#include "kernels.h"', b"kernels.cu", len(headers), texts, names):
        raise UnavailableError("NVRTC cannot start")
    try:
        if nvrtc.nvrtcCompileProgram(program, len(options), options):
            nvrtc.nvrtcGetProgramLogSize(program, byref(size))
            nvrtc.nvrtcGetProgramLog(program, log := ctypes.create_string_buffer(size.value + 1))
            raise UnavailableError(f"the kernels do not compile for sm_{major}{minor}: {log.value.decode().strip()}")
        nvrtc.nvrtcGetCUBINSize(program, byref(size))
        nvrtc.nvrtcGetCUBIN(program, cubin := ctypes.create_string_buffer(size.value))
        return cubin.raw
    finally:
        nvrtc.nvrtcDestroyProgram(byref(program))


@functools.cache
def _driver(keeps_gil: bool = False) -> ctypes.CDLL:
    return _library("libcuda.so.1", ctypes.PyDLL if keeps_gil else ctypes.CDLL)


def _check(status: int, action: str, error: type[Exception] = UnavailableError) -> None:
    if status:
        _driver().cuGetErrorString(status, byref(text := c_char_p()))
        raise error(f"CUDA cannot {action}: {(text.value or b'error %d' % status).decode()}")


@functools.cache
def _context(index: int) -> c_void_p:
    """The device's primary context, which is torch's."""
    device, context = ctypes.c_int(), c_void_p()
    _check(_driver().cuInit(0) or _driver().cuDeviceGet(byref(device), index), "find the device")
    _check(_driver().cuDevicePrimaryCtxRetain(byref(context), device), "use the device")
    return context


@contextmanager
def _on(index: int) -> Iterator[None]:
    _check(_driver(True).cuCtxPushCurrent_v2(_context(index)), "use the device", RuntimeError)
    try:
        yield
    finally:
        _driver(True).cuCtxPopCurrent_v2(byref(c_void_p()))


def with_index(device: "torch.device | str") -> "torch.device":
    """A CUDA `device` with its number, which is the current one if it has none. Any other as it is."""
    torch = require("torch")
    chosen = torch.device(device)
    return torch.device("cuda", torch.cuda.current_device()) if chosen == torch.device("cuda") else chosen


def pin(array: np.ndarray, device: "torch.device | str") -> None:
    """Page-locks an array's memory, so that it is copied to a GPU without a wait or a second copy.

    Args:
        array: Contiguous, and in no page that is pinned already. Unpin it before its memory is freed.
        device: Where it will be sent. For the CPU this does nothing.
    """
    if (device := with_index(device)).type == "cuda":
        with _on(device.index):
            status = _driver().cuMemHostRegister_v2(c_void_p(array.ctypes.data), c_size_t(array.nbytes), _PORTABLE)
            _check(status, f"pin {array.nbytes:,} bytes")


def unpin(array: np.ndarray, device: "torch.device | str") -> None:
    """Undoes `pin`.

    Args:
        array: As given to `pin`. No copy from it may be under way.
        device: As given to `pin`.
    """
    if (device := with_index(device)).type == "cuda":
        with _on(device.index):
            _check(_driver().cuMemHostUnregister(c_void_p(array.ctypes.data)), "unpin memory")


@functools.cache
def _kernels(index: int) -> list[c_void_p]:
    cubin, module = compiled(*require("torch").cuda.get_device_capability(index)), c_void_p()
    kernels = [c_void_p() for _ in range(_KERNEL_COUNT)]
    with _on(index):
        _check(_driver().cuModuleLoadData(byref(module), cubin), "load the kernels")
        for number, kernel in enumerate(kernels):
            _check(_driver().cuModuleGetFunction(byref(kernel), module, b"kernel_%d" % number), "find a kernel")
    return kernels


def launcher(stream: "torch.cuda.Stream") -> Callable[[list[tuple[int, int, bytes]]], None]:
    """A function that queues launches on `stream`, given each one's kernel, blocks and argument."""
    index, handle = stream.device.index, c_void_p(stream.cuda_stream)
    # Beside a training loop, getting the GIL back would take far longer than a launch.
    kernels, launch_kernel = _kernels(index), _driver(keeps_gil=True).cuLaunchKernel

    def launch(launches: list[tuple[int, int, bytes]]) -> None:
        with _on(index):
            for kernel, blocks, argument in launches:
                arguments = byref(c_char_p(argument))
                status = launch_kernel(kernels[kernel], blocks, 1, 1, _BLOCK_THREADS, 1, 1, 0, handle, arguments, None)
                _check(status, "launch a kernel", RuntimeError)

    return launch
