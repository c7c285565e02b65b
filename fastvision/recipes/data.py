"""Which samples a run trains on, and which it validates on."""

import copy
import os
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fastvision import ranks
from fastvision.datasets import ImageFolder
from fastvision.recipes import splitting
from fastvision.recipes.config import Config
from fastvision.recipes.formats import formats_in
from fastvision.recipes.inventory import Inventory, changes
from fastvision.recipes.preprocessing import transform_for
from fastvision.recipes.runs import CONFIG, Run
from fastvision.recipes.sources import Source, open_sources

_SYNTHETIC_CLASSES = 10
_CLOCK_SECONDS = 2  # the coarsest tick of a file system's clock


@dataclass(frozen=True)
class Subset:
    """Some of a dataset's samples.

    Args:
        dataset: Gives (image, class index).
        indices: Of the samples, in rising order.
        name: What to call it in messages.
    """

    dataset: Any
    indices: np.ndarray
    name: str

    def __len__(self) -> int:
        return len(self.indices)


@dataclass(frozen=True)
class Data:
    """A run's data. Synthetic data has only classes.

    Args:
        classes: Their names.
        training: With the transform that augments.
        validation: With the transform that does not.
        inventory: What the run is to record of them.
    """

    classes: list[str]
    training: Subset | None = None
    validation: Subset | None = None
    inventory: Inventory | None = None


def load(config: Config, earlier: Run | None = None) -> Data:
    """Opens and splits a recipe's data.

    Args:
        config: The recipe's settings.
        earlier: The run whose checkpoints are to be resumed or scored. Nothing that it trained on is held out.
    """
    if config.synthetic_data:
        return Data(list(map(str, range(config.num_classes or _SYNTHETIC_CLASSES))))
    sources = open_sources(config)
    if len(sources.classes) < 2:
        raise ValueError(
            f"There is only the class {sources.classes[0]} in {sources.training.name}. Make a folder for each class."
        )
    recorded = earlier.inventory() if earlier else None
    if sources.validation:
        training, validation, inventory = _as_divided(sources.training, sources.validation)
    else:
        if earlier and not recorded and config.split_by == "position":
            _check_listing_is_as_old_as(earlier, sources.training.dataset)
        seen = recorded or _seen_by_pretrained(config, sources.classes)
        training, validation, inventory = _with_held_out(config, sources.training, seen)
        if seen and config.validation and config.validation_share and not validation:
            raise ValueError(
                f"The weights were trained on all the images of {training.name} that could be held out. Give the "
                "path of data with a validation split, or pass --no-validation."
            )
    if config.validation and not validation:
        raise ValueError(
            f"validation_share={config.validation_share} holds out none of {len(training)} images. "
            "Raise it, or pass --no-validation."
        )
    if (
        recorded
        and inventory
        and not config.training
        and (change := changes(recorded.validation, inventory.validation))
    ):
        warnings.warn(f"This is not the validation data that the run had: {change}.", stacklevel=1)
    training.dataset.transform = transform_for(config, is_training=True)
    validation.dataset.transform = transform_for(config, is_training=False)
    return Data(sources.classes, training, validation, inventory)


def _seen_by_pretrained(config: Config, classes: list[str]) -> Inventory | None:
    """The data of the run that the first weights come from."""
    is_from_file = isinstance(config.pretrained, str) and config.split_by != "position"
    origin = Run.of_checkpoint(Path(str(config.pretrained))) if is_from_file else None
    if origin is None:
        return None
    if (inventory := origin.inventory()) or origin.classes != classes or origin.config.split_by != "position":
        return inventory
    try:
        return load(replace(origin.config, dataset_path=config.dataset_path, validation=False), origin).inventory
    except ValueError:
        warnings.warn(
            f"The data has changed since 0.1 began {origin.folder}, so validation may have images that its weights "
            "were trained on. Give the data a val/ folder of other images.",
            stacklevel=1,
        )
        return None


def _formats(*sources: Source) -> np.ndarray:
    return np.array(sorted({name for source in sources for name in formats_in(source.dataset)}), str)


def _as_divided(training: Source, validation: Source) -> tuple[Subset, Subset, Inventory | None]:
    def whole(source: Source) -> Subset:
        return Subset(source.dataset, np.arange(len(source.dataset)), source.name)

    inventory = None
    if ranks.current_place().rank == 0:  # it looks at every file, and only that rank records it
        inventory = Inventory(
            splitting.samples_of(training.dataset, by_content=False),
            splitting.samples_of(validation.dataset, by_content=False),
            _formats(training, validation),
        )
    return whole(training), whole(validation), inventory


def _with_held_out(config: Config, source: Source, seen: Inventory | None) -> tuple[Subset, Subset, Inventory]:
    """Samples that the weights have `seen` stay on the side that they were on."""
    samples = splitting.samples_of(source.dataset, by_content=True)
    if config.split_by == "position":
        is_held_out = splitting.held_out_by_position(len(samples), config.validation_share, config.seed)
    else:
        is_held_out = splitting.held_out_by_content(samples, config.validation_share, config.seed)
    if seen and config.validation_share and changes(seen.validation, samples[is_held_out]):
        keys = samples[:, 0]
        is_held_out |= np.isin(keys, seen.validation[:, 0])
        is_held_out &= ~np.isin(keys, seen.training[:, 0])
        names = splitting.samples_of(source.dataset, by_content=False)[:, 0]  # as data with its own splits is recorded
        is_held_out &= ~np.isin(names, seen.training[:, 0])
    training = Subset(source.dataset, np.flatnonzero(~is_held_out), source.name)
    validation = Subset(copy.copy(source.dataset), np.flatnonzero(is_held_out), f"the part held out of {source.name}")
    return training, validation, Inventory(samples[~is_held_out], samples[is_held_out], _formats(source))


def _check_listing_is_as_old_as(run: Run, dataset: Any) -> None:
    """0.1 recorded nothing of a run's data, but a folder's time shows that a file has come or gone since."""
    if not isinstance(dataset, ImageFolder):
        return
    began = (run.folder / CONFIG).stat().st_mtime
    paths = [path for path, _ in copy.copy(dataset).samples]
    folders = sorted(set(map(os.path.dirname, paths)))
    changed = [folder for folder in folders if os.path.getmtime(folder) > began + _CLOCK_SECONDS]
    if changed and any(os.path.getctime(path) <= began for path in paths):  # else all of it has been copied since
        raise ValueError(
            f"{changed[0]} has changed since 0.1 began {run.folder}, and an image more or less would move training "
            f"images into its validation. If it has the same images as then, run: touch {run.folder / CONFIG}. "
            "Otherwise choose another --output-dir."
        )
