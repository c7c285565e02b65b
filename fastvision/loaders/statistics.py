"""How a loader's latest pass went."""

import logging
import time
from dataclasses import dataclass, field
from typing import Any

from fastvision.image.arena import lookups

logger = logging.getLogger("fastvision")


@dataclass
class Statistics:
    """How a loader's latest pass went.

    Attributes:
        batches: How many were delivered.
        seconds: From the start of the pass to its latest batch.
        waited_seconds: How much of that the consumer spent waiting.
        index_hits: Files whose seek index was known, in all loaders of this process.
        index_misses: Files whose index had to be built.
        skipped: The error of each sample that failed to load, by its index.
    """

    batches: int = 0
    seconds: float = 0
    waited_seconds: float = 0
    index_hits: int = 0
    index_misses: int = 0
    skipped: dict[Any, str] = field(default_factory=dict)

    @property
    def waiting_share(self) -> float:
        """How much of the pass the consumer spent waiting for batches."""
        return self.waited_seconds / self.seconds if self.seconds else 0


class Recorder:
    """Keeps the statistics of a loader and its views."""

    def __init__(self) -> None:
        self.begin_pass()

    def begin_pass(self) -> None:
        self.statistics = Statistics()
        self._began, self._hits, self._misses = time.perf_counter(), lookups.hits, lookups.misses

    def note_batch(self) -> None:
        statistics = self.statistics
        statistics.batches += 1
        statistics.seconds = time.perf_counter() - self._began
        statistics.index_hits, statistics.index_misses = lookups.hits - self._hits, lookups.misses - self._misses

    def note_skipped(self, index: Any, error: str, is_replaced: bool) -> None:
        key = tuple(index) if isinstance(index, list) else index
        if key not in self.statistics.skipped:
            outcome = "and loaded another in its place" if is_replaced else "and left it out"
            logger.warning("Skipped sample %r, %s. %s", index, outcome, error)
        self.statistics.skipped[key] = error
