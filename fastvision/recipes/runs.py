"""The folder of a run: its settings, class names, checkpoints and what it knows of its data."""

import json
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from fastvision.recipes.config import Config, read_yaml, resolved
from fastvision.recipes.inventory import Inventory, changes
from fastvision.recipes.scores import Scores
from fastvision.saving import locked, remove_leftovers, write_whole

CONFIG = "config.yaml"

_CLASSES, _INVENTORY, _CHECKPOINTS = "classes.json", "data.npz", "checkpoints"
_BEST, _BEST_SCORE, _BEST_CLASSES = "best", "best.json", "best-classes.csv"
_ENDINGS = {"torch": ".pt", "tensorflow": ".npz"}
# What a run did if its settings do not say, as those of 0.1 do not.
_UNSTATED = {"apply_exif_orientation": False, "split_by": "position"}
# What a resumed run may change. It may also raise num_epochs.
_FREE = {"max_updates", "validation", "logs_per_epoch", "checkpoints_per_epoch"}
_FREE |= {"output_dir", "dataset_path", "layout", "labels_file"}


class Best(NamedTuple):
    """A checkpoint's update, and its scores in validation."""

    update: int
    accuracy: float
    loss: float

    def beats(self, other: "Best | None") -> bool:
        """Whether the accuracy is higher, or the same with a lower loss.

        Args:
            other: The best so far, if there is one.
        """
        return other is None or (self.accuracy, -self.loss) > (other.accuracy, -other.loss)


def checkpoints_in(folder: Path, framework: str) -> list[Path]:
    """The checkpoints in a folder, oldest first, without the copy of the best.

    Args:
        folder: A run's, or any folder of checkpoints.
        framework: "torch" or "tensorflow".
    """
    pattern = f"*{_ENDINGS[framework]}"
    found = [*folder.glob(pattern), *(folder / _CHECKPOINTS).glob(pattern)]
    if (folder / CONFIG).is_file():
        found = [path for path in found if path.stem != _BEST and path.name != _INVENTORY]
    return sorted(found, key=lambda path: (list(map(int, re.findall(r"\d+", path.stem))), path.name))


