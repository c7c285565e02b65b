"""This process's place in a distributed job."""

import json
import os
import re
import sys
from typing import NamedTuple


class Place(NamedTuple):
    rank: int
    world_size: int


def current_place() -> Place:
    """From torch.distributed, else from the variables of torchrun (which `fit` sets too), TensorFlow or srun."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return Place(distributed.get_rank(), distributed.get_world_size())
    environment = os.environ
    if "RANK" in environment and "WORLD_SIZE" in environment:
        return Place(int(environment["RANK"]), int(environment["WORLD_SIZE"]))
    if "TF_CONFIG" in environment:
        return _tensorflow_place(environment["TF_CONFIG"])
    # Not SLURM_NTASKS, which a batch script also has: its single process would load only a part of the data.
    if "SLURM_PROCID" in environment and "SLURM_STEP_NUM_TASKS" in environment:
        return Place(int(environment["SLURM_PROCID"]), int(environment["SLURM_STEP_NUM_TASKS"]))
    return Place(0, 1)


def local_place() -> Place:
    """Among the job's processes on this machine."""
    environment = os.environ
    if "LOCAL_RANK" not in environment and "SLURM_STEP_TASKS_PER_NODE" in environment:
        counts = slurm_tasks_per_node()
        return Place(int(environment.get("SLURM_LOCALID", 0)), counts[int(environment.get("SLURM_NODEID", 0))])
    return Place(int(environment.get("LOCAL_RANK", 0)), int(environment.get("LOCAL_WORLD_SIZE", 1)))


def slurm_tasks_per_node() -> list[int]:
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ["SLURM_STEP_TASKS_PER_NODE"])  # as in 2(x3),1
    return [int(count) for count, nodes in groups for _ in range(int(nodes or 1))]


def _tensorflow_place(text: str) -> Place:
    try:
        config = json.loads(text or "{}")
        cluster, task = config.get("cluster", {}), config.get("task", {})
        trainers = [(kind, index) for kind in ("chief", "worker") for index in range(len(cluster.get(kind, ())))]
        own = (task.get("type"), int(task.get("index", 0)))
    except (ValueError, AttributeError, TypeError) as error:
        raise ValueError(f"TF_CONFIG={text!r} is not a cluster description ({error}). Fix or unset it.") from None
    return Place(trainers.index(own), len(trainers)) if own in trainers else Place(0, 1)
