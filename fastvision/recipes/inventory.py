"""What a run records of its data, so that it notices a change."""

import io
import zipfile
from collections import Counter
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from fastvision.saving import write_whole


@dataclass(frozen=True)
class Inventory:
    """The samples of a run.

    Args:
        training: A row for each sample, with its key and its label.
        validation: The same.
        formats: The names of the file formats that were seen among them.
    """

    training: np.ndarray
    validation: np.ndarray
    formats: np.ndarray

    def save(self, path: Path) -> None:
        """Writes an .npz file.

        Args:
            path: The file.
        """
        content = io.BytesIO()
        np.savez(content, **vars(self))
        write_whole(path, content.getbuffer(), durable=True)

    @classmethod
    def load(cls, path: Path) -> "Inventory":
        """What `save` wrote.

        Args:
            path: The file.
        """
        try:
            with np.load(path) as stored:
                return cls(*(stored[field.name] for field in fields(cls)))
        except (ValueError, EOFError, KeyError, TypeError, zipfile.BadZipFile) as error:
            raise OSError(f"Cannot read {path}: {error}. Delete it, if the run's data has not changed.") from None


def changes(before: np.ndarray, now: np.ndarray) -> str:
    """How two lists of samples differ, in words, or "" if they differ only in order.

    Args:
        before: `Inventory.training` or `Inventory.validation`.
        now: The same of another inventory.
    """
    if np.array_equal(before, now):
        return ""
    old, new = (Counter(map(tuple, samples.tolist())) for samples in (before, now))
    added, removed = (new - old).total(), (old - new).total()
    return f"{added} image(s) added and {removed} removed" if added or removed else ""
