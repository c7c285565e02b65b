"""Runs a function in pinned processes on this machine.

They are new interpreters that get the function by value, so the caller's script is neither forked nor run again: it
needs no `__main__` guard, and may be a notebook.
"""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from fastvision.cores import Share
from fastvision.failures import ProcessError, how_it_ended
from fastvision.frameworks import require
from fastvision.train import settings, worker


def launch(
    function: Callable[[Path], Any], shares: Sequence[Share], on_gpu: bool = False, descriptors: Sequence[int] = ()
) -> list[Any]:
    """Each rank's result of `function(folder)`. The folder is private to the job, and removed afterwards.

    All ranks inherit the `descriptors`.
    """
    with tempfile.TemporaryDirectory(prefix="fastvision-") as name:
        folder = Path(name)
        worker.write_job(folder, _pickled((function, settings.program_state())))
        processes: list[subprocess.Popen[bytes]] = []
        try:
            for rank, share in enumerate(shares):
                command = [sys.executable, "-P", worker.__file__, str(folder), ",".join(map(str, share.cpus))]
                # The end of its input tells a process that we have died. In its own session, its children end with it.
                options: Any = {"stdin": subprocess.PIPE, "start_new_session": True, "pass_fds": descriptors}
                processes.append(subprocess.Popen(command, env=settings.environment(rank, shares, on_gpu), **options))
            _wait(processes, folder)
        finally:
            for process in processes:
                _end(process)
        return [worker.read_result(folder, rank) for rank in range(len(shares))]


def _pickled(job: Any) -> bytes:
    try:
        return require("cloudpickle").dumps(job)
    except (TypeError, pickle.PicklingError) as error:
        error.add_note(
            "The model, its data and callbacks are pickled for the training processes. Open files and connections "
            "where they are used instead of in __init__."
        )
        raise


def _wait(processes: Sequence["subprocess.Popen[bytes]"], folder: Path) -> None:
    while True:
        codes = [process.poll() for process in processes]
        ended_early = [
            rank for rank, code in enumerate(codes) if code is not None and not worker.has_result(folder, rank)
        ]
        if ended_early:
            raise _failure(ended_early, codes, folder)
        if None not in codes:
            return
        time.sleep(0.05)


def _failure(ranks: list[int], codes: list[int | None], folder: Path) -> BaseException:
    """The cause, not the broken connections that it leads to in other ranks."""
    errors = worker.read_errors(folder)
    for rank in ranks:
        if rank not in errors:
            return ProcessError(f"Rank {rank} {how_it_ended(codes[rank])}")
    rank, report = min(errors.items(), key=lambda item: item[1].time)
    return report.error(f"rank {rank}")


def _end(process: "subprocess.Popen[bytes]") -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
