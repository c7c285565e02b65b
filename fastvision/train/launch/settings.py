"""A rank's environment, affinity and threads: for a new process, and on loan for the caller."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress

from fastvision import cores, machine
from fastvision.cores import Share
from fastvision.frameworks import loaded

_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


def thread_variables(share: Share, on_gpu: bool) -> dict[str, str]:
    """The sizes of a rank's thread pools, as environment variables.

    Args:
        share: The rank's CPUs.
        on_gpu: Whether the model runs on a GPU, which leaves all of the CPUs to the loader.
    """
    loader_threads = share.threads if on_gpu else share.loader_threads_beside_model
    return {
        **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"), str(share.model_threads)),
        "TF_NUM_INTEROP_THREADS": "1",
        cores.LOADER_THREADS_VARIABLE: str(loader_threads),
    }


def rank_variables(rank: int, shares: Sequence[Share], on_gpu: bool) -> dict[str, str]:
    """torchrun's variables for a rank of a job on one machine, and its thread counts.

    Args:
        rank: Its number.
        shares: The CPUs of every rank.
        on_gpu: Whether the model runs on a GPU.
    """
    return {
        **dict.fromkeys(("RANK", "LOCAL_RANK", "ROLE_RANK"), str(rank)),
        **dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE"), str(len(shares))),
        "GROUP_RANK": "0",
        **dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), _LOOPBACK),
        "TF_ENABLE_ONEDNN_OPTS": os.environ.get("TF_ENABLE_ONEDNN_OPTS", "1"),
        **thread_variables(shares[rank], on_gpu),
    }


def new_environment(variables: Mapping[str, str]) -> dict[str, str]:
    """The whole environment of a process that we start.

    Args:
        variables: Those of its rank.
    """
    inherited = {name: value for name, value in os.environ.items() if name not in machine.OPENMP_BINDING_VARIABLES}
    return {**inherited, **machine.allocator_variables(), **variables}


@contextmanager
def applied_here(share: Share, variables: Mapping[str, str]) -> Iterator[None]:
    """Gives this process a rank's settings, and afterwards its own again.

    Args:
        share: The CPUs to run on.
        variables: Environment variables to set.
    """
    with ExitStack() as undo:
        undo.enter_context(machine.reusing_freed_memory())
        undo.enter_context(_environment({**dict.fromkeys(machine.OPENMP_BINDING_VARIABLES), **variables}))
        undo.enter_context(_pinned(share.cpus))
        if torch := loaded("torch"):
            undo.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(share.model_threads)
        yield


@contextmanager
def _environment(variables: Mapping[str, str | None]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    _set_variables(variables)
    try:
        yield
    finally:
        _set_variables(before)


def _set_variables(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@contextmanager
def _pinned(cpus: Sequence[int]) -> Iterator[None]:
    """Every thread. Those that start in the block end up with the CPUs that the caller had."""
    before = _affinities()
    own = os.sched_getaffinity(0) if before else set()
    _set_affinities({thread: set(cpus) for thread in before})
    try:
        yield
    finally:
        _set_affinities({thread: before.get(thread, own) for thread in _affinities()})


def _affinities() -> dict[int, set[int]]:
    """By thread; empty where the system does not pin."""
    affinities = {}
    with suppress(FileNotFoundError):
        for thread in map(int, os.listdir("/proc/self/task")):
            with suppress(ProcessLookupError):
                affinities[thread] = os.sched_getaffinity(thread)
    return affinities


def _set_affinities(affinities: Mapping[int, set[int]]) -> None:
    for thread, cpus in affinities.items():
        with suppress(OSError):  # the thread has ended, or pinning is not allowed
            os.sched_setaffinity(thread, cpus)
