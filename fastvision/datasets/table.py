"""Images whose labels are in a table."""

import functools
import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np

from fastvision.checks import check_choice
from fastvision.datasets.listing import Listing
from fastvision.datasets.shards import NO_LABEL
from fastvision.datasets.table_cells import Column, ColumnKey, DataFrame, Wanted, csv_columns, frame_columns
from fastvision.datasets.table_labels import Labels, LabelType, labels_of
from fastvision.datasets.table_paths import paths_of
from fastvision.datasets.vision import PathLike, Transform, VisionDataset
from fastvision.image import open_image


class ImageTable(VisionDataset):
    """Images that a CSV file or a data frame lists, with their labels. A sample is (image, label).

    Names of classes become their indices in sorted order, and true or yes becomes 1. Numbers stay as they are: ints
    if all of the column's are whole, and otherwise floats. A missing file or label, or a value that could be read in
    two ways, raises here with its line.

    Args:
        table: The path of a CSV file, with commas, semicolons, tabs or bars between its cells; or a pandas or Polars
            data frame, an Arrow table, or a mapping from each column's name to its values.
        root: The folder that the table's paths start from. By default the CSV file's, or the current one.
        transform: Takes a PIL image, and returns what the sample holds in its place.
        target_transform: Takes the label, and returns what the sample holds in its place.
        path_column: The name or position of the column of paths, which may lack their ending. By default the one called
            path, file, image or the like. If all columns are given by position, the CSV file has no header.
        label_column: The name or position of the column of labels. By default the one called label, class, target or
            category, or else the only other one. A list gives an array with a value for each: int64 if all are whole,
            and otherwise float32. With an empty list every label is -1.
        label_type: `str` takes labels as names of classes, even if they look like numbers. `int` and `float` demand
            numbers, and give that type. A mapping gives a type for each column that it names.
        class_to_idx: The classes to use, so that a table that lacks one keeps the training labels. For a list of
            columns, a mapping from each one's name to its classes.
        decimal: The decimal mark, for a table in which 1,234 or 1.234 could be read in two ways.
        encoding: The CSV file's.
        apply_exif_orientation: Whether to turn photographs upright, as their EXIF tag says.

    Attributes:
        classes: The names of the classes, in the order of their indices. For a list of columns, the columns' names.
        class_to_idx: Each class's index, in the form of the argument.
    """

    def __init__(
        self,
        table: PathLike | DataFrame,
        root: PathLike | None = None,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        *,
        path_column: ColumnKey | None = None,
        label_column: ColumnKey | Iterable[ColumnKey] | None = None,
        label_type: LabelType | Mapping[str, LabelType] = None,
        class_to_idx: Mapping[str, int] | Mapping[str, Mapping[str, int]] | None = None,
        decimal: Literal[".", ","] | None = None,
        encoding: str = "utf-8-sig",
        apply_exif_orientation: bool = False,
    ) -> None:
        check_choice("decimal", decimal, (None, ".", ","))
        if label_column is None or isinstance(label_column, str | int):
            is_list, wanted = False, Wanted(path_column, None if label_column is None else [label_column])
        else:
            is_list, wanted = True, Wanted(path_column, list(label_column))
        if isinstance(table, str | os.PathLike):
            file = os.path.expanduser(table)
            paths, *columns = csv_columns(file, encoding, wanted)
            root = os.path.dirname(file) if root is None else root
        else:
            paths, *columns = frame_columns(table, wanted)
        if not paths.cells:
            raise ValueError(f"The table has no rows under {paths.name!r}")
        super().__init__(os.path.expanduser(root or ""), transform=transform, target_transform=target_transform)
        self.apply_exif_orientation = apply_exif_orientation
        self._files = Listing.of_paths(paths_of(paths, self.root))
        names = [column.name for column in columns]
        known: dict[str, Any] = _for_each(names, "class_to_idx", class_to_idx) if is_list else {names[0]: class_to_idx}
        types = _for_each(names, "label_type", label_type)
        for column_type in types.values():
            check_choice("label_type", column_type, (None, str, int, float))
        labels = [labels_of(column, types[column.name], known[column.name], decimal) for column in columns]
        self.class_to_idx: dict[str, Any]
        if is_list:
            self._keep_several(columns, labels)
        else:
            self._labels, self.class_to_idx = labels[0]
            self.classes = sorted(self.class_to_idx, key=self.class_to_idx.__getitem__)

    def _keep_several(self, columns: list[Column], labels: list[Labels]) -> None:
        self.classes = [column.name for column in columns]
        self.class_to_idx = {name: own.class_to_idx for name, own in zip(self.classes, labels, strict=True)}
        values = np.stack([own.values for own in labels], 1) if labels else np.full(len(self), NO_LABEL)
        self._labels = values.astype(np.float32) if values.dtype.kind == "f" else values

    @property
    def paths(self) -> list[str]:
        """Each sample's path, in a new list."""
        return [path for path, _ in self._files]

    def path_at(self, index: int) -> str:
        """The path of the sample at `index`, without reading its file."""
        return self._files[index][0]

    @functools.cached_property
    def targets(self) -> list[Any]:
        """Each sample's label. Changing the list does not change the samples."""
        return self._labels.tolist()

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        label = self._labels.item(index) if self._labels.ndim == 1 else self._labels[index].copy()
        return self.apply_transforms(open_image(self.path_at(index)), label)


def _for_each(columns: list[str], argument: str, value: Any) -> dict[str, Any]:
    """An argument that is a mapping by column, or one value for all."""
    if not isinstance(value, Mapping):
        return dict.fromkeys(columns, value)
    if unknown := [name for name in value if name not in columns]:
        raise ValueError(f"{argument} names {unknown[0]!r}, but its keys must be label columns: {', '.join(columns)}")
    return {name: value.get(name) for name in columns}
