"""The result of a validation, for each class."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fastvision.recipes import tables

_MAX_PRINTED = 20


@dataclass(frozen=True)
class Scores:
    """Sums over the validated images, with a value for each class.

    Args:
        losses: Of the class's images.
        images: How many images the class has.
        correct: How many of them got the right answer.
        answered: How many images, of any class, got this class as their answer.
    """

    losses: np.ndarray
    images: np.ndarray
    correct: np.ndarray
    answered: np.ndarray

    @property
    def count(self) -> int:
        """The number of images."""
        return int(self.images.sum())

    @property
    def loss(self) -> float:
        """The mean over images."""
        return float(self.losses.sum()) / self.count

    @property
    def accuracy(self) -> float:
        """The share of images with the right answer."""
        return float(self.correct.sum()) / self.count

    def table(self, classes: list[str]) -> str:
        """Text with a line for each class or, if there are many, for those with the lowest recall.

        Args:
            classes: The names.
        """
        rows = self._rows(classes)
        notes = []
        if len(rows) > _MAX_PRINTED:
            rows = sorted(rows, key=lambda row: 2 if row[2] is None else row[2])[:_MAX_PRINTED]
            notes.append(f"These are the {_MAX_PRINTED} of {len(classes)} classes with the lowest recall.")
        lines = [f"{'images':>8} {'recall':>8} {'precision':>10}  class"]
        for name, images, *shares in rows:
            recall, precision = ("-" if share is None else f"{share:.1%}" for share in shares)
            lines.append(f"{images:>8} {recall:>8} {precision:>10}  {name if name.isprintable() else ascii(name)}")
        return "\n".join(lines + notes)

    def save(self, path: Path, classes: list[str]) -> None:
        """Writes a CSV file with a row for each class.

        Args:
            path: The file.
            classes: The names.
        """
        rows = (
            [tables.name_cell(name), images, *("" if share is None else share for share in shares)]
            for name, images, *shares in self._rows(classes)
        )
        tables.write_table(path, ("class", "images", "recall", "precision"), rows)

    def _rows(self, classes: list[str]) -> list[tuple[str, int, float | None, float | None]]:
        columns = zip(classes, self.images, self.correct, self.answered, strict=True)
        return [
            (name, int(images), _share(correct, images), _share(correct, answered))
            for name, images, correct, answered in columns
        ]


def _share(part: float, whole: float) -> float | None:
    return round(float(part / whole), 6) if whole else None
