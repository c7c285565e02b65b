"""How many processes a job has, and which cores each one gets."""

import socket
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Literal

from fastvision import cores, machine
from fastvision.checks import check_whole
from fastvision.cores import Share

ProcessCount = int | Literal["auto"]

_CORES_IN_A_PROCESS = 2  # a model's threads wait for each other after every layer, so they scale worse than ranks


def check_counts(num_processes: object, cores_per_process: object = None) -> None:
    """Raises ValueError unless the counts are ones that `run` takes.

    Args:
        num_processes: A positive number, or "auto".
        cores_per_process: A positive number, or None.
    """
    if num_processes != "auto":
        check_whole("num_processes", num_processes, 1)
    if cores_per_process is not None:
        check_whole("cores_per_process", cores_per_process, 1)


def process_count(num_processes: ProcessCount, gpus: int = 0, cores_per_process: int | None = None) -> int:
    """The number of ranks that a job gets on this machine.

    Args:
        num_processes: A number, or "auto": one for each GPU, or else for every two cores and at least two.
        gpus: How many GPUs the job may use. There are no more ranks than that, unless it is 0.
        cores_per_process: With "auto" and no GPUs, there is a rank for each group of so many cores.
    """
    check_counts(num_processes, cores_per_process)
    if num_processes != "auto":
        if 0 < gpus < num_processes:
            warnings.warn(
                f"num_processes={num_processes}, but each process needs a GPU of its own, so there are {gpus}.",
                stacklevel=2,
            )
            return gpus
        return num_processes
    if gpus:
        return gpus
    available = cores.divide(1)[0].model_threads
    if cores_per_process:
        return max(available // cores_per_process, 1)
    return max(available // _CORES_IN_A_PROCESS, min(available, 2))


@contextmanager
def shares_for(processes: int, cores_per_process: int | None = None) -> Iterator[list[Share]]:
    """Divides the cores. A job that needs only some of them takes, for the block, those that no other job has claimed.

    Args:
        processes: The number of ranks.
        cores_per_process: Physical cores for each. By default all are divided.
    """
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
        claimed: list[machine.Core] = []
        if wanted < len(found):
            for core in found:
                if len(claimed) < wanted and _claim(core, claims):
                    claimed.append(core)
        others = [core for core in found if core not in claimed]
        chosen = (claimed + others)[:wanted]
        yield cores.divide(processes, sorted(chosen), machine.cpu_quota())


def _claim(core: machine.Core, claims: ExitStack) -> bool:
    """A name in Linux's abstract socket namespace, which leaves no file and goes with its process. Nothing listens."""
    try:
        claims.enter_context(socket.socket(socket.AF_UNIX)).bind(f"\0fastvision-core-{core.cpus[0]}")
    except OSError:
        return False
    return True
