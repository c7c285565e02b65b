"""TFRecord shards."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from fastvision.datasets import records
from fastvision.datasets.shards import NO_LABEL, ShardedDataset, Shards, find_shards, refuse_compressed
from fastvision.datasets.storage import File, Options
from fastvision.datasets.vision import Transform
from fastvision.image import decode_image

IMAGE_KEY, IMAGENET_LABEL_KEY = "image/encoded", "image/class/label"
ROW = np.dtype([("offset", "<i8"), ("size", "<u4"), ("checksum", "<u4")])
USUAL_NAME = r".*(-\d+-of-\d+|\.tfrec(ords?)?)"


class TFRecordDataset(ShardedDataset):
    """Images in `tf.train.Example` records, in any order and without TensorFlow. A sample is (image, label).

    Args:
        shards: A file, folder, pattern (with * or {000..099}) or URL, or a list of them.
        transform: Takes a PIL image, and returns what the sample holds in its place.
        target_transform: Takes the label, and returns what the sample holds in its place.
        image_key: The feature that holds the image file's bytes.
        label_key: The feature that holds the label. One with several values is an array. With None every label is -1.
        first_label: The stored number of class 0: by default 1 under ImageNet's key, and 0 under any other.
        apply_exif_orientation: Whether to turn photographs upright, as their EXIF tag says.
        storage_options: Passed to fsspec for a URL, such as credentials.
    """

    def __init__(
        self,
        shards: Shards,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        *,
        image_key: str = IMAGE_KEY,
        label_key: str | None = IMAGENET_LABEL_KEY,
        first_label: int | None = None,
        apply_exif_orientation: bool = False,
        storage_options: Options = None,
    ) -> None:
        super().__init__(shards, transform=transform, target_transform=target_transform)
        self.image_key, self.label_key, self.apply_exif_orientation = image_key, label_key, apply_exif_orientation
        self.first_label = int(label_key == IMAGENET_LABEL_KEY) if first_label is None else first_label
        self._open(find_shards(shards, storage_options, USUAL_NAME), storage_options, ROW, None)

    def _scan(self, file: File) -> Iterable[tuple[int, ...]]:
        try:
            yield from records.scan(file)
        except OSError:
            refuse_compressed(file)
            raise

    def _sample(self, file: File, row: tuple[int, ...]) -> tuple[Any, Any]:
        features, name = records.read_features(file, *row), f"the record at offset {row[0]} of {file.name}"
        images = _feature(features, "image_key", self.image_key, name).bytes_list.value
        if len(images) != 1:
            raise ValueError(f"image_key={self.image_key!r} does not hold one encoded image in {name}")
        return decode_image(images[0], name), self._label(features, name)

    def _target(self, file: File, row: tuple[int, ...]) -> Any:
        return self._label(records.read_features(file, *row), f"the record at offset {row[0]} of {file.name}")

    def _label(self, features: Mapping[str, Any], name: str) -> Any:
        if self.label_key is None:
            return NO_LABEL
        feature = _feature(features, "label_key", self.label_key, name)
        values = list(records.values_of(feature))
        if self.first_label and feature.int64_list.value:
            if min(values) < self.first_label:
                raise ValueError(
                    f"The label of {name} is {min(values)}, but labels are taken to start at {self.first_label}. "
                    f"If they start at {min(values)}, pass first_label={min(values)}."
                )
            values = [value - self.first_label for value in values]
        return values[0] if len(values) == 1 else values if feature.bytes_list.value else np.array(values)


def _feature(features: Mapping[str, Any], argument: str, key: str, name: str) -> Any:
    if key not in features:
        raise ValueError(f"{argument}={key!r} is not in {name}. Pass one of its keys: {', '.join(sorted(features))}")
    return features[key]
