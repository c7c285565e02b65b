"""What `predict` and `export` need of a framework."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path

from fastvision.recipes.engine import Array

# The names in a SavedModel's signature.
INPUT, PROBABILITIES, CLASS_ID, CLASS_NAME = "images", "probabilities", "class_id", "class_name"


class Classifier(ABC):
    """A trained model.

    Attributes:
        loader_device: The GPU on which a Loader is to deliver batches, or None for the host.
        batch_size: The size that suits it.
    """

    loader_device: str | None = None
    batch_size: int = 32

    @abstractmethod
    def classify(self, batches: Iterable[Array]) -> tuple[list[int], list[float]]:
        """The likeliest class of each image, and its probability.

        Args:
            batches: Normalised NHWC images.
        """

    @abstractmethod
    def export(self, folder: Path) -> None:
        """Saves the model in a form that runs without fastvision.

        Args:
            folder: It exists, and is empty.
        """
