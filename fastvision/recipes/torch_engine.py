"""Starting a recipe's PyTorch processes, each with Lightning Fabric."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Literal, TypeVar

import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins import MixedPrecision, Precision
from lightning_fabric.plugins.environments import LightningEnvironment

from fastvision import ranks
from fastvision.recipes import torch_models
from fastvision.recipes.engine import Engine
from fastvision.recipes.schedule import Schedule
from fastvision.recipes.torch_training import Replica
from fastvision.train import launch, usable_precision, winograd_convolutions

Result = TypeVar("Result")

_MIXED: dict[str, Literal["16-mixed", "bf16-mixed"]] = {"bf16": "bf16-mixed", "fp16": "16-mixed"}


def run_job(job: Callable[[Engine], Result], schedule: Schedule, class_count: int, process_count: int) -> Result:
    """Runs a job in each of a recipe's processes, and returns this one's result.

    Args:
        job: Takes its process's engine.
        schedule: The run's.
        class_count: The model's outputs.
        process_count: This one and those that it starts, unless a launcher has started all of them.
    """
    as_rank, gpus = partial(_as_rank, job, schedule, class_count), torch.cuda.device_count()
    if ranks.current_place().world_size > 1:
        if "SLURM_PROCID" not in os.environ:  # srun may show each task only its own
            _check_gpus(gpus, ranks.local_place().world_size)
        with launch.join(on_gpu=gpus > 0) as rank:
            return as_rank(rank)
    _check_gpus(gpus, process_count)
    return launch.run(as_rank, process_count, gpus=gpus, in_caller=as_rank)[0]


def _check_gpus(gpus: int, process_count: int) -> None:
    if 0 < gpus < process_count:
        raise ValueError(f"Each of {process_count} processes needs a GPU, but there are {gpus}. Lower num_processes.")


class _OneDeviceNode(LightningEnvironment):
    """Shows Fabric each rank as a node with one device, which holds under any launcher and on unequal machines."""

    def __init__(self, rank: int) -> None:
        super().__init__()
        self._rank = rank

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return 0

    def node_rank(self) -> int:
        return self._rank


def _precision(name: str, accelerator: str) -> Precision:
    """As a plugin, since Fabric would turn the name of fp16 into bf16 on a CPU."""
    if name not in _MIXED or (accelerator == "cpu" and usable_precision(name) != name):
        return Precision()
    return MixedPrecision(_MIXED[name], accelerator)


def _fabric(rank: launch.Rank, precision: str) -> Fabric:
    gpu = rank.gpu_index if torch.cuda.device_count() else None
    accelerator = "cpu" if gpu is None else "cuda"
    if gpu is not None:
        torch.cuda.set_device(gpu)
    if rank.world_size > 1:
        rank.init_process_group("gloo" if gpu is None else "nccl")
    fabric = Fabric(
        accelerator=accelerator,
        strategy="ddp" if rank.world_size > 1 else "auto",
        devices=1 if gpu is None else [gpu],
        num_nodes=rank.world_size,
        plugins=[_OneDeviceNode(rank.index), _precision(precision, accelerator)],
    )
    fabric.launch()
    return fabric


def _as_rank(job: Callable[[Engine], Result], schedule: Schedule, class_count: int, rank: launch.Rank) -> Result:
    config = schedule.config
    fabric = _fabric(rank, config.precision)
    torch.manual_seed(config.seed)
    model = torch_models.build(config, class_count)
    with winograd_convolutions(model) if fabric.device.type == "cpu" else nullcontext():
        if config.pipeline_splits:
            from fastvision.recipes.torch_pipeline import Pipeline  # torch's pipelining is slow to import

            return job(Pipeline(fabric, model, schedule, class_count))
        return job(Replica(fabric, model, schedule, class_count))
