"""What a launched function knows of its job."""

import os
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

from fastvision import ranks
from fastvision.frameworks import require

if TYPE_CHECKING:
    from fastvision.train.launch.processes import Processes


class Rank:
    """One process of a job. `run` and `join` make it.

    Args:
        index: Its number among all ranks, from 0.
        world_size: The number of ranks.
        folder: Shared by the ranks, readable by this user alone, and removed afterwards. None under another launcher.
        others: The processes that this one started, if it is the caller.
    """

    current: ClassVar["Rank | None"] = None  # this process's, in a job of `run`

    def __init__(
        self, index: int, world_size: int, folder: Path | None = None, others: "Processes | None" = None
    ) -> None:
        self.index, self.world_size, self.folder = index, world_size, folder
        self._others, self._resources = others, ExitStack()

    def __enter__(self) -> Self:
        self._resources.callback(setattr, Rank, "current", Rank.current)
        Rank.current = self
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    @property
    def gpu_index(self) -> int:
        """This rank's among the GPUs that torch sees. Under srun's `--gpus-per-task=1` each rank sees only its own."""
        return ranks.local_place().rank % max(require("torch").cuda.device_count(), 1)

    def init_process_group(self, backend: str = "gloo", timeout: timedelta | None = None) -> None:
        """Connects the ranks through torch.distributed, whose default group then lasts until the job ends.

        On one machine they meet through a file, as torch's TCP store listens on every interface. Under torchrun or
        srun they meet at MASTER_ADDR or on the step's first host, and the group lasts as long as the process.

        Args:
            backend: "gloo" for CPUs, "nccl" for GPUs.
            timeout: For each collective. By default torch's.
        """
        distributed = require("torch.distributed")
        options = {"rank": self.index, "world_size": self.world_size, "timeout": timeout}
        if distributed.is_initialized():
            if distributed.get_world_size() != self.world_size:
                raise RuntimeError(
                    f"This process is in a process group of {distributed.get_world_size()} already, and cannot join "
                    f"one of {self.world_size}. Call torch.distributed.destroy_process_group() first."
                )
            return
        if self.folder is None:
            _name_first_host()
            distributed.init_process_group(backend, **options)
            return
        path = self.folder / "store"
        store = distributed.FileStore(str(path), self.world_size)
        self.on_failure(lambda: _break_store(path))
        self._resources.callback(setattr, sys, "excepthook", sys.excepthook)  # torch's adds "[rank0]" to each line
        self._resources.callback(_destroy_process_group)
        distributed.init_process_group(backend, store=store, **options)
        if backend != "gloo":  # which sees by itself that a peer has gone
            self.on_failure(lambda: distributed.group.WORLD.abort())

    def on_failure(self, release: Callable[[], object]) -> None:
        """Names what frees the caller from a wait for other ranks, if neither their end nor a signal does.

        Args:
            release: Called on another thread after a rank has failed and all have been ended. It is called only in
                the caller, as other ranks are simply ended.
        """
        if self._others:
            self._others.on_failure(release)


def _name_first_host() -> None:
    """srun sets no MASTER_ADDR. A SLURMEnvironment object would find it, but refuses a plain `srun -n 2`."""
    environment = os.environ
    if "SLURM_PROCID" not in environment:
        return
    if "MASTER_ADDR" not in environment:
        package = "lightning.fabric" if "lightning" in sys.modules else "lightning_fabric"
        slurm = require(f"{package}.plugins.environments").SLURMEnvironment
        nodes = environment.get("SLURM_STEP_NODELIST") or environment.get("SLURM_NODELIST", "127.0.0.1")
        environment["MASTER_ADDR"] = slurm.resolve_root_node_address(nodes)
    # Lightning's port for the job, moved for each step, as several may run side by side.
    job, step = (int(environment.get(f"SLURM_{name}_ID", 0)) for name in ("JOB", "STEP"))
    environment.setdefault("MASTER_PORT", str(15000 + (job + 997 * step) % 10000))


def _break_store(path: Path) -> None:
    """A FileStore waits for a file that is missing, without heeding signals, but raises for a link to itself."""
    link = path.with_name("broken-store")
    link.symlink_to(path.name)
    link.replace(path)


def _destroy_process_group() -> None:
    distributed = require("torch.distributed")
    if not distributed.is_initialized():
        # A failed attempt has used up the first group's name, which the next job needs. Only this gives it back.
        distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    with suppress(RuntimeError):  # it was aborted
        distributed.destroy_process_group()
