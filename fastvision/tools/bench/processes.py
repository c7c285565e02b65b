"""Processes that take turns on the same cores."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from fastvision import cores, machine
from fastvision.failures import ProcessError

QUIET = {"NO_ALBUMENTATIONS_UPDATE": "1", "TF_CPP_MIN_LOG_LEVEL": "3", "PYTHONWARNINGS": "ignore"}
# Keeps glibc from returning memory between batches, which spares a loader its page faults.
TUNED_MALLOC = {"MALLOC_ARENA_MAX": "1", "MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(4 << 30)}


class PinnedProcess:
    """An object in a process of its own. It is suspended between calls, so it cannot work ahead in another's turn.

    Args:
        factory: Makes the object there.
        cpus: Those that the process may use.
        environment: More variables for it.
    """

    def __init__(self, factory: Callable[[], Any], cpus: Sequence[int], environment: Mapping[str, str]) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(factory, theirs))
        own_cpus, own_environment = machine.allowed_cpus(), dict(os.environ)
        cores.pin_this_thread(cpus)
        os.environ.update(QUIET | dict(environment))
        self._process.start()
        cores.pin_this_thread(own_cpus)
        os.environ.clear()
        os.environ.update(own_environment)
        theirs.close()
        self._pipe.recv()

    def call(self, method: str, *args: Any) -> Any:
        """The result of the object's `method` on `args`."""
        self._signal(signal.SIGCONT)
        try:
            self._pipe.send((method, args))
            result = self._pipe.recv()
        except (EOFError, ConnectionError):
            raise ProcessError("its process ended") from None
        self._signal(signal.SIGSTOP)
        if isinstance(result, Exception):
            raise result
        return result

    def close(self) -> None:
        """Ends the process and its children."""
        self._signal(signal.SIGKILL)
        self._process.join()

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid or 0, number)


def _serve(factory: Callable[[], Any], pipe: Connection) -> None:
    os.setpgrp()
    os.dup2(2, 1)  # what a peer prints must not spoil a report
    multiprocessing.set_start_method("fork", force=True)  # DataLoader's usual one, which `spawn` above has replaced
    served = factory()
    pipe.send(None)
    while True:
        method, args = pipe.recv()
        try:
            pipe.send(getattr(served, method)(*args))
        except ModuleNotFoundError as error:
            pipe.send(error)
        except Exception as error:
            pipe.send(ProcessError(f"{type(error).__name__}: {str(error).strip()}"))
