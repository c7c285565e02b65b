"""Running one of a trainer's actions in several processes, and bringing the outcome back."""

import os
from contextlib import suppress
from functools import partial
from itertools import zip_longest
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch

from fastvision import ranks
from fastvision.frameworks import require
from fastvision.randomness import seed_globals
from fastvision.train import launch
from fastvision.train.attributes import attributes_of, restore_attributes
from fastvision.train.lightning.plain import Recipe

_PARTS = "_modules", "_parameters", "_buffers"


def spread(trainer: Any, action: str, model: Any, recipe: Recipe | None, arguments: dict[str, Any]) -> Any:
    _reserve_log_folders(trainer.loggers)
    callbacks = trainer.callbacks[1:]
    options = trainer._given | {
        "logger": trainer.loggers or False,
        "callbacks": callbacks,
        "num_processes": trainer.num_processes,
    }
    options |= {"max_epochs": trainer.max_epochs, "max_steps": trainer.max_steps, "precision": trainer.precision}
    progress = trainer.fit_loop.state_dict(), trainer._own.state_dict()
    job = partial(_as_rank, trainer.package, options, progress, action, model.cpu(), recipe, arguments)
    outcomes = launch.run(
        lambda rank: job(rank.folder), trainer.num_processes, cores_per_process=trainer.cores_per_process
    )
    first = outcomes[0]
    for name, parts in first["new parts"].items():
        getattr(model, name).update(parts)
    for holder, state in zip(_stateful(model, recipe), first["states"], strict=True):
        holder.load_state_dict(state)
    for callback, attributes in zip(callbacks, first["callbacks"], strict=True):
        restore_attributes(callback, attributes)
    _continue_from(trainer, first["progress"])
    trainer.callback_metrics.update(first["metrics"])
    trainer.state = first["trainer state"]
    return (
        _in_order([outcome["result"] for outcome in outcomes], first["loaders"])
        if action == "predict"
        else first["result"]
    )


def _stateful(model: Any, recipe: Recipe | None) -> list[Any]:
    return [model, *(recipe.stateful if recipe else ())]


def _continue_from(trainer: Any, progress: tuple[Any, Any]) -> None:
    for name in (
        "epoch_progress",
        "epoch_loop.automatic_optimization.optim_progress",
        "epoch_loop.manual_optimization.optim_step_progress",
    ):
        attrgetter(name)(trainer.fit_loop).load_state_dict(progress[0][name])
    trainer._own.load_state_dict(progress[1])


def _reserve_log_folders(loggers: list[Any]) -> None:
    """Two jobs that start together would both pick the next version, as the ranks make its folder seconds later."""
    for logger in loggers:
        while getattr(logger, "_version", 0) is None and "://" not in str(logger.log_dir):
            try:
                os.makedirs(logger.log_dir)
            except FileExistsError:
                logger._version = None


def _in_order(results: list[Any], loader_count: int) -> Any:
    """Batch n went to rank n modulo their number."""
    if results[0] is None:
        return None
    if loader_count > 1:
        return [_in_order(list(parts), 1) for parts in zip(*results, strict=True)]
    missing = object()
    return [
        batch
        for turn in zip_longest(*(result or [] for result in results), fillvalue=missing)
        for batch in turn
        if batch is not missing
    ]


def _as_rank(
    package: str,
    options: dict[str, Any],
    progress: Any,
    action: str,
    model: Any,
    recipe: Any,
    arguments: Any,
    folder: Path,
) -> dict[str, Any]:
    from fastvision.train.lightning.trainer import trainer_class

    lightning, (rank, world_size) = require(package), ranks.current_place()
    seed_globals(progress[1]["seed"])  # layers that are made in `setup` start the same in every run
    trainer = trainer_class(package)(**options)
    _continue_from(trainer, progress)
    callbacks, names = options["callbacks"], {part: set(getattr(model, part)) for part in _PARTS}
    if world_size > 1:
        # A file, as torch's TCP store listens on every interface.
        store = torch.distributed.FileStore(str(folder / "store"), world_size)
        backend = "nccl" if trainer.strategy.root_device.type == "cuda" else "gloo"
        torch.distributed.init_process_group(backend, store=store, rank=rank, world_size=world_size)
    result = trainer._act(action, model, recipe, arguments)
    with suppress(ValueError, AssertionError):
        torch.distributed.destroy_process_group()
    to_cpu = partial(lightning.utilities.move_data_to_device, device="cpu")
    if rank:
        return {"result": to_cpu(result)}
    left_behind = lightning.Trainer, torch.nn.Module, torch.optim.Optimizer
    return {
        "result": to_cpu(result),
        "loaders": len(trainer.num_predict_batches),
        "new parts": {
            part: {name: value for name, value in getattr(model, part).items() if name not in names[part]}
            for part in _PARTS
        },
        "states": [to_cpu(holder.state_dict()) for holder in _stateful(model, recipe)],
        "callbacks": [
            {} if isinstance(callback, lightning.callbacks.ProgressBar) else attributes_of(callback, left_behind)
            for callback in callbacks
        ],
        "progress": (trainer.fit_loop.state_dict(), trainer._own.state_dict()),
        "metrics": to_cpu(dict(trainer.callback_metrics)),
        "trainer state": trainer.state,
    }
