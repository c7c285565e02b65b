"""A run's log, as CSV and for TensorBoard."""

import csv
import os
from pathlib import Path
from typing import Any

from fastvision.frameworks import require

Row = dict[str, Any]

_SCALARS = "loss", "accuracy", "learning_rate", "images_per_second", "data_wait_share"
_COLUMNS = "phase", "update", "epoch", *_SCALARS


class Log:
    """Appends rows to `log.csv` and `tensorboard/`, so a resumed run repeats what followed its checkpoint.

    Args:
        folder: The run's.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._board: Any = None

    def write(self, row: Row) -> None:
        """Adds a row to both.

        Args:
            row: The phase, the update, the epoch and some of the scalars, by their columns' names.
        """
        with (self._folder / "log.csv").open("a", newline="") as file:
            table = csv.DictWriter(file, _COLUMNS)
            if not file.tell():
                table.writeheader()
            table.writerow(row)
        if self._board is None:
            writer = require("tensorboardX").SummaryWriter
            self._board = writer(str(self._folder / "tensorboard"), filename_suffix=f".{os.getpid()}")
        for name in row.keys() & _SCALARS:
            self._board.add_scalar(f"{row['phase']}/{name}", row[name], row["update"])
        self._board.flush()

    def close(self) -> None:
        """Ends TensorBoard's writer."""
        if self._board:
            self._board.close()
