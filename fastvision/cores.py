"""The core plan: which CPUs each process of a job gets, and how its model and its loader use them."""

import math
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest

from fastvision import machine
from fastvision.machine import Core

LOADER_THREADS_VARIABLE = "FASTVISION_LOADER_THREADS"  # how a launcher tells a process that it already has its share


@dataclass(frozen=True)
class Share:
    """One process's part of the machine."""

    cpus: tuple[int, ...]  # one of each physical core first, then their siblings
    threads: int  # how many of them the cgroup quota can keep busy
    model_threads: int  # no more than one a physical core, as matrix code gains nothing from SMT

    @property
    def loader_threads_beside_model(self) -> int:
        """A core loads for several that train, and sleeps when it is ahead, so the two overlap instead of splitting."""
        return math.ceil(self.threads / 2)

    def cpus_of_thread(self, thread: int, thread_count: int) -> tuple[int, ...]:
        """A CPU each if the threads fill the share. Fewer threads float, or two jobs would both take its first CPUs."""
        return (self.cpus[thread],) if thread_count == len(self.cpus) else self.cpus


def divide(processes: int, cores: Sequence[Core] | None = None, quota: float | None = None) -> list[Share]:
    """Neighbouring whole cores for each process, which keeps it on one NUMA node where the numbers allow.

    With more processes than cores they get single CPUs, and past that they share them. The default is this machine.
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
    shares = divide(int(os.environ.get("LOCAL_WORLD_SIZE", 1)))  # torchrun starts its ranks unpinned
    share = shares[int(os.environ.get("LOCAL_RANK", 0)) % len(shares)]
    return share, share.threads


def pin_this_thread(cpus: Iterable[int]) -> None:
    """Threads that it starts later inherit the CPUs. Where the system cannot or will not pin, it runs unpinned."""
    if hasattr(os, "sched_setaffinity"):
        with suppress(OSError):
            os.sched_setaffinity(0, cpus)
