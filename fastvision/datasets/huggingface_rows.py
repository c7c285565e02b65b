"""From a row of a Hugging Face dataset to a deferred image and its label."""

from collections.abc import Mapping, Sequence
from typing import Any

from PIL import Image

from fastvision.datasets.remote import is_url, shown
from fastvision.datasets.shards import NO_LABEL
from fastvision.frameworks import require
from fastvision.image import _native, decode_image, decode_mask, defer


def undecoded(dataset: Any, columns: Sequence[str]) -> Any:
    """A view of the Hugging Face `dataset` that gives just the `columns`, with files in place of decoded images."""
    library = require("datasets")
    rows = dataset.with_format(None).select_columns(list(dict.fromkeys(columns)))
    for name, feature in list((rows.features or {}).items()):
        if isinstance(feature, library.Image):
            rows = rows.cast_column(name, library.Image(decode=False))
    return rows


class RowReader:
    """Knows which columns hold the image and the label.

    Args:
        dataset: The Hugging Face dataset. A stream may not know its columns, and then its first row is read.
        image_column: As for `from_huggingface`.
        label_column: As for `from_huggingface`.
    """

    def __init__(self, dataset: Any, image_column: str | None, label_column: str | Sequence[str] | None) -> None:
        library = require("datasets")
        features = dataset.features or _features_of_first_row(dataset)
        self._image_columns = [name for name, kind in features.items() if isinstance(kind, library.Image)]
        class_columns = [name for name, kind in features.items() if isinstance(kind, library.ClassLabel)]
        self._is_one_label = label_column is None or isinstance(label_column, str)
        if label_column is None:
            usual = [name for name in ("label", "labels") if name in features]
            label_column = _only(usual or class_columns, "label_column", features, ", or [] if there are no labels")
        self.label_columns = [label_column] if isinstance(label_column, str) else list(label_column)
        candidates = self._image_columns or features.keys() & {"image"}
        self.image_column = image_column or _only(
            [name for name in candidates if name not in self.label_columns], "image_column", features
        )
        self.columns = [self.image_column, *self.label_columns]
        if unknown := [name for name in self.columns if name not in features]:
            raise ValueError(f"The dataset has no column {unknown[0]!r}. Pass one of {', '.join(features)}.")
        self._mode = getattr(features[self.image_column], "mode", None) or "RGB"
        if self._mode not in ("RGB", "L"):
            raise ValueError(
                f"The column {self.image_column!r} asks for mode {self._mode}, but only RGB and L are read"
            )
        has_classes = self._is_one_label and self.label_columns[0] in class_columns
        self.classes: list[str] = list(features[self.label_columns[0]].names) if has_classes else []

    def image(self, row: Mapping[str, Any], index: int) -> Image.Image:
        """The image in `row`. Messages call it by its `index`."""
        value = row[self.image_column]
        if isinstance(value, Image.Image):  # a stream's `map` has decoded it
            return defer(value.convert(self._mode))
        image = decode_image(*_file(value, self.image_column, index))
        return image if self._mode == "RGB" else image.convert(self._mode)

    def label(self, row: Mapping[str, Any], index: int) -> Any:
        """The label in `row`. Messages call it by its `index`."""
        labels = tuple(self._label(row[column], column, index) for column in self.label_columns)
        return labels[0] if self._is_one_label else labels or NO_LABEL

    def _label(self, value: Any, column: str, index: int) -> Any:
        if column in self._image_columns and not isinstance(value, Image.Image):
            return decode_mask(*_file(value, column, index))
        return value


def _features_of_first_row(dataset: Any) -> dict[str, Any]:
    row: dict[str, Any] = next(iter(dataset.with_format(None).take(1)), {})
    return {name: require("datasets").Image() if isinstance(row[name], Image.Image) else None for name in row}


def _only(found: list[str], argument: str, features: Mapping[str, Any], other_choice: str = "") -> str:
    if len(found) != 1:
        raise ValueError(f"Cannot tell {argument}. Pass one of {', '.join(features)}{other_choice}.")
    return found[0]


def _file(value: Any, column: str, index: int) -> tuple[bytes, str]:
    """Its bytes, and its name for messages."""
    if isinstance(value, Mapping):
        content, path = value.get("bytes"), value.get("path")
    else:
        content, path = (None, value) if isinstance(value, str) else (value, None)
    if isinstance(content, bytes):
        return content, f"{shown(path) if path else column} in row {index}"
    if not path:
        raise OSError(f"Cannot read row {index}: its {column} is {value!r:.60}, not a file. Filter such rows out.")
    if not is_url(path):
        return _native.read_file(path), path
    with require("datasets.utils.file_utils").xopen(path, "rb") as file:  # it knows archives, and the hub's login
        return file.read(), shown(path)
