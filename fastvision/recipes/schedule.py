"""Batch sizes, the learning rate, and when to log and save. All of it is counted in whole weight updates."""

import math
import warnings
from dataclasses import dataclass
from fractions import Fraction

from fastvision.recipes.config import Config

_SYNTHETIC_UPDATES = 20  # in an epoch


def accumulation_of(config: Config, replicas: int) -> int:
    """The number of micro-batches in an update.

    Args:
        config: Gives that number, the global batch size, both or neither.
        replicas: The processes that each compute micro-batches.
    """
    at_once, total = config.micro_batch_size * replicas, config.global_batch_size
    count = config.gradient_accumulation or max((total or 0) // at_once, 1)
    if total and total != count * at_once:
        raise ValueError(
            f"global_batch_size={total} is not micro_batch_size={config.micro_batch_size} x {replicas} process(es) x "
            f"{config.gradient_accumulation or 'a whole number'} accumulated. Change one of them."
        )
    return count


def period_of(name: str, per_epoch: Fraction, updates_per_epoch: int, epochs: int) -> int:
    """The updates from one event to the next.

    Args:
        name: The setting, for messages.
        per_epoch: Its value. If that does not divide an epoch or the run, the nearest that does is used.
        updates_per_epoch: An epoch's length.
        epochs: The run's length.
    """
    if per_epoch == 0:
        print(f"{name}=0, so that happens only at the end.")
        return updates_per_epoch * epochs
    if per_epoch.numerator == 1 and epochs % per_epoch.denominator:
        raise ValueError(
            f"{name}={per_epoch} is every {per_epoch.denominator} epochs, which does not divide num_epochs={epochs}"
        )
    possible = [Fraction(count) for count in _divisors(updates_per_epoch)]
    possible += [Fraction(1, count) for count in _divisors(epochs)]
    nearest = min(possible, key=lambda frequency: (abs(frequency - per_epoch), frequency))
    if nearest != per_epoch:
        warnings.warn(
            f"{name}={per_epoch} does not fit {updates_per_epoch} updates an epoch, so it is {nearest}.", stacklevel=2
        )
    return int(updates_per_epoch / nearest)


def _divisors(number: int) -> set[int]:
    return {part for low in range(1, math.isqrt(number) + 1) if number % low == 0 for part in (low, number // low)}


@dataclass(frozen=True)
class Schedule:
    """What happens at each update of a run.

    Args:
        config: The run's settings.
        accumulation: Micro-batches of one process in an update.
        global_batch: Images in an update.
        per_epoch: Updates in an epoch.
        log_period: Updates from one row of the log to the next.
        checkpoint_period: Updates from one checkpoint to the next.
    """

    config: Config
    accumulation: int
    global_batch: int
    per_epoch: int
    log_period: int
    checkpoint_period: int

    @classmethod
    def of(cls, config: Config, replicas: int, samples: int | None) -> "Schedule":
        """The schedule of a run. An epoch leaves out the samples that do not fill an update.

        Args:
            config: The run's settings.
            replicas: The processes that each compute micro-batches.
            samples: How many there are to train on, or None for synthetic data.
        """
        accumulation = accumulation_of(config, replicas)
        global_batch = config.micro_batch_size * replicas * accumulation
        per_epoch = _SYNTHETIC_UPDATES if samples is None else samples // global_batch
        if not config.training:
            return cls(config, accumulation, global_batch, 1, 1, 1)
        if not per_epoch:
            raise ValueError(
                f"{samples} training images do not fill one global batch of {global_batch}. Use a smaller one."
            )
        periods = (
            period_of(name, getattr(config, name), per_epoch, config.num_epochs)
            for name in ("logs_per_epoch", "checkpoints_per_epoch")
        )
        return cls(config, accumulation, global_batch, per_epoch, *periods)

    @property
    def last(self) -> int:
        """The update after which the run stops."""
        planned = self.per_epoch * self.config.num_epochs
        return min(planned, self.config.max_updates or planned)

    def is_due(self, period: int, update: int) -> bool:
        """Whether an event follows an update. Every event follows the last.

        Args:
            period: The event's.
            update: Counted from 1.
        """
        return update % period == 0 or update >= self.last

    def learning_rate(self, update: int) -> float:
        """The next update's rate. `max_updates` cuts the schedule short, and does not change its shape.

        Args:
            update: How many have been made.
        """
        config, planned = self.config, self.per_epoch * self.config.num_epochs
        warm_up = round(config.warmup_epochs * self.per_epoch)
        if update < warm_up:
            return config.learning_rate * (update + 1) / warm_up
        if config.lr_schedule == "stepped":
            return config.learning_rate * 0.1 ** sum(update >= share * planned for share in config.lr_steps)
        return config.learning_rate * (1 + math.cos(math.pi * (update - warm_up) / (planned - warm_up))) / 2
