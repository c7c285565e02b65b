"""What fastvision does during Lightning's loops."""

import os
from contextlib import suppress
from typing import Any

import torch

from fastvision import cores, machine
from fastvision.loaders import Loader
from fastvision.randomness import derive_seed, seed_globals
from fastvision.train.lightning import metrics, speed
from fastvision.train.lightning.data import loaders_of

_WARM_UP_EPOCHS, _MAX_WARM_UP_SHARE = 5, 0.1


class Fastvision:
    """The first of a trainer's callbacks."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.history: dict[int, dict[str, float]] = {}
        self._ended: int | None = None
        self._loader_states: list[Any] = []
        self._own_rates: list[tuple[Any, Any]] = []
        self._hooks: list[Any] = []

    def state_dict(self) -> dict[str, Any]:
        return {"seed": self.seed, "history": self.history}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.seed, self.history = state["seed"], dict(state["history"])

    def setup(self, trainer: Any, module: Any, stage: str) -> None:
        self.seed = trainer.strategy.broadcast(self.seed)

    def on_save_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        # Lightning counts an epoch that `max_steps` or `should_stop` cut short as done, and would skip its rest.
        loop = checkpoint.get("loops", {}).get("fit_loop")
        batches = loop and loop["epoch_loop.batch_progress"]
        if batches and not batches["is_last_batch"] and 0 < batches["current"]["ready"] < trainer.num_training_batches:
            for counts in loop["epoch_progress"].values():
                counts["processed"] = counts["completed"] = counts["started"] - 1

    def on_load_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        with suppress(KeyError):
            self._loader_states = checkpoint["loops"]["fit_loop"]["state_dict"]["combined_loader"]

    def on_fit_start(self, trainer: Any, module: Any) -> None:
        if trainer.use_ipex:
            speed.optimize_with_ipex(module, trainer.optimizers)

    def on_train_start(self, trainer: Any, module: Any) -> None:
        # Lightning restores loaders only in mid-epoch, but their seeds matter after an epoch's end too.
        stateful = [loader for loader in loaders_of(trainer) if hasattr(loader, "load_state_dict")]
        for loader, state in zip(stateful, self._loader_states, strict=False):
            if isinstance(loader, Loader):
                loader.load_state_dict(state)
        self._loader_states = []
        if trainer.auto_lr:
            steps = min(
                _WARM_UP_EPOCHS * trainer.num_training_batches / trainer.accumulate_grad_batches,
                _MAX_WARM_UP_SHARE * abs(trainer.estimated_stepping_batches),
            )
            self._warm_up_steps = max(steps, 1) if steps < float("inf") else 500
            self._hooks = [optimizer.register_step_post_hook(self._restore_rates) for optimizer in trainer.optimizers]
        _print_plan(trainer)

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, index: int) -> None:
        # Dropout then depends on the step alone, so a resumed run repeats an unbroken one, and ranks differ.
        seed = derive_seed(self.seed, trainer.global_rank, trainer.current_epoch, index)
        seed_globals(seed)
        if module.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        if trainer.auto_lr:  # for the step only, so that schedulers and checkpoints see the module's own rates
            factor = 1 + (trainer.world_size - 1) * min(trainer.global_step / self._warm_up_steps, 1)
            self._own_rates = [
                (group, group["lr"]) for optimizer in trainer.optimizers for group in optimizer.param_groups
            ]
            for group, rate in self._own_rates:
                group["lr"] = rate * factor

    def _restore_rates(self, optimizer: Any = None, *_: Any) -> None:
        stepped = (
            {id(group) for group in optimizer.param_groups}
            if optimizer
            else {id(group) for group, _ in self._own_rates}
        )
        for group, rate in self._own_rates:
            if id(group) in stepped:
                group["lr"] = rate
        self._own_rates = [entry for entry in self._own_rates if id(entry[0]) not in stepped]

    def on_before_backward(self, trainer: Any, module: Any, loss: torch.Tensor) -> None:
        # DDP averages the ranks' means, which is the batch's mean only if they have as many samples each.
        loader, *others = loaders_of(trainer)
        if isinstance(loader, Loader) and not others and (weight := loader.batch_weight) != 1:
            loss.register_hook(lambda gradient: gradient * weight)

    def on_train_batch_end(self, *_: Any) -> None:
        self._restore_rates()

    def _merge_metrics(self, trainer: Any, module: Any) -> None:
        if trainer.world_size > 1:
            metrics.merge_unsynchronised(trainer)

    on_validation_epoch_end = on_test_epoch_end = _merge_metrics

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        self._merge_metrics(trainer, module)
        self._ended = trainer.current_epoch
        self._record(trainer)

    def _record(self, trainer: Any) -> None:
        if self._ended is not None:
            logged = {name: float(value) for name, value in trainer.callback_metrics.items() if value.numel() == 1}
            self.history[self._ended] = {"epoch": self._ended, **logged}

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        self._record(trainer)  # again, with what the module logged after our turn
        self._ended = None

    def on_train_end(self, trainer: Any, module: Any) -> None:
        self.on_train_epoch_start(trainer, module)
        while self._hooks:
            self._hooks.pop().remove()


def _print_plan(trainer: Any) -> None:
    loader, device = loaders_of(trainer)[0], trainer.strategy.root_device
    workers = getattr(loader, "num_workers", 0)
    own = f"CPUs {cores.spans(machine.allowed_cpus())}, {torch.get_num_threads()} model thread(s), "
    own += f"{cores.loader_plan()[1] if workers is None else workers} loader worker(s)"
    own = own if device.type == "cpu" else f"{device}, {own}"
    plans = [own] * trainer.world_size
    if trainer.world_size > 1:
        torch.distributed.all_gather_object(plans, f"{own}, on {os.uname().nodename}" if trainer.num_nodes > 1 else own)
    lines = [
        f"fastvision: training in {trainer.world_size} process(es)",
        *(f"  rank {rank}: {plan}" for rank, plan in enumerate(plans)),
    ]
    if size := getattr(loader, "batch_size", None):
        factors = size, trainer.world_size, trainer.accumulate_grad_batches
        lines.append(
            "  effective batch size {} = {} a process x {} process(es) x {} accumulated".format(
                size * factors[1] * factors[2], *factors
            )
        )
    lines.append(f"  learning rate {f'x {trainer.world_size}, after a warm-up' if trainer.auto_lr else 'as given'}")
    if trainer.is_global_zero:
        print("\n".join(lines), flush=True)
