"""The core plan: which CPUs each process of a job gets, and how its model and its loader use them."""

import math
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby, zip_longest

from fastvision import machine
from fastvision.machine import Core
from fastvision.ranks import local_place

__all__ = ["Share", "divide", "own_share", "pin_this_process", "pin_this_thread"]

LOADER_THREADS_VARIABLE = "FASTVISION_LOADER_THREADS"  # how a launcher tells a process that it already has its share


@dataclass(frozen=True)
class Share:
    """One process's part of the machine.

    Attributes:
        cpus: One of each physical core first, then their siblings.
        threads: How many of them the cgroup quota can keep busy.
        model_threads: No more than one a physical core, as matrix code gains nothing from SMT.
    """

    cpus: tuple[int, ...]
    threads: int
    model_threads: int

    @property
    def loader_threads_beside_model(self) -> int:
        """A core loads for several that train, and sleeps when it is ahead, so the two overlap instead of splitting."""
        return math.ceil(self.threads / 2)

    def cpus_of_thread(self, thread: int, thread_count: int) -> tuple[int, ...]:
        """Where one `thread` of `thread_count` may run: on a CPU of its own if they fill the share.

        Fewer threads float, or two jobs would both take its first CPUs.
        """
        return (self.cpus[thread],) if thread_count == len(self.cpus) else self.cpus


def divide(processes: int, cores: Sequence[Core] | None = None, quota: float | None = None) -> list[Share]:
    """Neighbouring whole cores for each process, which keeps it on one NUMA node where the numbers allow.

    With more processes than cores they get single CPUs, and past that they share them.

    Args:
        processes: How many shares to make.
        cores: The physical cores to divide. By default those that this process may use.
        quota: With `cores`, how many CPUs' worth of time the job may take.
    """
    if cores is None:
        cores, quota = machine.physical_cores(machine.allowed_cpus()), machine.cpu_quota()
    units = [core.cpus for core in cores]
    if processes > len(units):
        units = [(cpu,) for unit in units for cpu in unit]
    shares = []
    for process in range(processes):
        start = process * len(units) // processes
        own = units[start : max((process + 1) * len(units) // processes, start + 1)]
        cpus = tuple(cpu for layer in zip_longest(*own) for cpu in layer if cpu is not None)
        threads = len(cpus) if quota is None else min(len(cpus), max(round(quota / processes), 1))
        shares.append(Share(cpus, threads, min(threads, len(own))))
    return shares


def loader_plan() -> tuple[Share, int]:
    """Where this process's loader may run, and its default number of threads."""
    if threads := os.environ.get(LOADER_THREADS_VARIABLE):
        return divide(1)[0], int(threads)
    share = own_share()
    return share, share.threads


def own_share() -> Share:
    """This process's share, if another launcher started it. torchrun leaves its ranks unpinned; srun may bind them."""
    rank, count = local_place()
    is_bound = "SLURM_LOCALID" in os.environ and len(machine.allowed_cpus()) * count <= (os.cpu_count() or 1)
    return divide(1)[0] if is_bound and "LOCAL_RANK" not in os.environ else divide(count)[rank % count]


def pin_this_process(cpus: Iterable[int]) -> None:
    """Ties all threads of this process to these `cpus`."""
    with suppress(OSError, AttributeError):
        for thread in os.listdir("/proc/self/task"):
            os.sched_setaffinity(int(thread), cpus)


def pin_this_thread(cpus: Iterable[int]) -> None:
    """Ties this thread, and those that it starts later, to these `cpus`, where the system allows that."""
    if hasattr(os, "sched_setaffinity"):
        with suppress(OSError):
            os.sched_setaffinity(0, cpus)


def spans(cpus: Iterable[int]) -> str:
    """As in 0-3,8."""
    runs = [[cpu for _, cpu in run] for _, run in groupby(enumerate(sorted(cpus)), lambda pair: pair[1] - pair[0])]
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
