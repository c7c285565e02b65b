"""Ranks whose training data differs in length end their epoch together, or raise. Under stock DDP they hang."""

import warnings
from collections.abc import Callable
from typing import Any

from fastvision.loaders import Loader
from fastvision.train.lightning import internals, loaders
from fastvision.train.lightning.collectives import Collectives

_REMEDY = "Give every rank the same number of batches, or set limit_train_batches to a number that all of them reach."


def _is_even(loader: Any) -> bool:
    return loader.on_error != "drop" if isinstance(loader, Loader) else loaders.is_indexed(loader)


class EvenStreams:
    """Compares notes at each step, unless all loaders have indices or see to it themselves, as a Loader does.

    Args:
        trainer: The running trainer.
        collectives: Its ranks.
    """

    def __init__(self, trainer: Any, collectives: Collectives) -> None:
        self._trainer, self._collectives = trainer, collectives
        self._is_needed = self._has_batch = False

    def start_epoch(self, start: Callable[[Any], None], fetcher: Any) -> None:
        """Stands in for the start of an epoch, and refuses lengths that differ."""
        counts = self._collectives.gather(self._trainer.num_training_batches)
        if len(set(counts)) > 1:
            raise ValueError(f"The ranks' training loaders have {counts} batches. {_REMEDY}")
        own = internals.training_loaders(self._trainer)
        self._is_needed = not all(map(_is_even, own))
        start(fetcher)

    def advance(self, advance: Callable[[Any], None], fetcher: Any) -> None:
        """Stands in for a step, in which this rank may find that it has no batch."""
        self._has_batch = False
        try:
            advance(fetcher)
        except StopIteration:
            if not self._has_batch:
                self._compare()
            raise

    def start_batch(self, start: Callable[..., None], *arguments: Any) -> None:
        """Stands in for the strategy's `on_train_batch_start`."""
        self._has_batch = True
        self._compare()
        start(*arguments)

    def _compare(self) -> None:
        if not self._is_needed:
            return
        is_last = self._has_batch and self._trainer.is_last_batch
        some_ran_out, some_end, some_go_on = self._collectives.on_any_rank(
            not self._has_batch, is_last, self._has_batch and not is_last
        )
        if some_ran_out and (some_end or some_go_on):
            raise ValueError(f"A rank's training data ran out before the others. {_REMEDY}")
        if some_end and some_go_on:
            internals.end_stream(self._trainer)
            if self._trainer.is_global_zero:
                warnings.warn("The ranks' streams differ in length, so epochs end with the shortest.", stacklevel=1)
