"""The `auto_lr` option."""

import math
from typing import Any

_WARM_UP_EPOCHS, _MAX_WARM_UP_SHARE, _ENDLESS_WARM_UP_STEPS = 5, 0.1, 500


class ScaledRates:
    """Scales learning rates by the number of ranks, after a warm-up.

    It does so only during a step, so that schedulers and checkpoints see the module's own rates.

    Args:
        trainer: One whose training is starting.
    """

    def __init__(self, trainer: Any) -> None:
        steps = min(
            _WARM_UP_EPOCHS * trainer.num_training_batches / trainer.accumulate_grad_batches,
            _MAX_WARM_UP_SHARE * abs(trainer.estimated_stepping_batches),
        )
        self._trainer, self._warm_up_steps = trainer, max(steps, 1) if steps < math.inf else _ENDLESS_WARM_UP_STEPS
        self._own_rates: dict[Any, list[tuple[dict[str, Any], Any]]] = {}
        self._hooks = [optimizer.register_step_post_hook(self._restore_after_step) for optimizer in trainer.optimizers]

    def apply(self) -> None:
        """Scales the rates, before a batch."""
        trainer = self._trainer
        factor = 1 + (trainer.world_size - 1) * min(trainer.global_step / self._warm_up_steps, 1)
        for optimizer in trainer.optimizers:
            self._own_rates[optimizer] = [(group, group["lr"]) for group in optimizer.param_groups]
            for group in optimizer.param_groups:
                group["lr"] = group["lr"] * factor

    def restore(self) -> None:
        """Puts back the rates of optimizers that have not stepped, after a batch."""
        for optimizer in list(self._own_rates):
            self._restore_after_step(optimizer)

    def close(self) -> None:
        """Leaves the optimizers as they were."""
        self.restore()
        for hook in self._hooks:
            hook.remove()

    def _restore_after_step(self, optimizer: Any, *_: object) -> None:
        for group, rate in self._own_rates.pop(optimizer, ()):
            group["lr"] = rate
