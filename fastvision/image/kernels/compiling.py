"""Compiling kernels, and keeping them on disk from one start to the next."""

import functools
import os
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import xxhash
from numba.core.compiler_lock import global_compiler_lock

# Numba notices changes to a kernel's own file only, so an upgrade could leave it with the old code of its parts.
_VERSION = xxhash.xxh32_hexdigest(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py")))))

# A child that is forked while another thread compiles would wait for that thread for ever.
os.register_at_fork(
    before=global_compiler_lock.acquire,
    after_in_parent=global_compiler_lock.release,
    after_in_child=global_compiler_lock.release,
)


def _private_folder() -> str:
    """A cached kernel is code, so nobody else may be able to write here."""
    folder = os.path.join(tempfile.gettempdir(), f"fastvision-kernels-{os.getuid()}")
    os.makedirs(folder, 0o700, exist_ok=True)
    status = os.lstat(folder)
    if status.st_uid != os.getuid() or not stat.S_ISDIR(status.st_mode) or status.st_mode & 0o022:
        raise PermissionError(f"{folder} is not yours alone. Set NUMBA_CACHE_DIR to a folder for compiled kernels.")
    return folder


def _compiled(function: Callable[..., Any], argument_types: tuple[Any, ...], nogil: bool) -> Any:
    function.__qualname__ = f"{function.__name__}_{_VERSION}"  # which names its files in the cache
    build = functools.partial(numba.njit([argument_types], nogil=nogil, cache=True, error_model="numpy"), function)
    with global_compiler_lock:
        try:
            return build()
        except RuntimeError:  # both the package and the home folder are read-only
            usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, _private_folder()
            try:
                return build()
            finally:
                numba.config.CACHE_DIR = usual


def kernel(*argument_types: Any, nogil: bool = True) -> Callable[[Callable[..., Any]], Any]:
    """Compiles, or loads from the cache, at import: forked workers then inherit the code instead of each loading it."""
    return lambda function: _compiled(function, argument_types, nogil)


def lazy_kernel(*argument_types: Any, nogil: bool = True) -> Callable[[Callable[..., Any]], Any]:
    """For what many programs never call. Compiling all of these takes half a minute."""

    def decorate(function: Callable[..., Any]) -> Any:
        compiled = functools.cache(lambda: _compiled(function, argument_types, nogil))
        return functools.wraps(function)(lambda *arguments: compiled()(*arguments))

    return decorate


# For the parts of kernels.
inlined: Callable[[Callable[..., Any]], Any] = numba.njit(inline="always", error_model="numpy")
helper: Callable[[Callable[..., Any]], Any] = numba.njit(error_model="numpy")
