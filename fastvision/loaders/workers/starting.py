"""What must not happen while a worker process starts."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

_lock = threading.Lock()


def alone() -> AbstractContextManager[object]:
    """A worker that another thread forked meanwhile would hold this one's pipes open, and hide its end."""
    return _lock


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_lock)


@contextmanager
def holding_back_ctrl_c() -> Iterator[None]:
    """In a fork's hooks Python would swallow it, and leave their locks held, such as that of logging."""
    if threading.current_thread() is not threading.main_thread() or not callable(signal.getsignal(signal.SIGINT)):
        yield
        return
    presses = []
    handler = signal.signal(signal.SIGINT, lambda *_: presses.append(True))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if presses:
            signal.raise_signal(signal.SIGINT)
