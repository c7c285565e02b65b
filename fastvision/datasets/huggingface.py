"""Hugging Face datasets, with their images' bytes decoded here instead of by Pillow."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, overload

from fastvision.datasets.huggingface_rows import RowReader, undecoded
from fastvision.datasets.segmentation import MaskedDataset
from fastvision.datasets.vision import Indexed, Transform
from fastvision.frameworks import loaded

if TYPE_CHECKING:
    from fastvision.datasets.huggingface_stream import HuggingFaceStream


class StreamedRows(Protocol):
    """A `datasets.IterableDataset`."""

    def __iter__(self) -> Iterator[Any]: ...

    def set_epoch(self, epoch: int) -> None:
        """Reshuffles it for `epoch`."""


class HuggingFaceDataset(MaskedDataset):
    """What `from_huggingface` gives for a `datasets.Dataset`. A sample is (image, label).

    Args:
        dataset: The Hugging Face dataset.
        reader: Makes an image and a label of a row.
        transform: Takes a PIL image, and returns what the sample holds in its place.
        target_transform: Takes the label, and returns what the sample holds in its place.
        transforms: Takes an image and its label, and returns both. It excludes the two before it.

    Attributes:
        classes: The names of a `ClassLabel` column's classes. It is empty for any other label.
        class_to_idx: Each class's index.
    """

    def __init__(
        self,
        dataset: Indexed,
        reader: RowReader,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        transforms: Transform | None = None,
    ) -> None:
        super().__init__(None, transforms, transform, target_transform)
        self._reader, self._rows = reader, undecoded(dataset, reader.columns)
        self.classes = reader.classes
        self.class_to_idx = {name: index for index, name in enumerate(self.classes)}

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        row = self._rows[index.__index__()]
        return self.apply_transforms(self._reader.image(row, index), self._reader.label(row, index))

    @functools.cached_property
    def targets(self) -> list[Any]:
        """Each sample's label, read on first use and without the images."""
        rows = self._rows.remove_columns(self._reader.image_column) if self._reader.label_columns else [{}] * len(self)
        return [self._reader.label(row, index) for index, row in enumerate(rows)]


@overload
def from_huggingface(
    dataset: StreamedRows,
    transform: Transform | None = None,
    target_transform: Transform | None = None,
    transforms: Transform | None = None,
    *,
    image_column: str | None = None,
    label_column: str | Sequence[str] | None = None,
    apply_exif_orientation: bool = True,
    split_by_rank: bool = True,
) -> "HuggingFaceStream":
    """A streaming Hugging Face dataset on the fast path. It yields (image, label)."""


@overload
def from_huggingface(
    dataset: Indexed,
    transform: Transform | None = None,
    target_transform: Transform | None = None,
    transforms: Transform | None = None,
    *,
    image_column: str | None = None,
    label_column: str | Sequence[str] | None = None,
    apply_exif_orientation: bool = True,
    split_by_rank: bool = True,
) -> HuggingFaceDataset:
    """A Hugging Face dataset on the fast path. A sample is (image, label)."""


def from_huggingface(
    dataset: Any,
    transform: Transform | None = None,
    target_transform: Transform | None = None,
    transforms: Transform | None = None,
    *,
    image_column: str | None = None,
    label_column: str | Sequence[str] | None = None,
    apply_exif_orientation: bool = True,
    split_by_rank: bool = True,
) -> "HuggingFaceDataset | HuggingFaceStream":
    """A Hugging Face dataset on the fast path. A sample is (image, label), and the image is `row[...].convert("RGB")`.

    The dataset itself is not changed. An image column with a `mode` keeps it.

    Args:
        dataset: One split: a `datasets.Dataset`, or with `streaming=True` a `datasets.IterableDataset`.
        transform: Takes a PIL image, and returns what the sample holds in its place.
        target_transform: Takes the label, and returns what the sample holds in its place.
        transforms: Takes an image and its label, and returns both. It excludes the two before it.
        image_column: The column of images, of their files' bytes or of their paths. By default the only `Image` column.
        label_column: The column of labels, in which images are masks. By default the one called label or labels, or
            else the only `ClassLabel` column. A list gives a tuple of labels, and an empty one makes every label -1.
        apply_exif_orientation: Whether to turn photographs upright, as Hugging Face does.
        split_by_rank: Whether a stream gives each rank of a distributed job its own part, as `split_dataset_by_node`
            does. One that has already been split is not split again.
    """
    library = loaded("datasets")
    if isinstance(dataset, Mapping):
        raise TypeError(f"Pass one split, such as dataset[{next(iter(dataset), 'train')!r}], not all of {[*dataset]}")
    if not hasattr(library, "IterableDataset") or not isinstance(dataset, library.Dataset | library.IterableDataset):
        raise TypeError(f"Expected a Hugging Face Dataset or IterableDataset, but got a {type(dataset).__name__}")
    reader = RowReader(dataset, image_column, label_column)
    adapted: HuggingFaceDataset | HuggingFaceStream
    if isinstance(dataset, library.Dataset):
        if dataset.format["type"] == "custom":
            raise ValueError(
                "The dataset has a transform of its own, which would be skipped. Pass dataset.with_format(None), and "
                "give the steps for one image as transform."
            )
        adapted = HuggingFaceDataset(dataset, reader, transform, target_transform, transforms)
    else:
        from fastvision.datasets import huggingface_stream  # which imports torch

        adapted = huggingface_stream.HuggingFaceStream(
            dataset, reader, transform, target_transform, transforms, split_by_rank=split_by_rank
        )
    adapted.apply_exif_orientation = apply_exif_orientation
    return adapted
