"""Compiling each kernel when it is first called, once for all of a user's processes.

This file holds every use of the insides of Numba's compiler.
"""

# ruff: noqa: SLF001

import functools
import gc
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import llvmlite
import numba
import xxhash
from llvmlite import binding
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from fastvision.image import _native
from fastvision.image.kernels import storage

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
_GIL_FUNCTIONS = {"PyEval_SaveThread": "fastvision_release_gil", "PyEval_RestoreThread": "fastvision_take_gil"}
_kernels: list["Kernel"] = []

for _name, _address in _native.KERNEL_SYMBOLS.items():
    binding.add_symbol(_name, _address)


@functools.cache
def _digest_of_sources(folder: Path) -> str:
    return xxhash.xxh3_64_hexdigest(b"".join(map(Path.read_bytes, sorted(folder.glob("*.py")))))


def cpu_features() -> set[str]:
    """LLVM's names for the instruction sets that kernels may use, such as "avx2"."""
    features = cpu_target.target_context.codegen().magic_tuple()[2]
    return {feature[1:] for feature in features.split(",") if feature.startswith("+")}


class _Stored(NullCache):
    """What a Numba dispatcher asks of its cache, for one file's content. Numba's own trusts damaged files."""

    def __init__(self, content: bytes | None) -> None:
        self.content = content

    def load_overload(self, sig: Any, target_context: Any) -> CompileResult | None:
        target_context.refresh()
        return CompileResult._rebuild(target_context, *pickle.loads(self.content)) if self.content else None

    def save_overload(self, sig: Any, cres: CompileResult) -> None:
        if not cres.library.has_dynamic_globals:  # addresses that hold in this process only
            self.content = serialize.dumps(cres._reduce())


