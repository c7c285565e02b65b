"""This process's place in a distributed job."""

import json
import os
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


def _tensorflow_place(text: str) -> Place:
    try:
        config = json.loads(text or "{}")
        cluster, task = config.get("cluster", {}), config.get("task", {})
        trainers = [(kind, index) for kind in ("chief", "worker") for index in range(len(cluster.get(kind, ())))]
        own = (task.get("type"), int(task.get("index", 0)))
    except (ValueError, AttributeError, TypeError) as error:
        raise ValueError(f"TF_CONFIG={text!r} is not a cluster description ({error}). Fix or unset it.") from None
    return Place(trainers.index(own), len(trainers)) if own in trainers else Place(0, 1)
