"""The processes that a job starts, and the thread that watches them."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from fastvision.cores import Share
from fastvision.failures import ProcessError, how_it_ended
from fastvision.train.launch import settings, shipping, worker
from fastvision.train.launch.program_state import ProgramState

_POLL_SECONDS = 0.05
_GRACE_SECONDS = 1.0  # for the caller to notice a failure by itself
_WAKE_UP = signal.SIGURG  # hardly used, and ignored by default, so that a late one is harmless


class _Interrupted(BaseException):
    """Another rank has failed. No `except Exception` in the caller's function may swallow that."""


class Processes:
    """A job's started ranks. If one fails, all are ended.

    Args:
        folder: The job's private folder.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._processes: dict[int, subprocess.Popen[bytes]] = {}
        self._failure: Callable[[], BaseException] | None = None
        self._releases: list[Callable[[], object]] = []
        self._lock = threading.RLock()
        self._has_ended, self._is_closing = threading.Event(), threading.Event()
        self._is_interruptible = False
        self._watcher = threading.Thread(target=self._watch, name="fastvision-ranks", daemon=True)

    def start(
        self,
        job: tuple[Callable[..., Any], ProgramState | None],
        ranks: Mapping[int, tuple[Share, Mapping[str, str]]],
        descriptors: Sequence[int],
        reducer: shipping.Reducer | None,
    ) -> None:
        """Starts the ranks.

        Args:
            job: The function that each one runs, and the state that it takes over first.
            ranks: For each rank's number, its CPUs and environment variables.
            descriptors: Files that they inherit.
            reducer: For pickling the job.
        """
        if ranks:
            (self.folder / worker.START).write_bytes(pickle.dumps((sys.path, sys.argv)))
            shipping.send(job, self.folder / worker.JOB, reducer)
        for rank, (share, variables) in ranks.items():
            cpus = ",".join(map(str, share.cpus))
            self._processes[rank] = subprocess.Popen(
                [sys.executable, "-P", worker.__file__, str(os.getpid()), str(self.folder), cpus],
                env=settings.new_environment(variables),
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                start_new_session=True,  # so that its children can be ended with it
            )
        self._watcher.start()

    def check(self, timeout: float = 0) -> None:
        """Raises the first failure, if a rank has raised or died.

        Args:
            timeout: Seconds to wait for one, as a process's connections close just before its end is seen.
        """
        self._has_ended.wait(timeout)
        if self._failure:
            raise self._failure()

    def results(self) -> list[Any]:
        """Waits for the ranks, and returns their results in order, or raises the first failure."""
        self._has_ended.wait()
        self.check()
        return [pickle.loads((self.folder / worker.RESULT.format(rank)).read_bytes()) for rank in self._processes]

    @contextmanager
    def beside_caller(self) -> Iterator[None]:
        """For the caller's work as a rank. Another rank's failure interrupts the block, and is raised from it."""
        try:
            with self._interruptible():
                yield
        except (Exception, SystemExit, _Interrupted) as error:
            self._has_ended.wait(5 * _POLL_SECONDS)  # a process's connections close just before it ends
            cause = self._failure() if self._failure else error
            if type(cause) is type(error) and str(cause) == str(error):
                raise
            raise cause from None

    def on_failure(self, release: Callable[[], object]) -> None:
        """See `Rank.on_failure`.

        Args:
            release: What to call.
        """
        with self._lock:
            self._releases.append(release)
            if self._failure:
                release()

    def close(self) -> None:
        """Ends every rank, and whatever they have started."""
        self._is_closing.set()
        if self._watcher.is_alive():
            self._watcher.join()
        self._kill()
        for process in self._processes.values():
            process.wait()

    def _kill(self) -> None:
        for process in self._processes.values():
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)

    @contextmanager
    def _interruptible(self) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        handled_before = sys.exception()

        def interrupt(*_: object) -> None:
            is_cleaning_up = sys.exception() is not handled_before  # and perhaps saving what was trained
            if self._failure and self._is_interruptible and not is_cleaning_up:
                raise _Interrupted

        handler = signal.signal(_WAKE_UP, interrupt)
        self._is_interruptible = True
        try:
            yield
        finally:
            self._is_interruptible = False
            signal.signal(_WAKE_UP, signal.SIG_DFL if handler is None else handler)

    def _watch(self) -> None:
        while not (failure := self._first_failure()):
            if all(process.returncode is not None for process in self._processes.values()):
                self._has_ended.set()
                return
            if self._is_closing.wait(_POLL_SECONDS):
                return
        with self._lock:
            self._failure = failure
            self._kill()
            for release in self._releases:
                with suppress(Exception):  # the rank's failure is the one to report
                    release()
        self._has_ended.set()
        while not self._is_closing.wait(_GRACE_SECONDS):
            if self._is_interruptible:
                signal.pthread_kill(threading.main_thread().ident or 0, _WAKE_UP)

    def _first_failure(self) -> Callable[[], BaseException] | None:
        """The cause, not the broken connections that it leads to in other ranks. The caller's thread unpickles it."""
        codes = {rank: process.poll() for rank, process in self._processes.items()}
        failed = [rank for rank, code in codes.items() if code is not None and not self._has(worker.RESULT, rank)]
        if not failed:
            return None
        if silent := [rank for rank in failed if not self._has(worker.ERROR, rank)]:
            return lambda: ProcessError(f"Rank {silent[0]} {how_it_ended(codes[silent[0]])}")
        reports = {
            rank: pickle.loads((self.folder / worker.ERROR.format(rank)).read_bytes())
            for rank in codes
            if self._has(worker.ERROR, rank)
        }
        first = min(reports, key=lambda rank: reports[rank].time)
        return lambda: reports[first].error(f"rank {first}")

    def _has(self, name: str, rank: int) -> bool:
        return (self.folder / name.format(rank)).exists()
