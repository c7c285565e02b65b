"""Training a LightningModule, from either of Lightning's two packages."""

import importlib
from functools import partial
from pathlib import Path
from typing import Any

import torch

from fastvision import randomness, ranks
from fastvision.loaders.seeding import seed_globals
from fastvision.train import launcher
from fastvision.train.api import FitResult


def fit_module(
    package: str, module: Any, loader: Any, val_loader: Any, processes: int, options: dict[str, Any]
) -> FitResult:
    train = partial(_train, package, module, loader, val_loader)
    if processes == 1:
        return train({"devices": 1} | options)
    job = partial(_train_as_rank, package, train, module, options, randomness.global_seed())
    result, weights = launcher.launch(job, launcher.plan(processes))[0]
    module.load_state_dict(weights)
    return result


def _train(package: str, module: Any, loader: Any, val_loader: Any, options: dict[str, Any]) -> FitResult:
    lightning: Any = importlib.import_module(package)
    history = []

    def record(trainer: Any, _: Any) -> None:
        metrics = {name: float(value) for name, value in trainer.callback_metrics.items()}
        history.append({"epoch": trainer.current_epoch, **metrics})

    options = dict(options)
    checkpoint, callbacks = options.pop("ckpt_path", None), options.pop("callbacks", None) or []
    callbacks = [*(callbacks if isinstance(callbacks, list) else [callbacks])]
    trainer = lightning.Trainer(
        callbacks=[*callbacks, lightning.callbacks.LambdaCallback(on_train_epoch_end=record)], **options
    )
    trainer.fit(module, loader, val_loader, ckpt_path=checkpoint)
    return FitResult(history, getattr(trainer.checkpoint_callback, "best_model_path", None) or None)


def _train_as_rank(package: str, train: Any, module: Any, options: dict[str, Any], seed: int, folder: Path) -> Any:
    rank, world_size = ranks.current_place()
    seed_globals(randomness.derive_seed(seed, rank))
    # A file, as torch's TCP store listens on every interface.
    store = torch.distributed.FileStore(str(folder / "store"), world_size)
    torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=world_size)
    result = train({"accelerator": "cpu", "devices": world_size, "strategy": _strategy(package)} | options)
    torch.distributed.destroy_process_group()
    return (result, module.state_dict()) if rank == 0 else None


def _strategy(package: str) -> Any:
    lightning: Any = importlib.import_module(package)

    class ExactDDPStrategy(lightning.strategies.DDPStrategy):
        def reduce(self, tensor: Any, group: Any = None, reduce_op: Any = "mean") -> Any:
            # Lightning averages sample counts as integers, which truncates them when the ranks' counts differ.
            if torch.is_tensor(tensor) and not tensor.is_floating_point() and reduce_op in ("mean", "avg"):
                tensor = tensor.float()
            return super().reduce(tensor, group, reduce_op)

    environments = importlib.import_module(f"{package}.plugins.environments")
    return ExactDDPStrategy(cluster_environment=environments.LightningEnvironment())
