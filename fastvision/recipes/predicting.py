"""A trained run's answers for images without labels."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from fastvision import machine
from fastvision.datasets import ImageFiles
from fastvision.loaders import Loader
from fastvision.recipes import tables
from fastvision.recipes.classifiers import load_classifier
from fastvision.recipes.engine import Array
from fastvision.recipes.preprocessing import transform_for
from fastvision.recipes.runs import Run


class Prediction(NamedTuple):
    """An image's likeliest class."""

    path: str
    class_name: str
    probability: float


def predict(
    run: Run,
    checkpoint: Path,
    images: list[str],
    batch_size: int | None = None,
    apply_exif_orientation: bool | None = None,
) -> tuple[list[Prediction], dict[str, str]]:
    """A prediction for each image that can be read, and the error for each one that cannot, by its path.

    Args:
        run: Has the settings and classes.
        checkpoint: Has the weights.
        images: Files, and folders to search at any depth.
        batch_size: Images that the model computes at once. By default what suits its device.
        apply_exif_orientation: Whether to turn photographs upright. By default as the run did.
    """
    if apply_exif_orientation is None:
        apply_exif_orientation = bool(run.config.apply_exif_orientation)
    dataset = ImageFiles(
        images[0] if len(images) == 1 else images,
        transform_for(run.config, is_training=False),
        apply_exif_orientation=apply_exif_orientation,
    )
    classifier = load_classifier(run, checkpoint)
    loader = Loader(
        dataset,
        batch_size or classifier.batch_size,
        on_error="drop",
        max_skipped=1,
        device=classifier.loader_device,
        rank=0,
        world_size=1,
    )
    paths: list[str] = []

    def batches() -> Iterator[Array]:
        with tqdm(desc="Predicting", total=len(dataset), unit="image", delay=1, disable=None) as bar:
            for pixels, own_paths in loader:
                paths.extend(own_paths)
                bar.update(len(own_paths))
                yield pixels

    with machine.reusing_freed_memory(), _without_notes_of_skipping():
        labels, probabilities = classifier.classify(batches())
    names = [run.classes[label] for label in labels]
    errors = {dataset.path_at(index): str(error) for index, error in sorted(loader.statistics.skipped.items())}
    return [Prediction(*row) for row in zip(paths, names, probabilities, strict=True)], errors


@contextmanager
def _without_notes_of_skipping() -> Iterator[None]:
    """The loader logs each bad file by its index, and the caller lists them again by path."""

    def is_wanted(record: logging.LogRecord) -> bool:
        return not record.getMessage().startswith("Skipped sample")

    logger = logging.getLogger("fastvision")
    logger.addFilter(is_wanted)
    try:
        yield
    finally:
        logger.removeFilter(is_wanted)


def save(predictions: list[Prediction], path: Path) -> None:
    """Writes a table with the columns path, class and probability.

    Args:
        predictions: A row each.
        path: A workbook if it ends in .xlsx, and otherwise a CSV file.
    """
    header = "path", "class", "probability"
    rows = [(image, name, round(probability, 6)) for image, name, probability in predictions]
    if path.suffix.lower() == ".xlsx":
        tables.write_workbook(path, header, rows)
        return
    cells = ((tables.path_cell(image), tables.name_cell(name), probability) for image, name, probability in rows)
    tables.write_table(path, header, cells)
    if altered := sorted(filter(tables.is_altered_by_spreadsheets, {name for _, name, _ in rows})):
        warnings.warn(
            f"A spreadsheet takes the class {altered[0]} in a CSV file for a number or a date. To open the result in "
            f"one, pass -o {path.with_suffix('.xlsx')}.",
            stacklevel=1,
        )
