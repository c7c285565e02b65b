"""Which file formats a dataset has, and which of them a SavedModel decodes."""

import copy
import io
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import Image

from fastvision.datasets import CifarDataset, IdxDataset, ImageFolder, untransformed
from fastvision.image import phone_format_of

SAVED_MODEL_FORMATS = "JPEG", "PNG", "GIF", "WEBP", "BMP"

_SAMPLED = 32


def format_of(data: bytes) -> str:
    """The name of an image file's format, or of its variant if TensorFlow does not decode that as Pillow does.

    Args:
        data: The whole file.
    """
    if data.startswith(b"\xff\xd8"):
        return "JPEG"
    if name := phone_format_of(data):
        return name
    with Image.open(io.BytesIO(data)) as image:
        if image.format == "BMP" and image.mode != "RGB":
            return "BMP other than true colour"
        if image.format == "GIF" and "transparency" in image.info:
            return "GIF with transparency"
        return str(image.format)


def formats_in(dataset: Any) -> set[str]:
    """The formats among a sample of a dataset's files. In a folder, the sample has each ending.

    Args:
        dataset: A folder of classes, shards, a pack, MNIST or CIFAR.
    """
    if isinstance(dataset, IdxDataset | CifarDataset):
        return set()
    found = set()
    for source in _sampled(dataset):
        with suppress(OSError, ValueError, Image.DecompressionBombError):  # loading it will say what is wrong
            if isinstance(source, str):
                found.add(format_of(Path(source).read_bytes()))
            elif file := untransformed(dataset)[source][0].file:
                found.add(format_of(file[0]))
    return found


def _sampled(dataset: Any) -> Iterator[str | int]:
    """Paths, or else indices."""
    groups: list[Sequence[str] | range] = [range(len(dataset))]
    if isinstance(dataset, ImageFolder):
        by_ending = defaultdict(list)
        for path, _ in copy.copy(dataset).samples:
            by_ending[os.path.splitext(path)[1].lower()].append(path)
        groups = list(by_ending.values())
    for group in groups:
        yield from group[:: len(group) // _SAMPLED + 1]
