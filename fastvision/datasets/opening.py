"""Former entry points, until their last users call `read_layout`."""

import glob
import os
from typing import Any

from fastvision.datasets.layouts import read_layout


def open_dataset(location: Any, **options: Any) -> Any:
    return read_layout(location).training.open(**options)


def find_splits(path: str) -> dict[str, str]:
    def place(split: Any) -> str:
        if split.kind not in ("tar", "tfrecord") or not split.parts:
            return split.location
        return glob.escape(os.path.commonprefix(split.parts)) + "*" + (".tar" if split.kind == "tar" else "")  # noqa: RUF071

    return {name: place(split) for name, split in read_layout(path).splits.items() if split.has_labels}


def open_first_split(path: str) -> Any:
    return open_dataset(path)
