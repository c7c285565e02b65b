"""Epoch metrics that count every sample of every rank once."""

from collections.abc import Sequence
from typing import Any

from fastvision.train.lightning import internals
from fastvision.train.lightning.collectives import Collectives
from fastvision.train.lightning.internals import Logged

_ONCE_AN_EPOCH = ("epoch_start", "epoch_end", "train_start", "validation_start", "test_start")


def merge(trainer: Any, collectives: Collectives, samples: int) -> None:
    """Gives all ranks the same value for all that any has logged for this epoch. It may be called again.

    Forcing `sync_dist` on instead would hang where the ranks log different names.

    Args:
        trainer: The running trainer.
        collectives: Its ranks.
        samples: How many this rank has seen in the epoch.
    """
    gathered = collectives.gather((internals.logged_for_epoch(trainer), samples))
    for key in dict.fromkeys(key for logged, _ in gathered for key in logged):
        entries = [logged[key] for logged, _ in gathered if key in logged]
        sample_counts = [count for logged, count in gathered if key in logged]
        internals.set_epoch_value(trainer, key, _merged(entries, sample_counts), entries[0])


def _merged(entries: Sequence[Logged], sample_counts: Sequence[int]) -> float:
    totals, counts = [entry.total for entry in entries], [entry.weight for entry in entries]
    if entries[0].reduction != "mean":
        return {"sum": sum, "min": min, "max": max}[entries[0].reduction](totals)  # type: ignore[operator]
    # Outside a step Lightning knows no batch size. Counts that differ were given by the user.
    if entries[0].hook.endswith(_ONCE_AN_EPOCH) and len(set(counts)) == 1 and counts[0] and sum(sample_counts):
        weighted = sum(total * samples for total, samples in zip(totals, sample_counts, strict=True) if samples)
        return weighted / counts[0] / sum(sample_counts)
    return sum(totals) / sum(counts) if sum(counts) else float("nan")