@contextmanager
def _without_collections() -> Iterator[None]:
    """Compiling makes so many objects that it would set off several, each through all of torch's objects too."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Kernel:
    """A function that is compiled, or loaded from disk, at its first call from Python or from another kernel.

    Args:
        function: The source, in the part of Python that Numba compiles.
        argument_types: Numba's type for each argument.
        nogil: Whether a call lets other threads run.
    """

    def __init__(self, function: Callable[..., Any], argument_types: tuple[Any, ...], nogil: bool) -> None:
        functools.update_wrapper(self, function)
        self._name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
        self._argument_types = argument_types
        self._dispatcher = numba.njit(nogil=nogil, pipeline_class=_KernelCompiler, **_OPTIONS)(function)
        self._is_ready = False
        # A kernel holds the code of its parts, so it depends on every file here and beside its own.
        self._sources = [_digest_of_sources(Path(file).parent) for file in (__file__, function.__code__.co_filename)]
        _kernels.append(self)

    def __call__(self, *arguments: Any) -> Any:
        if not self._is_ready:
            self.prepare()
        return self._dispatcher(*arguments)

    def __reduce__(self) -> str:
        return self._name.partition(".")[2]

    @property
    def _numba_type_(self) -> Any:
        self.prepare()
        return numba.typeof(self._dispatcher)

    @functools.cached_property
    def _file_name(self) -> str:
        processor = self._dispatcher.targetctx.codegen().magic_tuple()
        tools = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, str(numba.config.BOUNDSCHECK)
        return f"{self._name}-{xxhash.xxh3_64_hexdigest(repr((self._sources, tools, processor)).encode())}.nbc"

    def load_if_among(self, stored: set[str]) -> None:
        """Like `load`, without looking for a file that `storage.names` did not list."""
        if not self._is_ready and self._file_name in stored:
            self.load()

    def load(self) -> bool:
        """Takes the kernel from disk if it is there, and tells whether it is ready to be called."""
        with global_compiler_lock:
            if not self._is_ready and (content := storage.read(self._file_name)):
                self._build(content)
        return self._is_ready

    def prepare(self, announces: bool = True) -> None:
        """Loads or compiles the kernel now.

        Args:
            announces: Whether compiling is worth a line for the user.
        """
        with global_compiler_lock:
            if self.load():
                return
            with storage.locked(self._file_name) as lock:
                if not (self.load() or lock.was_held):
                    self._compile(announces)
            if not self._is_ready:  # the process before could not keep it, so taking turns would gain nothing
                self._compile(announces)

    def head_start(self) -> None:
        """For a kernel that is needed right after another: compiles it now, unless some other process is doing so.

        That process has got there first, so this one goes on to the other kernel: the two compile side by side.
        """
        if self._is_ready:
            return
        with global_compiler_lock, storage.locked(self._file_name, waits=False) as lock:
            if not (self.load() or lock.was_held):
                self._compile(announces=True)

    def _compile(self, announces: bool) -> None:
        if announces:
            storage.announce()
        with _without_collections():
            content = self._build(None)
        if content:
            storage.write(self._file_name, content)

    def _build(self, content: bytes | None) -> bytes | None:
        """Loads the stored form, or compiles if there is none, and returns the stored form."""
        self._dispatcher._cache = stored = _Stored(content)
        self._dispatcher.compile(self._argument_types)
        self._dispatcher.disable_compile()
        self._dispatcher._cache, self._is_ready = NullCache(), True
        return stored.content


def kernel(*argument_types: Any, nogil: bool = True) -> Callable[[Callable[..., Any]], Any]:
    """A decorator that makes a function a `Kernel`.

    Args:
        argument_types: Numba's type for each argument.
        nogil: Whether a call lets other threads run. That costs more than a kernel of a microsecond gains.
    """
    return lambda function: Kernel(function, argument_types, nogil)


class _KernelLibrary(JITCodeLibrary):
    """Its calls take the GIL back in turns; csrc/turns.h says why."""

    def add_llvm_module(self, ll_module: Any) -> None:
        for function in ll_module.functions:
            if function.name in _GIL_FUNCTIONS:
                function.name = _GIL_FUNCTIONS[function.name]
        super().add_llvm_module(ll_module)


class _KernelCompiler(Compiler):
    def compile_extra(self, function: Callable[..., Any]) -> CompileResult:
        self.state.library = _KernelLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class _PartLibrary(JITCodeLibrary):
    """Code that only runs inside kernels. Optimising it and making machine code here too would double their time."""

    _final_module: Any

    def _optimize_functions(self, ll_module: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # sets a copy aside for the kernels
        environments = [
            str(variable) for variable in self._final_module.global_variables if "NumbaEnv" in variable.name
        ]
        self._final_module = binding.parse_assembly("\n".join(environments))  # Numba writes to these
        super()._finalize_final_module()


class _PartCompiler(Compiler):
    def compile_extra(self, function: Callable[..., Any]) -> CompileResult:
        self.state.library = _PartLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


def _part(function: Callable[..., Any], is_inlined: bool) -> Any:
    options = _OPTIONS | {"no_cpython_wrapper": True, "forceinline": is_inlined, "_nrt": not is_inlined}
    dispatcher = numba.njit(pipeline_class=_PartCompiler, **options)(function)
    template_for = dispatcher.get_call_template  # which would compile it again for each constant argument
    dispatcher.get_call_template = lambda args, options: template_for(tuple(map(numba.types.unliteral, args)), options)
    # Kernels find the compiled form through its type, which holds it only weakly. Python calls the plain function.
    vars(function).update(_numba_type_=numba.typeof(dispatcher), dispatcher=dispatcher)
    return function


def helper(function: Callable[..., Any]) -> Any:
    """A decorator for a function that kernels call."""
    return _part(function, is_inlined=False)


def inlined(function: Callable[..., Any]) -> Any:
    """A decorator for a function whose code is copied into the kernels that call it.

    It counts no references, so it cannot make or return an array.
    """
    return _part(function, is_inlined=True)


def _before_fork() -> None:
    global_compiler_lock.acquire()  # a child that is forked while another thread compiles would wait for ever
    stored = storage.names()
    for each in _kernels:
        each.load_if_among(stored)  # so that workers inherit it, instead of each loading it in each epoch


os.register_at_fork(
    before=_before_fork, after_in_parent=global_compiler_lock.release, after_in_child=global_compiler_lock.release
)
