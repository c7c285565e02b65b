"""A streaming Hugging Face dataset."""

import importlib.util
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from fastvision import ranks
from fastvision.datasets.huggingface_rows import RowReader, undecoded
from fastvision.datasets.segmentation import MaskHandling
from fastvision.datasets.vision import Transform
from fastvision.frameworks import require

_HAS_TORCH = importlib.util.find_spec("torch") is not None
if TYPE_CHECKING or _HAS_TORCH:
    from torch.utils.data import IterableDataset  # DataLoader knows a stream by this base alone
else:
    IterableDataset = object


class HuggingFaceStream(MaskHandling, IterableDataset):
    """What `from_huggingface` gives for a `datasets.IterableDataset`. It yields (image, label).

    Hugging Face deals the stream's shards to a loader's workers, so at most `num_shards` of them have work.

    Args:
        dataset: The Hugging Face stream.
        reader: Makes an image and a label of a row.
        transform: Takes a PIL image, and returns what the sample holds in its place.
        target_transform: Takes the label, and returns what the sample holds in its place.
        transforms: Takes an image and its label, and returns both. It excludes the two before it.
        split_by_rank: Whether each rank of a distributed job gets its own part.

    Attributes:
        classes: The names of a `ClassLabel` column's classes. It is empty for any other label.
        class_to_idx: Each class's index.
        splits_by_rank: Whether it takes the part of the rank that the job gives this process.
        shards_itself: Tells the Loader that the stream divides itself among ranks and workers. Without torch, Hugging
            Face cannot see workers, and dividing is left to the Loader.
    """

    shards_itself = _HAS_TORCH

    def __init__(
        self,
        dataset: Any,
        reader: RowReader,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        transforms: Transform | None = None,
        *,
        split_by_rank: bool = True,
    ) -> None:
        super().__init__(None, transforms, transform, target_transform)
        self._stream, self._reader = dataset, reader
        is_split = getattr(dataset, "_distributed", None) is not None  # it has no public name
        self.splits_by_rank = split_by_rank and self.shards_itself and not is_split
        self._rank_of_parent = 0, 1
        self.classes = reader.classes
        self.class_to_idx = {name: index for index, name in enumerate(self.classes)}

    def set_epoch(self, epoch: int) -> None:
        """Reshuffles a shuffled stream for `epoch`. It is the Hugging Face stream's own `set_epoch`."""
        self._stream.set_epoch(epoch)

    def _rank(self) -> tuple[int, int]:
        rank, world_size = ranks.current_place()
        return (rank, world_size) if world_size > 1 else self._rank_of_parent

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_rank_of_parent": self._rank()}  # a spawned worker is in no process group

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        rows = undecoded(self._stream, self._reader.columns)
        rank, world_size = self._rank()
        if self.splits_by_rank and world_size > 1:
            rows = require("datasets.distributed").split_dataset_by_node(rows, rank, world_size)
        rows.set_epoch(self._stream.epoch)
        for index, row in enumerate(rows):
            yield self.apply_transforms(self._reader.image(row, index), self._reader.label(row, index))
