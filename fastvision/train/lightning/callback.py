"""Our part of Lightning's checkpoints, and what we do in its public hooks."""

import os
from numbers import Real
from typing import TYPE_CHECKING, Any

import torch

from fastvision import cores, machine
from fastvision.train.lightning import internals, layout
from fastvision.train.lightning.scaling import ScaledRates
from fastvision.train.lightning.session import Session

if TYPE_CHECKING:
    from pytorch_lightning import Callback as Base
else:
    Base = object


class Hooks(Base):
    """The first of a trainer's callbacks. Its methods are Lightning's hooks, with their arguments.

    Attributes:
        history: By epoch, its number and what was logged.
        session: The action that is running, if any.
    """

    state_key = "Fastvision"

    def __init__(self) -> None:
        self.history: dict[int, dict[str, float]] = {}
        self.session: Any = None
        self._progress: dict[str, Any] = {}  # of the latest training, for a checkpoint that is saved after it
        self._rates: ScaledRates | None = None
        self._weight = 1.0
        self._is_training = False

    def state_dict(self) -> dict[str, Any]:
        if self._is_training:
            self._note_progress(self.session.collectives.gather(self.session.epochs.state()))
        return {"history": self.history, "generators": [], **self._progress}

    def _note_progress(self, generators: list[Any]) -> None:
        self._progress = {"generators": generators, "replaces_all_loaders": self.session.loaders.replaces_all}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        session: Session | None = self.session
        if session and session.is_fitting:
            self.history = dict(state_dict["history"])
            session.epochs.resume(state_dict.get("generators", []))
            session.loaders.replaces_all = state_dict.get("replaces_all_loaders", "generators" not in state_dict)

    def end_session(self) -> None:
        """After an exception the other ranks cannot be asked, so only this one's generators are kept."""
        if self._is_training:
            self._note_progress(self.session.collectives.alone(self.session.epochs.state()))
        if self._rates:
            self._rates.close()
        self.session, self._rates, self._is_training = None, None, False

    def record_epoch(self, trainer: Any) -> None:
        """Adds the epoch that is ending to `history`."""
        if self in trainer.callbacks:  # a finder's trial runs have none of the trainer's callbacks
            logged = {name: float(value) for name, value in trainer.callback_metrics.items() if _is_number(value)}
            self.history[trainer.current_epoch] = {"epoch": trainer.current_epoch, **logged}

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        # Lightning counts an epoch that `max_steps` or `should_stop` cut short as done, and would skip its rest.
        loop = checkpoint.get("loops", {}).get("fit_loop")
        batches = loop and loop["epoch_loop.batch_progress"]
        if batches and not batches["is_last_batch"] and 0 < batches["current"]["ready"] < trainer.num_training_batches:
            for counts in loop["epoch_progress"].values():
                counts["processed"] = counts["completed"] = counts["started"] - 1

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        self._is_training = True
        layout.align_with_weights(trainer.optimizers)
        self._rates = ScaledRates(trainer) if trainer.auto_lr else None
        _print_plan(trainer, self.session)

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        self.session.epochs.before_hooks()

    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int) -> None:
        if trainer.world_size > 1:
            self._weight = self.session.loaders.training_weight(batch_idx)
        self._count(trainer, batch, batch_idx, 0)
        if self._rates:
            self._rates.apply()

    def on_before_backward(self, trainer: Any, pl_module: Any, loss: torch.Tensor) -> None:
        # DDP averages the ranks' means, which is the batch's mean only if they have as many samples each.
        if (weight := self._weight) != 1:
            loss.register_hook(lambda gradient: gradient * weight)

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        if self._rates:
            self._rates.restore()

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self.session.merge_metrics()
        self.record_epoch(trainer)  # for checkpoints; and again later, with what the module logs after our turn

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        self.state_dict()
        self._is_training, self._weight = False, 1.0

    def on_validation_batch_start(
        self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        self.session.signals.act_alone()
        self._count(trainer, batch, batch_idx, dataloader_idx)

    on_test_batch_start = on_validation_batch_start

    def on_predict_start(self, trainer: Any, pl_module: Any) -> None:
        self.session.predictions.check()

    def on_predict_batch_start(
        self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        self.session.signals.act_alone()
        self.session.predictions.note_batch(batch, dataloader_idx)

    def _count(self, trainer: Any, batch: Any, batch_index: int, loader_index: int) -> None:
        if trainer.world_size > 1:
            count = self.session.loaders.sample_count(batch, batch_index, loader_index)
            self.session.samples[trainer.training] += count


def _is_number(value: object) -> bool:
    """Programs also write to `callback_metrics` themselves, and not only tensors."""
    return value.numel() == 1 if isinstance(value, torch.Tensor) else isinstance(value, Real)


def _print_plan(trainer: Any, session: Session) -> None:
    loader, device = internals.training_loaders(trainer)[0], trainer.strategy.root_device
    workers = getattr(loader, "num_workers", 0)
    own = [
        f"CPUs {cores.spans(machine.allowed_cpus())}",
        f"{torch.get_num_threads()} model thread(s)",
        f"{cores.loader_plan()[1] if workers is None else workers} loader worker(s)",
    ]
    if device.type != "cpu":
        own.insert(0, str(device))
    if trainer.num_nodes > 1:
        own.append(f"on {os.uname().nodename}")
    plans = session.collectives.gather(", ".join(own))
    lines = [f"fastvision: training in {trainer.world_size} process(es)"]
    lines += [f"  rank {rank}: {plan}" for rank, plan in enumerate(plans)]
    if size := getattr(loader, "batch_size", None):
        processes, accumulated = trainer.world_size, trainer.accumulate_grad_batches
        lines.append(
            f"  effective batch size {size * processes * accumulated} = "
            f"{size} a process x {processes} process(es) x {accumulated} accumulated"
        )
    lines.append(f"  learning rate {f'x {trainer.world_size}, after a warm-up' if trainer.auto_lr else 'as given'}")
    if trainer.is_global_zero:
        print("\n".join(lines), flush=True)
