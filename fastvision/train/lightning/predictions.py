"""Each rank's predictions with their paths, and all of them in the loader's order."""

import os
from collections import defaultdict
from itertools import zip_longest
from typing import Any, NamedTuple

from fastvision.loaders import Loader
from fastvision.structures import leaves
from fastvision.train.lightning import internals, loaders


class Share(NamedTuple):
    """One rank's predictions from one loader."""

    outputs: dict[int, Any]  # by the number of the rank's batch; `on_error="drop"` may leave one out
    is_divided: bool  # if not, every rank may have had the same samples
    skipped: dict[Any, Any]


class Predictions:
    """What one rank's `predict` has seen.

    Args:
        trainer: The running trainer.
    """

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._numbers: defaultdict[int, list[int]] = defaultdict(list)
        self._skipped_counts: defaultdict[int, int] = defaultdict(int)
        self._paths: defaultdict[int, list[list[Any] | None]] = defaultdict(list)

    def check(self) -> None:
        """Refuses a stream of which nobody can say whether the ranks' outputs belong together."""
        trainer = self._trainer
        is_gathered = trainer.placement.starts_ranks and trainer.predict_loop.return_predictions
        if is_gathered and any(map(loaders.is_stream, internals.prediction_loaders(trainer))):
            raise ValueError(
                "A DataLoader does not say whether its iterable dataset divides itself among the ranks. Predict from "
                "a Loader with shards_itself=True or False, or with num_processes=1."
            )

    def note_batch(self, batch: Any, loader_index: int) -> None:
        """Keeps the batch's number, and the paths of (images, paths) if they are to go beside its output."""
        if not self._trainer.predict_loop.return_predictions:
            return
        loader, numbers = internals.prediction_loaders(self._trainer)[loader_index], self._numbers[loader_index]
        newly_skipped = len(_skipped(loader)) - self._skipped_counts[loader_index]
        self._skipped_counts[loader_index] += newly_skipped
        is_dropping = newly_skipped and loader.on_error == "drop" and loader.batch_size
        left_out = newly_skipped // loader.batch_size if is_dropping else 0
        numbers.append((numbers[-1] + 1 if numbers else 0) + left_out)
        if self._trainer.keeps_paths:
            field = batch[1] if isinstance(batch, list | tuple) and len(batch) == 2 else None
            are_paths = isinstance(field, list | tuple) and all(map(_is_path, field))
            self._paths[loader_index].append(list(field or ()) if are_paths else None)

    def shares(self, result: Any) -> list[Share] | None:
        """Lightning's result, by loader."""
        if result is None:
            return None
        own = internals.prediction_loaders(self._trainer)
        return [
            Share(self._with_paths(outputs, number), loaders.is_divided(loader), _skipped(loader))
            for number, (loader, outputs) in enumerate(zip(own, [result] if len(own) == 1 else result, strict=True))
        ]

    def _with_paths(self, outputs: list[Any], loader_index: int) -> dict[int, Any]:
        numbers = self._numbers[loader_index] or range(len(outputs))
        return {
            number: (output, paths) if paths and not any(map(_is_path, leaves(output))) else output
            for number, output, paths in zip_longest(numbers, outputs, self._paths[loader_index])
        }


def in_order(trainer: Any, ranks: list[list[Share]]) -> list[Any]:
    """The result of `predict` from every rank's shares. Batch n went to rank n modulo their number."""
    results = []
    for loader, shares in zip(internals.prediction_loaders(trainer), zip(*ranks, strict=True), strict=True):
        for share in shares[1:]:
            _skipped(loader).update(share.skipped)
        distinct = shares if shares[0].is_divided else shares[:1]
        places = sorted((number, rank) for rank, share in enumerate(distinct) for number in share.outputs)
        results.append([distinct[rank].outputs[number] for number, rank in places])
    return results[0] if len(results) == 1 else results


def _skipped(loader: Any) -> dict[Any, Any]:
    return loader.statistics.skipped if isinstance(loader, Loader) else {}


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)
