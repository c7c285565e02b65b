"""How many processes a job has, and which cores each one gets."""

import socket
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from fastvision import cores, machine
from fastvision.checks import check_whole
from fastvision.cores import Share

_CORES_IN_A_PROCESS = 4  # a model's threads wait for each other after every layer, so they scale worse than ranks


def check_counts(num_processes: Any, cores_per_process: Any = None) -> None:
    if num_processes != "auto":
        check_whole("num_processes", num_processes, 1)
    if cores_per_process is not None:
        check_whole("cores_per_process", cores_per_process, 1)


def process_count(asked: Any, gpus: int = 0, cores_per_process: int | None = None) -> int:
    if gpus and asked != "auto" and asked > gpus:
        warnings.warn(
            f"num_processes={asked}, but each process needs a GPU of its own, so there are {gpus}.", stacklevel=2
        )
    if gpus or asked != "auto":
        return gpus if asked == "auto" else min(asked, gpus or asked)
    available = cores.divide(1)[0].model_threads
    return (
        max(available // cores_per_process, 1)
        if cores_per_process
        else max(available // _CORES_IN_A_PROCESS, min(available, 2))
    )


@contextmanager
def shares_for(processes: int, cores_per_process: int | None = None) -> Iterator[list[Share]]:
    """A job that needs only some of the cores takes those that no other job has claimed, for the block."""
    found = machine.physical_cores(machine.allowed_cpus())
    wanted = processes * cores_per_process if cores_per_process else len(found)
    if wanted > len(found):
        raise ValueError(
            f"num_processes={processes} with cores_per_process={cores_per_process} needs {wanted} cores, but "
            f"{len(found)} are available. Lower one of them."
        )
    available = cores.divide(1)[0].threads
    if processes > available:
        warnings.warn(
            f"num_processes={processes}, but {available} CPU(s) are available, so processes share them. "
            f"That works, but num_processes={available} is faster.",
            stacklevel=4,
        )
    with ExitStack() as claims:
        chosen: list[machine.Core] = []
        for core in found if wanted < len(found) else ():
            chosen += [core] * (len(chosen) < wanted and _claim(core, claims))
        chosen += [core for core in found if core not in chosen][: wanted - len(chosen)]
        yield cores.divide(processes, sorted(chosen), machine.cpu_quota())


def _claim(core: machine.Core, claims: ExitStack) -> bool:
    """A name in Linux's abstract socket namespace, which leaves no file and goes with its process. Nothing listens."""
    try:
        claims.enter_context(socket.socket(socket.AF_UNIX)).bind(f"\0fastvision-core-{core.cpus[0]}")
    except OSError:
        return False
    return True
