"""This process's place in a distributed job."""

import json
import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

__all__ = ["RankInfo", "current_place", "local_place"]


class RankInfo(NamedTuple):
    """A process's `rank`, counted from 0, among `world_size` processes."""

    rank: int
    world_size: int


def current_place() -> RankInfo:
    """This process's place in its job: from torch.distributed, else torchrun's, TensorFlow's or srun's variables."""
    if place := place_in_group():
        return place
    environment = os.environ
    if "RANK" in environment and "WORLD_SIZE" in environment:
        return RankInfo(int(environment["RANK"]), int(environment["WORLD_SIZE"]))
    if "TF_CONFIG" in environment:
        return _tensorflow_place(environment["TF_CONFIG"])
    # Not SLURM_NTASKS, which a batch script also has: its single process would load only a part of the data.
    if "SLURM_PROCID" in environment and "SLURM_STEP_NUM_TASKS" in environment and not _is_in_slurm_shell():
        return RankInfo(int(environment["SLURM_PROCID"]), int(environment["SLURM_STEP_NUM_TASKS"]))
    return RankInfo(0, 1)


def local_place() -> RankInfo:
    """This process's place among those of its job on this machine."""
    environment = os.environ
    if "LOCAL_RANK" in environment and "LOCAL_WORLD_SIZE" in environment:
        return RankInfo(int(environment["LOCAL_RANK"]), int(environment["LOCAL_WORLD_SIZE"]))
    if "LOCAL_RANK" not in environment and "SLURM_STEP_TASKS_PER_NODE" in environment and not _is_in_slurm_shell():
        counts = slurm_tasks_per_node()
        return RankInfo(int(environment.get("SLURM_LOCALID", 0)), counts[int(environment.get("SLURM_NODEID", 0))])
    in_group = place_in_group()
    if "LOCAL_RANK" not in environment and not in_group:
        return RankInfo(0, 1)
    # Lightning and torch.multiprocessing.spawn do not say how many ranks a machine has.
    rank, world_size = in_group or (0, int(environment.get("WORLD_SIZE", 1)))
    local_rank, node = int(environment.get("LOCAL_RANK", rank)), int(environment.get("NODE_RANK", 0))
    gpus = sys.modules["torch"].cuda.device_count() if in_group else 0
    count = (
        (rank - local_rank) // node if node and rank > local_rank else min(world_size, gpus if gpus > 1 else world_size)
    )
    return RankInfo(local_rank % count, count)


def place_in_group() -> RankInfo | None:
    """This process's place in torch.distributed's default group, if there is one."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return RankInfo(distributed.get_rank(), distributed.get_world_size())
    return None


def _is_in_slurm_shell() -> bool:
    """Whether this program was typed into `srun --pty bash`, whose variables describe tasks that do not run it."""
    if "SLURM_PTY_PORT" not in os.environ or os.environ.get("SLURM_PROCID", "0") != "0":
        return False
    # A further srun inherits that variable. Its tasks have no terminal, and are not started by a shell that has one.
    task, has_terminal = os.getpid(), False
    with suppress(OSError, ValueError):
        pid = task
        while pid > 0:
            name, _, fields = Path(f"/proc/{pid}/stat").read_text().partition("(")[2].rpartition(")")
            if name.startswith("slurmstepd"):
                return has_terminal and task != os.getpid()
            _, parent, _, _, terminal, *_ = fields.split()
            task, has_terminal, pid = pid, terminal != "0", int(parent)
    return True


def slurm_tasks_per_node() -> list[int]:
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ["SLURM_STEP_TASKS_PER_NODE"])  # as in 2(x3),1
    return [int(count) for count, nodes in groups for _ in range(int(nodes or 1))]


def _tensorflow_place(text: str) -> RankInfo:
    try:
        config = json.loads(text or "{}")
        cluster, task = config.get("cluster", {}), config.get("task", {})
        trainers = [(kind, index) for kind in ("chief", "worker") for index in range(len(cluster.get(kind, ())))]
        own = (task.get("type"), int(task.get("index", 0)))
    except (ValueError, AttributeError, TypeError) as error:
        raise ValueError(f"TF_CONFIG={text!r} is not a cluster description ({error}). Fix or unset it.") from None
    return RankInfo(trainers.index(own), len(trainers)) if own in trainers else RankInfo(0, 1)
