"""Files that were open at a fork. Processes that share a descriptor share its offset, and read each other's records."""

import fcntl
import functools
import io
import logging
import os
import stat
import sys
from contextlib import suppress
from typing import Any, NamedTuple

from fastvision.loaders.reachable import reachable

_DESCRIPTORS = "/proc/self/fd"
_KEPT_FLAGS = os.O_ACCMODE | os.O_APPEND | os.O_NONBLOCK | getattr(os, "O_DIRECT", 0)
_FILE_TYPES = (io.FileIO, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.TextIOWrapper)


class OpenFile(NamedTuple):
    descriptor: int
    inode: int
    offset: int


def files_being_read(dataset: Any) -> list[OpenFile]:
    """Before a fork. Files that are only written, such as logs, keep one offset, so that no line replaces another."""
    files = files_of(dataset)
    flush(files)  # or each worker would write the buffers again
    held = {file.fileno() for file in files}
    logs = functools.cache(_logs)
    found = []
    for name in os.listdir(_DESCRIPTORS) if os.path.isdir(_DESCRIPTORS) else ():
        with suppress(OSError):
            descriptor = int(name)
            status, access = os.fstat(descriptor), fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
            is_in_use = status.st_nlink > 0 or descriptor in held  # a temporary file may be anything of the program's
            if stat.S_ISREG(status.st_mode) and (
                access == os.O_RDONLY or (access == os.O_RDWR and is_in_use and _identity(descriptor) not in logs())
            ):
                found.append(OpenFile(descriptor, status.st_ino, os.lseek(descriptor, 0, os.SEEK_CUR)))
    return found


def reopen(files: list[OpenFile]) -> None:
    """After it. This also works for a file that has been deleted or renamed."""
    for descriptor, inode, offset in files:
        with suppress(OSError):
            if os.fstat(descriptor).st_ino == inode:
                flags = fcntl.fcntl(descriptor, fcntl.F_GETFL) & _KEPT_FLAGS
                own = os.open(f"{_DESCRIPTORS}/{descriptor}", flags)
                os.lseek(own, offset, os.SEEK_SET)
                os.dup2(own, descriptor, os.get_inheritable(descriptor))
                os.close(own)


def flush(files: list[Any]) -> None:
    for file in files:
        with suppress(OSError):
            if file.writable():
                file.flush()


def files_of(*roots: Any) -> list[Any]:
    files = []
    for value, _ in reachable(*roots):
        if issubclass(type(value), _FILE_TYPES):
            with suppress(OSError, ValueError):  # closed, or over something that is no file
                value.fileno()
                files.append(value)
    return files


def _logs() -> set[tuple[int, int]]:
    """The files that printing and logging go to, which programs often open with "w+"."""
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    streams = [getattr(handler, "stream", None) for each in loggers for handler in getattr(each, "handlers", ())]
    found = set()
    for descriptor in (1, 2, *(file.fileno() for file in files_of(*streams, sys.stdout, sys.stderr))):
        with suppress(OSError):
            found.add(_identity(descriptor))
    return found


def _identity(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_dev, status.st_ino
