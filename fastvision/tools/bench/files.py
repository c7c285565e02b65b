"""Working copies of a dataset's files."""

import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path
from typing import Literal

import simplejpeg

from fastvision.datasets import read_layout
from fastvision.datasets.originals import features_of
from fastvision.datasets.tfrecord import IMAGE_KEY
from fastvision.tools.pictures import spread_over

_MAX_BYTES = 1 << 30


def read_some(path: str, limit: int, layout: Literal["auto", "classes", "flat"] = "auto") -> list[bytes]:
    """Up to `limit` readable files, from all over the data at `path`. `layout` is as for `read_layout`."""
    dataset = read_layout(path, layout).training.open(apply_exif_orientation=False)
    files, size = [], 0
    for index in spread_over(len(dataset), limit):
        with suppress(OSError):
            data = features_of((dataset[index][0], 0), None, None)[IMAGE_KEY]
            assert isinstance(data, bytes)
            files.append(data)
            if (size := size + len(data)) > _MAX_BYTES:
                break
    if not files:
        raise OSError(f"Found no readable image in {path}. `fastvision check` says why.")
    return files


def is_usual_jpeg(data: bytes) -> bool:
    """Whether the file `data` is one that every peer reads."""
    with suppress(ValueError, KeyError):
        return simplejpeg.decode_jpeg_header(data)[2] in ("YCbCr", "Gray")
    return False


def write_unseen_copies(files: Sequence[bytes], count: int, folder: Path) -> Path:
    """Fills `folder` with `count` copies of `files`. A random comment makes each JPEG one that no loader has seen."""
    (folder / "images").mkdir(parents=True)
    for number, data in enumerate(islice(cycle(files), count)):
        after_first = 4 + int.from_bytes(data[4:6])
        unseen = data[:after_first] + b"\xff\xfe\x00\x12" + os.urandom(8).hex().encode() + data[after_first:]
        path = folder / "images" / f"{number:06}.jpg"
        path.write_bytes(unseen if data[0] == 0xFF else data)
        path.read_bytes()  # the first read stores an access time, which whoever goes first would pay for
    os.sync()  # so that nobody's turn pays for the writing
    return folder