@dataclass(frozen=True)
class Run:
    """A recipe's run.

    Args:
        folder: Where its files are.
        config: Its settings.
        classes: The names of the model's outputs.
    """

    folder: Path
    config: Config
    classes: list[str]

    @classmethod
    def read(cls, folder: Path) -> "Run":
        """The run that `fastvision train` began.

        Args:
            folder: Its --output-dir.
        """
        if not (folder / CONFIG).is_file():
            raise FileNotFoundError(
                f"{folder} is not the folder of a run: it has no {CONFIG}. Give the --output-dir of `fastvision train`."
            )
        try:
            classes = json.loads((folder / _CLASSES).read_bytes())
        except ValueError as error:
            raise ValueError(f"Cannot read {folder / _CLASSES}: {error}") from None
        return cls(folder, resolved(_UNSTATED | read_yaml(folder / CONFIG)), classes)

    @classmethod
    def of_checkpoint(cls, path: Path) -> "Run | None":
        """The run in whose folder a checkpoint lies, if any.

        Args:
            path: The checkpoint.
        """
        folders = (
            folder for folder in path.parents[:2] if (folder / CONFIG).is_file() and (folder / _CLASSES).is_file()
        )
        return next(map(cls.read, folders), None)

    def inventory(self) -> Inventory | None:
        """The record of its data. Synthetic data has none, nor has a run that only 0.1 has trained."""
        path = self.folder / _INVENTORY
        return Inventory.load(path) if path.exists() else None

    def checkpoints(self) -> list[Path]:
        """Those that training can resume from, oldest first."""
        return checkpoints_in(self.folder, self.config.framework)

    def checkpoint_path(self, update: int) -> Path:
        """Where a checkpoint goes.

        Args:
            update: How many have been made.
        """
        return self.folder / _CHECKPOINTS / f"update-{update:07}{_ENDINGS[self.config.framework]}"

    @property
    def best_path(self) -> Path:
        """Where the checkpoint that validated best goes."""
        return self.folder / f"{_BEST}{_ENDINGS[self.config.framework]}"

    def best(self) -> Best | None:
        """The scores of the checkpoint at `best_path`, if there is one."""
        path = self.folder / _BEST_SCORE
        if not (path.exists() and self.best_path.exists()):
            return None
        try:
            return Best(**json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise ValueError(f"Cannot read {path}: {error}. Delete it.") from None

    def record_best(self, best: Best, scores: Scores) -> None:
        """Notes how the checkpoint that is now at `best_path` validated.

        Args:
            best: Its update and overall scores.
            scores: Those of each class.
        """
        scores.save(self.folder / _BEST_CLASSES, self.classes)
        write_whole(self.folder / _BEST_SCORE, json.dumps(best._asdict()).encode(), durable=True)

    def chosen_checkpoint(self, asked: Path | None) -> Path:
        """The checkpoint to export or to predict with.

        Args:
            asked: The user's choice. Without one it is the best, or the latest if the run was not validated.
        """
        if asked is not None:
            if not asked.is_file():
                raise FileNotFoundError(f"There is no checkpoint {asked}")
            return asked
        if self.best():
            return self.best_path
        if checkpoints := self.checkpoints():
            return checkpoints[-1]
        raise FileNotFoundError(f"There is no checkpoint in {self.folder}. Train it first.")

    def check_classes(self, classes: list[str]) -> None:
        """Raises unless the data's classes are the model's.

        Args:
            classes: The data's.
        """
        if classes != self.classes:
            differing = sorted(set(self.classes) ^ set(classes))[:3] or "their order"
            raise ValueError(
                f"{self.folder} has {len(self.classes)} classes and this data {len(classes)}; "
                f"they differ in {differing}"
            )

    @contextmanager
    def claimed(self, inventory: Inventory | None) -> Iterator[None]:
        """Holds the folder for training. It must be new or empty, or hold this very run.

        Args:
            inventory: Of the data that is about to be trained on, unless that is synthetic.
        """
        self.folder.mkdir(parents=True, exist_ok=True)
        own_files = {self.folder / name for name in (CONFIG, _CLASSES, _INVENTORY)}
        with locked(self.folder, "run"):
            if (self.folder / CONFIG).exists():
                self._take_over(Run.read(self.folder), inventory)
            else:
                self._check_is_unused()
            write_whole(self.folder / _CLASSES, self._classes_json())
            write_whole(self.folder / CONFIG, self.config.as_yaml().encode(), durable=True)
            if inventory:
                inventory.save(self.folder / _INVENTORY)
            try:
                yield
            except BaseException:
                # A run that failed before it began, say on a model's name, must not keep its corrected self out.
                if set(self.folder.iterdir()) <= own_files:
                    for path in own_files:
                        path.unlink(missing_ok=True)
                raise

    def _classes_json(self) -> bytes:
        return json.dumps(self.classes).encode()

    def _check_is_unused(self) -> None:
        """A start that was killed may have left an unfinished file, or just the classes."""
        remove_leftovers(self.folder)
        for path in self.folder.iterdir():
            if path.name != _CLASSES or path.read_bytes() != self._classes_json():
                raise FileExistsError(
                    f"{self.folder} holds other files, such as {path.name}. Choose another --output-dir."
                )

    def _take_over(self, earlier: "Run", inventory: Inventory | None) -> None:
        self._check_settings(earlier.config)
        is_best_stale = not self.config.validation  # as later checkpoints will not be compared with it
        if earlier.checkpoints():
            earlier.check_classes(self.classes)
            if inventory and (recorded := earlier.inventory()):
                self._check_training_data(recorded, inventory, earlier.chosen_checkpoint(None))
                if change := changes(recorded.validation, inventory.validation):
                    warnings.warn(f"The validation data has changed: {change}. The best is chosen anew.", stacklevel=1)
                    is_best_stale = True
        else:
            is_best_stale = True
        if is_best_stale:
            (self.folder / _BEST_SCORE).unlink(missing_ok=True)

    def _check_settings(self, earlier: Config) -> None:
        for name, before in vars(earlier).items():
            now = getattr(self.config, name)
            is_extension = name == "num_epochs" and now > before
            if now != before and name not in _FREE and not is_extension:
                raise FileExistsError(f"{self.folder} holds a run with {name}={before}. Choose another --output-dir.")

    def _check_training_data(self, recorded: Inventory, inventory: Inventory, checkpoint: Path) -> None:
        if change := changes(recorded.training, inventory.training):
            raise ValueError(
                f"The training data has changed since {self.folder} began: {change}. Undo that, or choose another "
                f"--output-dir, with --pretrained {checkpoint} to start from this run's weights."
            )
