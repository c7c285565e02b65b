"""What the loop needs of a framework."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from fastvision.ranks import Place

CIFAR_DEPTHS = {f"resnet{depth}": (depth - 2) // 6 for depth in (8, 20, 32, 44, 56)}  # blocks in each of three stages

Batch = tuple[Any, Any]  # NHWC images, and a distribution over the classes for each
Totals = tuple[float, float, float]  # of the loss, the correct answers and the images, over all processes


class Engine(ABC):
    place: Place | None  # among the processes that load data; None for one that loads none

    @abstractmethod
    def on_device(self, batch: Batch) -> Batch: ...

    @abstractmethod
    def update(self, micro_batches: Iterator[Batch], learning_rate: float, seed: int) -> None:
        """One weight update. It does not wait for the device."""

    @abstractmethod
    def totals(self) -> Totals:
        """Of training since the last call."""

    @abstractmethod
    def validate(self, batches: Iterable[Batch]) -> Totals:
        """Processes may have different numbers of batches."""

    @abstractmethod
    def save(self, path: Path, update: int) -> None: ...

    @abstractmethod
    def load(self, path: Path, for_training: bool) -> int:
        """Returns the checkpoint's update."""
