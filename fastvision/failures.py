"""Bringing what went wrong in another process to the caller."""

import pickle
import signal
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple


class ProcessError(RuntimeError):
    """A process ended without a result, or with an exception that could not be passed on."""


class Report(NamedTuple):
    time: float
    traceback: str
    summary: str
    exception: bytes  # pickled; empty if that failed

    @classmethod
    def of(cls, error: BaseException, dumps: Callable[[Any], bytes] = pickle.dumps) -> "Report":
        exception = b""
        with suppress(Exception):
            exception = dumps(error)
        return cls(
            time.time(), "".join(traceback.format_exception(error)), f"{type(error).__name__}: {error}", exception
        )

    def error(self, place: str) -> BaseException:
        error: BaseException = ProcessError(self.summary)
        with suppress(Exception):
            error = pickle.loads(self.exception)
        error.add_note(f"Raised in {place}:\n{self.traceback}")
        return error


def how_it_ended(code: int | None) -> str:
    if code is None or code >= 0:
        return f"exited with status {code}."
    hint = " If memory ran out, use fewer processes or smaller batches." if code == -signal.SIGKILL else ""
    return f"was ended by {signal.Signals(-code).name}.{hint}"
