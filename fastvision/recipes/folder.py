"""The folder of a run: its configuration, class names, checkpoints and logs."""

import csv
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fastvision.frameworks import require
from fastvision.recipes.config import Config, read_yaml, resolved
from fastvision.saving import locked, write_whole

CONFIG, CLASSES, LOG, CHECKPOINTS = "config.yaml", "classes.json", "log.csv", "checkpoints"
ENDINGS = {"torch": ".pt", "tensorflow": ".npz"}
COLUMNS = "phase", "update", "epoch", "loss", "accuracy", "learning_rate", "images_per_second", "data_wait_share"
# What a resumed run may change.
_FREE = {"max_updates", "validation", "logs_per_epoch", "checkpoints_per_epoch", "output_dir", "dataset_path"}


def checkpoints_in(folder: str | Path, framework: str) -> list[Path]:
    """Oldest first. `folder` is a run's, or its folder of checkpoints."""
    found = [path for place in ("", f"{CHECKPOINTS}/") for path in Path(folder).glob(f"{place}*{ENDINGS[framework]}")]
    return sorted(found, key=lambda path: (list(map(int, re.findall(r"\d+", path.stem))), path.name))


def checkpoint_path(config: Config, update: int) -> Path:
    return Path(str(config.output_dir), CHECKPOINTS, f"update-{update:07}{ENDINGS[config.framework]}")


def read_run(folder: Path) -> tuple[Config, list[str]]:
    if not (folder / CONFIG).is_file():
        raise FileNotFoundError(f"{folder} is not the folder of a run: it has no {CONFIG}")
    try:
        return resolved(read_yaml(folder / CONFIG)), json.loads((folder / CLASSES).read_bytes())
    except json.JSONDecodeError as error:
        raise ValueError(f"Cannot read {folder / CLASSES}: {error}") from None


def check_classes(folder: Path, classes: list[str]) -> None:
    """Against those of the run that the folder is or belongs to."""
    for run in (place for place in (folder, folder.parent) if (place / CONFIG).is_file()):
        if (trained := read_run(run)[1]) != classes:
            differing = sorted(set(trained) ^ set(classes))[:3]
            raise ValueError(
                f"{run} has {len(trained)} classes and this data {len(classes)}; they differ in {differing}"
            )
        return


@contextmanager
def claimed(config: Config, classes: list[str]) -> Iterator[None]:
    """A new folder, or one with this very run."""
    folder = Path(str(config.output_dir))
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder, "run"):
        if (folder / CONFIG).exists():
            earlier = vars(read_run(folder)[0])
            changed = [name for name, value in vars(config).items() if name not in _FREE and earlier[name] != value]
            if changed:
                raise FileExistsError(
                    f"{folder} holds a run with {changed[0]}={earlier[changed[0]]}. Choose another --output-dir."
                )
            check_classes(folder, classes)
        elif other := next(folder.iterdir(), None):
            raise FileExistsError(f"{folder} holds other files, such as {other.name}. Choose another --output-dir.")
        else:
            write_whole(folder / CLASSES, json.dumps(classes).encode())
            write_whole(folder / CONFIG, config.as_yaml().encode(), durable=True)
        try:
            yield
        except Exception:
            # A run that failed before it began, say on a model's name, must not keep its corrected self out.
            if {path.name for path in folder.iterdir()} == {CONFIG, CLASSES}:
                (folder / CONFIG).unlink()
                (folder / CLASSES).unlink()
            raise


class Log:
    """Rows go to a CSV file and to TensorBoard. A resumed run appends, so it repeats what followed its checkpoint."""

    def __init__(self, folder: str | None) -> None:
        self._folder = folder
        self._board: Any = None

    def write(self, row: dict[str, Any]) -> None:
        if not self._folder:
            return
        with open(os.path.join(self._folder, LOG), "a", newline="") as file:
            table = csv.DictWriter(file, COLUMNS)
            if not file.tell():
                table.writeheader()
            table.writerow(row)
        if self._board is None:
            board = os.path.join(self._folder, "tensorboard")
            self._board = require("tensorboardX").SummaryWriter(board, filename_suffix=f".{os.getpid()}")
        for name in row.keys() & COLUMNS[3:]:
            self._board.add_scalar(f"{row['phase']}/{name}", row[name], row["update"])
        self._board.flush()

    def close(self) -> None:
        if self._board:
            self._board.close()
