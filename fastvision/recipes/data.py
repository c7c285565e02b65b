"""Which samples a run trains on, and which it validates on."""

import copy
import os
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastvision.datasets import ImageFolder
from fastvision.recipes import splitting
from fastvision.recipes.config import Config
from fastvision.recipes.formats import formats_in
from fastvision.recipes.inventory import Inventory, changes
from fastvision.recipes.preprocessing import transform_for
from fastvision.recipes.runs import CONFIG, Run
from fastvision.recipes.sources import Source, Sources, open_sources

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
        data = _as_divided(sources, sources.validation)
    else:
        if earlier and not recorded and config.split_by == "position":
            _check_listing_is_as_old_as(earlier, sources.training.dataset)
        data = _with_held_out(config, sources, None if config.training else recorded)
    assert data.training is not None and data.validation is not None and data.inventory
    if config.validation and not data.validation:
        raise ValueError(
            f"validation_share={config.validation_share} holds out none of {len(data.training)} images. "
            "Raise it, or pass --no-validation."
        )
    if recorded and not config.training and (change := changes(recorded.validation, data.inventory.validation)):
        warnings.warn(f"This is not the validation data that the run had: {change}.", stacklevel=1)
    data.training.dataset.transform = transform_for(config, is_training=True)
    data.validation.dataset.transform = transform_for(config, is_training=False)
    return data


def _formats(*sources: Source) -> np.ndarray:
    return np.array(sorted({name for source in sources for name in formats_in(source.dataset)}), str)


def _as_divided(sources: Sources, validation: Source) -> Data:
    both = sources.training, validation
    subsets = [Subset(source.dataset, np.arange(len(source.dataset)), source.name) for source in both]
    samples = [splitting.samples_of(source.dataset, by_content=False) for source in both]
    return Data(sources.classes, subsets[0], subsets[1], Inventory(samples[0], samples[1], _formats(*both)))


def _with_held_out(config: Config, sources: Sources, trained_on: Inventory | None) -> Data:
    source, share = sources.training, config.validation_share
    samples = splitting.samples_of(source.dataset, by_content=True)
    if config.split_by == "position":
        is_held_out = splitting.held_out_by_position(len(samples), share, config.seed)
    else:
        is_held_out = splitting.held_out_by_content(samples, share, config.seed)
    if trained_on and changes(trained_on.validation, samples[is_held_out]):
        keys = samples[:, 0]
        is_held_out &= ~np.isin(keys, trained_on.training[:, 0])
        is_held_out |= np.isin(keys, trained_on.validation[:, 0])
    training = Subset(source.dataset, np.flatnonzero(~is_held_out), source.name)
    name = f"the part held out of {source.name}"
    validation = Subset(copy.copy(source.dataset), np.flatnonzero(is_held_out), name)
    inventory = Inventory(samples[~is_held_out], samples[is_held_out], _formats(source))
    return Data(sources.classes, training, validation, inventory)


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
