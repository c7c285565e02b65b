"""What the loop needs of a framework."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from fastvision.frameworks import require
from fastvision.ranks import RankInfo
from fastvision.recipes.scores import Scores

Array = Any  # NumPy's, torch's or TensorFlow's
Batch = tuple[Array, Array]  # NHWC images, and a distribution over the classes for each


def import_framework(name: str) -> None:
    """Imports a framework with its fast kernels, or raises an error that names the extra to install.

    Args:
        name: "torch" or "tensorflow".
    """
    if name == "tensorflow":
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # read once, and by default off on some CPUs
    require(name)


class Totals(NamedTuple):
    """Sums over all processes."""

    loss: float
    correct: float
    images: float


class Feed(NamedTuple):
    """The batches that an engine takes: its share among the processes that load, their size, and their GPU if any."""

    place: RankInfo
    batch_size: int
    device: str | None = None


class Engine(ABC):
    """A model and its optimizer, in one of a run's processes. All processes make the same calls.

    Attributes:
        training_feed: None if this process loads no data.
        validation_feed: The same for validation.
    """

    training_feed: Feed | None
    validation_feed: Feed | None

    @abstractmethod
    def on_device(self, batch: Batch) -> Batch:
        """The batch as the framework's tensors, on the model's device.

        Args:
            batch: Wherever it is.
        """

    @abstractmethod
    def update(self, micro_batches: Iterator[Batch], learning_rate: float, seed: int) -> None:
        """Makes one weight update, without waiting for the device.

        Args:
            micro_batches: Those whose gradients are accumulated.
            learning_rate: Of this update.
            seed: For dropout and the like.
        """

    @abstractmethod
    def totals(self) -> Totals:
        """The sums of training since the last call."""

    @abstractmethod
    def validate(self, batches: Iterable[Batch]) -> Scores:
        """The scores of all processes' batches.

        Args:
            batches: With one-hot targets. Processes may have different numbers of them.
        """

    @abstractmethod
    def save(self, path: Path, update: int) -> None:
        """Writes a checkpoint.

        Args:
            path: The file.
            update: How many have been made.
        """

    @abstractmethod
    def load(self, path: Path, for_training: bool) -> int:
        """Restores a checkpoint, and returns its update.

        Args:
            path: The file.
            for_training: Whether to restore the optimizer too.
        """
