"""Starting a job on this machine, or joining one that another launcher has started."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TypeVar

from fastvision import cores, ranks
from fastvision.train.launch import placement, settings
from fastvision.train.launch.placement import ProcessCount
from fastvision.train.launch.processes import Processes
from fastvision.train.launch.program_state import ProgramState
from fastvision.train.launch.rank import Rank
from fastvision.train.launch.shipping import Reducer

Result = TypeVar("Result")


def run(
    function: Callable[[Rank], Result],
    num_processes: ProcessCount = "auto",
    *,
    cores_per_process: int | None = None,
    gpus: int = 0,
    in_caller: Callable[[Rank], Result] | None = None,
    descriptors: Sequence[int] = (),
    inherit_state: bool = True,
    reducer: Reducer | None = None,
) -> list[Result]:
    """Runs a function on pinned ranks of this machine, and returns each rank's result.

    Each rank has torchrun's variables, thread counts that match its cores, and the caller's global generators and
    settings. If one raises or dies, all are ended, and its exception or a `ProcessError` is raised here.

    Args:
        function: Takes a `Rank`. It is pickled with all that it refers to, and so is its result.
        num_processes: The number of ranks, or "auto": one for each GPU, or else for every two cores and at least two.
        cores_per_process: Physical cores for each rank. By default all are divided.
        gpus: How many GPUs the job may use, one for each rank. The function chooses its own by `Rank.index`.
        in_caller: Makes the caller rank 0, which runs this on its own objects; it may be `function` itself. The
            caller's affinity, threads and environment are restored afterwards. By default the caller only waits.
        descriptors: Open files and sockets that the started ranks inherit, under the same numbers.
        inherit_state: False starts the ranks with fresh generators and default settings, as for a whole script.
        reducer: A `reducer_override` for pickling `function`, as in the `pickle` module.
    """
    count = placement.process_count(num_processes, gpus, cores_per_process)
    first = 0 if in_caller is None else 1
    with _started(function, count, first, cores_per_process, gpus > 0, descriptors, inherit_state, reducer) as job:
        others, shares = job
        if in_caller is None:
            return others.results()
        with (
            settings.applied_here(shares[0], settings.rank_variables(0, shares, gpus > 0)),
            Rank(0, count, others.folder, others) as rank,
            others.beside_caller(),
        ):
            own_result = in_caller(rank)
        return [own_result, *others.results()]


@contextmanager
def start(
    function: Callable[[Rank], object],
    num_processes: ProcessCount = "auto",
    *,
    cores_per_process: int | None = None,
    descriptors: Sequence[int] = (),
    inherit_state: bool = True,
) -> Iterator[Processes]:
    """Starts ranks as `run` does, but leaves the caller free and unchanged. They are ended with the block.

    Args:
        function: Takes a `Rank`.
        num_processes: The number of ranks, or "auto".
        cores_per_process: Physical cores for each rank. By default all are divided.
        descriptors: Open files and sockets that the ranks inherit, under the same numbers.
        inherit_state: False starts the ranks with fresh generators and default settings.
    """
    count = placement.process_count(num_processes, 0, cores_per_process)
    with _started(function, count, 0, cores_per_process, False, descriptors, inherit_state) as (processes, _):
        yield processes


@contextmanager
def _started(
    function: Callable[[Rank], object],
    count: int,
    first: int,
    cores_per_process: int | None,
    on_gpu: bool,
    descriptors: Sequence[int],
    inherit_state: bool,
    reducer: Reducer | None = None,
) -> Iterator[tuple[Processes, list[cores.Share]]]:
    with (
        placement.shares_for(count, cores_per_process) as shares,
        tempfile.TemporaryDirectory(prefix="fastvision-") as folder,
        closing(Processes(Path(folder))) as processes,
    ):
        plans = {rank: (shares[rank], settings.rank_variables(rank, shares, on_gpu)) for rank in range(first, count)}
        processes.start((function, ProgramState() if inherit_state else None), plans, descriptors, reducer)
        yield processes, shares


def is_launched() -> bool:
    """Whether this process is a rank already: of `run`, `fastvision run`, torchrun or srun. It should then `join`."""
    return ranks.current_place().world_size > 1 or {"RANK", "WORLD_SIZE"} <= os.environ.keys()


@contextmanager
def join(on_gpu: bool = False) -> Iterator[Rank]:
    """Works as a rank of the job that this process was started in, pinned for the block to its part of its machine.

    Args:
        on_gpu: Whether the model runs on a GPU, which leaves all of the rank's CPUs to the loader.
    """
    rank = Rank.current or Rank(*ranks.current_place())
    if cores.LOADER_THREADS_VARIABLE in os.environ:  # our own launcher has pinned it
        yield rank
        return
    share = cores.own_share()
    with settings.applied_here(share, settings.thread_variables(share, on_gpu)):
        yield rank
