"""Compiled kernels on disk, shared by a user's processes. What cannot be read or kept is just compiled again."""

import fcntl
import functools
import os
import stat
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numba
import xxhash

from fastvision.saving import write_whole

_DIGEST_BYTES = 16
_PATIENCE_SECONDS = 60  # a process that holds a lock for longer is stopped, not compiling
_QUIET_SECONDS = 60  # compilations that follow each other this closely belong to one start


class Lock(NamedTuple):
    """The folder that holds a lock (None if no folder can), and whether another process had it first."""

    folder: Path | None
    was_held: bool


def _is_private(folder: Path) -> bool:
    """A stored kernel is code, so among the temporary files nobody else may be able to write it."""
    status = folder.lstat()
    return status.st_uid == os.getuid() and stat.S_ISDIR(status.st_mode) and not status.st_mode & 0o022


def _folders(is_for_writing: bool = True) -> Iterator[Path]:
    """The places for kernels, the best first. The later ones serve when it is read-only or full."""
    if numba.config.CACHE_DIR:
        yield Path(numba.config.CACHE_DIR, "fastvision")
    else:
        yield Path(__file__).with_name("__pycache__")
        caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        if os.path.isabs(caches):
            yield Path(caches, "numba", "fastvision")
    with suppress(OSError):
        temporary = Path(tempfile.gettempdir(), f"fastvision-kernels-{os.getuid()}")
        if is_for_writing:
            temporary.mkdir(0o700, exist_ok=True)
        if _is_private(temporary):
            yield temporary


def names() -> set[str]:
    """Those under which something may have been written."""
    found: set[str] = set()
    for folder in _folders(is_for_writing=False):
        with suppress(OSError):
            found.update(os.listdir(folder))
    return found


def read(name: str) -> bytes | None:
    """What was written under this `name`, if it is still whole: damaged code could crash, or give wrong pixels."""
    better: list[Path] = []
    for folder in _folders(is_for_writing=False):
        with suppress(OSError):
            stored = (folder / name).read_bytes()
            if stored[:_DIGEST_BYTES] == xxhash.xxh3_128_digest(stored[_DIGEST_BYTES:]):
                _keep(better, name, stored)  # one of them may have room again, and may outlive this one
                return stored[_DIGEST_BYTES:]
        better.append(folder)
    return None


def write(name: str, content: bytes) -> None:
    """Keeps the `content` under this `name` in the first folder that takes it, if any does."""
    _keep(_folders(), name, xxhash.xxh3_128_digest(content) + content)


def _keep(folders: Iterable[Path], name: str, stored: bytes) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            return write_whole(folder / name, stored)


@contextmanager
def locked(name: str, waits: bool = True) -> Iterator[Lock]:
    """Holds this `name`. If another process has it, this one `waits` for it, or else goes on without."""
    for folder in _folders():
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lock = (folder / f"{name}.lock").open("ab")
        except OSError:
            continue
        with lock:
            yield Lock(folder, _take(lock.fileno(), _PATIENCE_SECONDS if waits else 0))
        return
    yield Lock(None, False)


def _take(lock: int, seconds: float) -> bool:
    """Takes the lock if it can within the time, and tells whether another process had it."""
    deadline, was_held = time.monotonic() + seconds, False
    while True:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            was_held = True
            if time.monotonic() < deadline:
                time.sleep(0.01)
                continue
        except OSError:
            pass  # some network file systems have no locks
        return was_held


@functools.cache
def announce() -> None:
    """Says that kernels are being compiled, unless another process has just said so."""
    with locked("announcing") as (folder, _):
        where = f"They are kept in {folder}." if folder else "Set NUMBA_CACHE_DIR to a folder that can keep them."
        if not (folder and _renew(folder / "announced")):
            print(f"fastvision: compiling kernels for this CPU, a few seconds on first use. {where}", file=sys.stderr)


def _renew(marker: Path) -> bool:
    """Touches the marker, and tells whether that had been done a moment ago."""
    was_recent = False
    with suppress(OSError):
        was_recent = time.time() - marker.stat().st_mtime < _QUIET_SECONDS
    with suppress(OSError):
        marker.touch()
    return was_recent
