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
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from fastvision import cores
from fastvision.cores import Share
from fastvision.failures import ProcessError, how_it_ended
from fastvision.frameworks import require
from fastvision.train import worker


def plan(processes: int) -> list[Share]:
    shares = cores.divide(processes)
    available = cores.divide(1)[0].threads
    if processes > available:
        warnings.warn(
            f"num_processes={processes}, but {available} CPU(s) are available, so processes share them. "
            f"That works, but num_processes={available} is faster.",
            stacklevel=4,
        )
    return shares


def launch(function: Callable[[Path], Any], shares: Sequence[Share]) -> list[Any]:
    """Each rank's result of `function(folder)`. The folder is private to the job, and removed afterwards."""
    with tempfile.TemporaryDirectory(prefix="fastvision-") as name:
        folder = Path(name)
        worker.write_job(folder, _pickled(function))
        processes: list[subprocess.Popen[bytes]] = []
        try:
            for rank in range(len(shares)):
                processes.append(_start(folder, rank, shares))
            _wait(processes, folder)
        finally:
            for process in processes:
                _end(process)
        return [worker.read_result(folder, rank) for rank in range(len(shares))]


def _pickled(function: Callable[[Path], Any]) -> bytes:
    try:
        return require("cloudpickle").dumps(function)
    except (TypeError, pickle.PicklingError) as error:
        error.add_note(
            "The model, its data and callbacks are pickled for the training processes. Open files and connections "
            "where they are used instead of in __init__."
        )
        raise


def _start(folder: Path, rank: int, shares: Sequence[Share]) -> "subprocess.Popen[bytes]":
    share = shares[rank]
    settings = {
        "RANK": rank,
        "LOCAL_RANK": rank,
        "WORLD_SIZE": len(shares),
        "LOCAL_WORLD_SIZE": len(shares),
        "OMP_NUM_THREADS": share.model_threads,
        "MKL_NUM_THREADS": share.model_threads,
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        cores.LOADER_THREADS_VARIABLE: share.loader_threads_beside_model,
    }
    return subprocess.Popen(
        [sys.executable, "-P", worker.__file__, str(folder), ",".join(map(str, share.cpus))],
        env=os.environ | {name: str(value) for name, value in settings.items()},
        stdin=subprocess.PIPE,  # its end tells the process that we have died
        start_new_session=True,  # so that its own children can be ended with it
    )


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
