"""What `read_layout` finds: the splits of a dataset, each ready to open."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from fastvision.datasets import packed
from fastvision.datasets.files import ImageFiles
from fastvision.datasets.folder import ImageFolder
from fastvision.datasets.listing import Extensions
from fastvision.datasets.segmentation import SegmentationImageFolder
from fastvision.datasets.storage import is_url
from fastvision.datasets.tar import TarDataset
from fastvision.datasets.tfrecord import TFRecordDataset
from fastvision.datasets.vision import Transform, VisionDataset

Kind = Literal["classes", "flat", "masks", "pack", "tar", "tfrecord"]


@dataclass(frozen=True)
class Split:
    """One part of a dataset.

    Args:
        name: "train", "val" or "test", whatever its folder is called; or "all" if the data is not divided.
        kind: "classes" for a folder with a folder for each class, "flat" for images without labels, "masks" for images
            with masks, "pack", "tar" or "tfrecord".
        location: The folder, below any wrapper folders; or the file, pattern or URL that was given.
        parts: The shards, if they were found in a folder; or the folder of images and the folder of masks.
    """

    name: str
    kind: Kind
    location: str
    parts: tuple[str, ...] = ()

    @property
    def has_labels(self) -> bool:
        """False for images alone, and for a local pack of them."""
        if self.kind == "pack" and not is_url(self.location):
            return packed.has_targets(self.location)
        return self.kind != "flat"

    def open(
        self,
        transform: Transform | None = None,
        *,
        apply_exif_orientation: bool | None = None,
        class_to_idx: Mapping[str, int] | None = None,
        allow_empty: bool = False,
        extensions: Extensions | None = None,
    ) -> VisionDataset:
        """The dataset of the class that reads this kind.

        Args:
            transform: Takes a PIL image, and returns what the sample holds in its place.
            apply_exif_orientation: Whether to turn photographs upright. By default no, or what a pack says.
            class_to_idx: For a folder of classes, the labels to use: pass the training set's. Other kinds ignore it.
            allow_empty: For a folder of classes, whether a class may have no image.
            extensions: For a folder of classes, the endings to list instead of `ImageFolder`'s.
        """
        options: dict[str, Any] = {"transform": transform}
        if apply_exif_orientation is not None:
            options["apply_exif_orientation"] = apply_exif_orientation
        match self.kind:
            case "classes":
                return ImageFolder(
                    self.location, class_to_idx=class_to_idx, allow_empty=allow_empty, extensions=extensions, **options
                )
            case "flat":
                return ImageFiles(self.location, **options)
            case "masks":
                images, masks = self.parts
                return SegmentationImageFolder(images, masks, **options)
            case "pack":
                return packed.PackedDataset(self.location, **options)
            case "tar":
                return TarDataset(self.parts or self.location, **options)
            case "tfrecord":
                return TFRecordDataset(self.parts or self.location, **options)


@dataclass(frozen=True)
class Layout:
    """How a dataset lies on disk.

    Args:
        splits: The splits by name, in the order "train", "val", "test"; or only "all".
        left_out: The images, and the folders or shards of images, that belong to no split or class.
    """

    splits: Mapping[str, Split]
    left_out: tuple[str, ...] = ()

    def open(self, *, apply_exif_orientation: bool | None = None) -> dict[str, VisionDataset]:
        """Each split's dataset, by name. Folders of classes all get the first one's labels.

        Args:
            apply_exif_orientation: Whether to turn photographs upright. By default no, or what a pack says.
        """
        datasets, class_to_idx = {}, None
        for name, split in self.splits.items():
            datasets[name] = split.open(apply_exif_orientation=apply_exif_orientation, class_to_idx=class_to_idx)
            class_to_idx = class_to_idx or getattr(datasets[name], "class_to_idx", None) or None
        return datasets

    @property
    def training(self) -> Split:
        """The split to train on: the first."""
        return next(iter(self.splits.values()))

    @property
    def validation(self) -> Split | None:
        """The split to validate on: the next one that has labels, if any."""
        return next((split for split in list(self.splits.values())[1:] if split.has_labels), None)
