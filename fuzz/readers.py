"""Atheris targets for the readers: python -m fuzz.readers TARGET [libFuzzer's arguments]

A reader must give samples, or an OSError or ValueError that names the file. Checksums are mended first, as a fuzzer
would never get past them.
"""

import io
import json
import os
import sys
import tempfile
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import atheris
import numpy as np
import xxhash
from PIL import Image

import fastvision.image  # before the instrumentation, which Numba could not compile
from fastvision.image.baseline import as_baseline
from fastvision.image.tiles import Tiles

with atheris.instrument_imports(include=["fastvision", "tarfile"]):
    from fastvision.datasets import PackedDataset, TarDataset, TFRecordDataset, packed, records

from fuzz.seeds import SEPARATOR

temporary = tempfile.TemporaryDirectory()
FOLDER = Path(temporary.name)


def read_all(open_dataset: Callable[[], Any]) -> None:
    try:
        dataset = open_dataset()
        for index in range(min(len(dataset), 4)):
            dataset[index][0].crop((0, 0, 1, 1)).tobytes()
        _ = dataset.targets
    except (OSError, ValueError) as error:
        if FOLDER.name not in str(error):
            raise


def written(name: str, content: bytes) -> Path:
    (FOLDER / name).write_bytes(content)
    return FOLDER / name


@atheris.instrument_func
def jpeg(data: bytes) -> None:
    """Our pixels are Pillow's."""
    try:
        image = fastvision.image.decode_image(data)
        box = image.width // 3, image.height // 2, image.width, image.height
        ours = image.crop(box).tobytes()
    except OSError:
        return
    if data.startswith((b"\xff\xd8", b"\x89PNG")):
        theirs = Image.open(io.BytesIO(data))
        assert theirs.mode == "I;16" or ours == theirs.convert("RGB").crop(box).tobytes()
        as_baseline(data, "it")


def tfrecord(data: bytes) -> None:
    for content in (data, records.framed(data)[0]):
        read_all(lambda content=content: TFRecordDataset(written("train.tfrecord", content)))


def tar(data: bytes) -> None:
    mended = bytearray(data)
    for start in range(0, len(data) - 511, 512):
        if data[start + 257 : start + 262] == b"ustar":
            mended[start + 148 : start + 156] = b" " * 8
            mended[start + 148 : start + 155] = b"%06o\0" % sum(mended[start : start + 512])
    path = written("train.tar", mended)
    for key in ("cls", "json", "npy"):
        read_all(lambda key=key: TarDataset(path, label_key=key))


def pack(data: bytes) -> None:
    with suppress(OSError):
        Tiles(data, "it").render()
    text, _, content = data.partition(SEPARATOR)
    record, crc = records.framed(content)
    np.save(table := io.BytesIO(), np.array([(0, len(content), crc, 0)], packed.ROW))
    written("shard", record)
    written("table", table.getvalue())
    with suppress(ValueError, TypeError, LookupError, AttributeError, RecursionError):
        manifest = json.loads(text)
        manifest["shards"][0].update(name="shard", bytes=len(record))
        manifest["table"].update(name="table", checksum=xxhash.xxh3_64_hexdigest(table.getvalue()))
        text = json.dumps(manifest | {"checksum": packed.manifest_checksum(manifest)}).encode()
    written(packed.MANIFEST, text)
    read_all(lambda: PackedDataset(FOLDER))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    os.environ.update(FASTVISION_CACHE_DIR=temporary.name, FASTVISION_CACHE_MB="0", FASTVISION_MAX_PIXELS="1000000")
    atheris.Setup(sys.argv[1:], {target.__name__: target for target in (jpeg, tfrecord, tar, pack)}[sys.argv[1]])
    atheris.Fuzz()
