"""From a trainer's arguments and its environment to its ranks, their devices and Lightning's plugins."""

import signal
from dataclasses import dataclass
from typing import Any

import torch

from fastvision import ranks
from fastvision.train import launch
from fastvision.train.lightning import internals
from fastvision.train.lightning.packages import Package
from fastvision.train.precision import usable_precision


@dataclass(frozen=True)
class Placement:
    """Where a trainer's ranks run."""

    local_count: int  # on this machine
    world_size: int
    gpus: int  # that it uses on this machine
    cores_per_process: int | None
    is_external: bool  # whether another launcher has started them
    has_own_environment: bool  # whether the user's ClusterEnvironment says how they meet
    needs_group: bool
    requeue_signal: int | None

    @property
    def starts_ranks(self) -> bool:
        """Whether each action starts other processes."""
        return self.local_count > 1 and not self.is_external


def place(
    package: Package, num_processes: launch.ProcessCount, cores_per_process: int | None, options: dict[str, Any]
) -> tuple[Placement, dict[str, Any]]:
    """The placement, and the arguments that tell Lightning's Trainer of it.

    Args:
        package: The Lightning in use.
        num_processes: As given to the trainer.
        cores_per_process: As given to the trainer.
        options: Its other arguments, which are Lightning's.
    """
    lightning, options = package.lightning, dict(options)
    environments = lightning.plugins.environments
    plugins, strategy = as_list(options.get("plugins")), options.get("strategy", "auto")
    given = [plugin for plugin in plugins if isinstance(plugin, environments.ClusterEnvironment)]
    own: Any = given[0] if given else getattr(strategy, "cluster_environment", None)
    if isinstance(own, package.environment):  # the strategy has served another of our trainers
        own = strategy.cluster_environment = None
    is_slurms = isinstance(own, environments.SLURMEnvironment)
    is_own_cluster = own and not is_slurms and own.creates_processes_externally and own.world_size() > 1
    is_external = launch.is_launched() or bool(is_own_cluster)

    gpus = _gpus(lightning, options, is_external)
    if launch.is_launched():
        local_count, world_size = ranks.local_place().world_size, ranks.current_place().world_size
    elif is_own_cluster:
        local_count, world_size = own.world_size() // options.get("num_nodes", 1), own.world_size()
    elif options.get("num_nodes", 1) > 1:
        raise ValueError(f"num_nodes={options['num_nodes']}: start the script on each machine with torchrun or srun")
    else:
        asked = _asked_count(num_processes, options.get("devices", "auto"), gpus)
        local_count = world_size = launch.process_count(asked, len(gpus), cores_per_process)

    if isinstance(strategy, str) and (strategy != "auto" or world_size > 1):
        strategy = _strategy_named(lightning, strategy)
    needs_group = isinstance(strategy, lightning.strategies.ParallelStrategy)
    if world_size > 1 and not needs_group:
        raise ValueError(f"strategy={type(strategy).__name__} is for one process, but there are {world_size}")
    options |= _device_options(options, strategy, gpus, local_count, needs_group)
    options |= {"strategy": strategy, "num_nodes": max(world_size // local_count, 1)}

    has_own_environment = is_external and own is not None
    if needs_group and not has_own_environment:
        plugins = [plugin for plugin in plugins if plugin is not own]
        strategy.cluster_environment = package.environment(world_size)
    if needs_group:
        internals.set_launcher(strategy, None)  # Lightning would refuse its own in a notebook
    if not any(isinstance(plugin, lightning.plugins.CheckpointIO) for plugin in plugins):
        plugins += [] if internals.has_own_checkpoint_io(strategy) else [package.checkpoint_io()]

    requeue_signal = None
    if is_slurms:
        requeue_signal = own.requeue_signal if own.auto_requeue else None
    elif own is None and environments.SLURMEnvironment.detect():
        requeue_signal = signal.SIGUSR1
    placement = Placement(
        local_count=local_count,
        world_size=world_size,
        gpus=local_count if gpus else 0,
        cores_per_process=cores_per_process,
        is_external=is_external,
        has_own_environment=has_own_environment,
        needs_group=needs_group,
        requeue_signal=requeue_signal,
    )
    return placement, options | {"plugins": plugins}


def as_list(value: Any) -> list[Any]:
    """For Lightning's arguments that take one object, several or None."""
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def _gpus(lightning: Any, options: dict[str, Any], is_external: bool) -> list[int]:
    """Those that the trainer may use."""
    accelerator, cuda = options.get("accelerator", "auto"), lightning.accelerators.CUDAAccelerator
    visible = torch.cuda.device_count()
    if not visible or not (accelerator in ("auto", "gpu", "cuda") or isinstance(accelerator, cuda)):
        return []
    devices = options.get("devices", "auto")
    is_bound = is_external and visible < ranks.local_place().world_size  # as by srun's --gpus-per-task
    return list(range(visible)) if devices == "auto" or is_bound else cuda.parse_devices(devices)


def _asked_count(num_processes: launch.ProcessCount, devices: Any, gpus: list[int]) -> launch.ProcessCount:
    if num_processes != 1 or devices == "auto":
        return num_processes
    if gpus:
        return len(gpus)
    if isinstance(devices, str) and "," in devices:
        devices = devices.replace(",", " ").split()
    if isinstance(devices, list | tuple):
        return len(devices)
    return "auto" if int(devices) == -1 else int(devices)


def _strategy_named(lightning: Any, name: str) -> Any:
    if name == "auto":
        return lightning.strategies.DDPStrategy(gradient_as_bucket_view=True)
    known = lightning.strategies.StrategyRegistry
    if name.lower() not in known:
        raise ValueError(f"strategy={name!r}: use 'auto', one of {', '.join(sorted(known))}, or a Strategy")
    return known.get(name.lower())


def _device_options(
    options: dict[str, Any], strategy: Any, gpus: list[int], count: int, needs_group: bool
) -> dict[str, Any]:
    accelerator = options.get("accelerator", "auto")
    if gpus:
        if len(gpus) < count:  # each rank sees only its own
            strategy.parallel_devices = [torch.device("cuda", gpus[rank % len(gpus)]) for rank in range(count)]
        return {"devices": gpus[:count]}
    if accelerator == "auto" and not needs_group and torch.backends.mps.is_available():
        return {"devices": 1}
    if accelerator == "auto" and getattr(strategy, "accelerator", None) is None:
        accelerator = "cpu"
    precision = options.get("precision")
    return {
        "devices": count,
        "accelerator": accelerator,
        "precision": usable_precision(precision) if accelerator == "cpu" else precision,
    }
