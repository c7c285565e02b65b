"""Files that were open at a fork. Processes that share a descriptor share its offset, and read each other's records."""

import fcntl
import functools
import io
import logging
import os
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from fastvision.loaders.reachable import reachable

_DESCRIPTORS = "/proc/self/fd"
_KEPT_FLAGS = os.O_ACCMODE | os.O_APPEND | os.O_NONBLOCK | getattr(os, "O_DIRECT", 0)
_FILE_TYPES = (io.FileIO, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.TextIOWrapper)


class OpenFile(NamedTuple):
    descriptor: int
    inode: int
    offset: int | None  # None for a pipe or socket, which the worker lets go of


def files_being_read(dataset: Any) -> list[OpenFile]:
    """Before a fork. Files that are only written, such as logs, keep one offset, so that no line replaces another."""
    files = files_of(dataset)
    flush(files)  # or each worker would write the buffers again
    held, logs = {file.fileno() for file in files}, functools.cache(_logs)

    def is_read(descriptor: int, status: os.stat_result) -> bool:
        access = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
        if not stat.S_ISREG(status.st_mode) or access == os.O_WRONLY:
            return False
        may_be_the_datasets = status.st_nlink > 0 or descriptor in held
        return access == os.O_RDONLY or (may_be_the_datasets and _identity(status) not in logs())

    return _open_files(is_read)


def files_of_the_program() -> list[OpenFile]:
    """For workers that outlast a pass unasked: they must not keep its pipes and sockets open, nor its files locked."""
    logs = _logs()

    def is_the_programs(descriptor: int, status: os.stat_result) -> bool:
        is_of_concern = stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFIFO, stat.S_IFSOCK)
        return is_of_concern and _identity(status) not in logs

    return _open_files(is_the_programs)


def _open_files(is_wanted: Callable[[int, os.stat_result], bool]) -> list[OpenFile]:
    found = []
    for descriptor in map(int, os.listdir(_DESCRIPTORS)) if os.path.isdir(_DESCRIPTORS) else ():
        with suppress(OSError):
            status = os.fstat(descriptor)
            if is_wanted(descriptor, status):
                offset = os.lseek(descriptor, 0, os.SEEK_CUR) if stat.S_ISREG(status.st_mode) else None
                found.append(OpenFile(descriptor, status.st_ino, offset))
    return found


def reopen(files: list[OpenFile]) -> None:
    """After the fork. This also works for a file that has been deleted or renamed."""
    for descriptor, inode, offset in files:
        with suppress(OSError):
            if os.fstat(descriptor).st_ino == inode:
                flags = fcntl.fcntl(descriptor, fcntl.F_GETFL) & _KEPT_FLAGS
                own = os.open(os.devnull if offset is None else f"{_DESCRIPTORS}/{descriptor}", flags)
                os.lseek(own, offset or 0, os.SEEK_SET)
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
            found.add(_identity(os.fstat(descriptor)))
    return found


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino
