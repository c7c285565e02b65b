"""Writing a pack. Its manifest is replaced last, in one step, so until then the folder is the old pack or none."""

import errno
import io
import json
import os
import re
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from tqdm import tqdm

from fastvision import cores
from fastvision.checks import check_whole
from fastvision.datasets import packed, records, storage
from fastvision.datasets.originals import attribute_of, features_of, untransformed
from fastvision.datasets.packed import MANIFEST, PackedDataset
from fastvision.datasets.split_names import SPLIT_NAMES
from fastvision.datasets.vision import Indexed, PathLike
from fastvision.saving import locked, write_whole

SHARD_BYTES = 1 << 30
_NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
_OWN_FILE = re.compile(rf"[0-9a-f]{{12}}(-\d+\.tfrecord|-table\.npy)|\..*\.unfinished|{re.escape(MANIFEST)}")

Record = tuple[bytes, int, int | None]  # framed, its checksum, and its label if that is a number


def pack(
    dataset: Indexed,
    path: PathLike,
    *,
    max_side: int | None = None,
    quality: int | None = None,
    transcode: bool = False,
    overwrite: bool = False,
    num_workers: int | None = None,
    progress: bool | None = None,
) -> PackedDataset:
    """Stores a dataset's images and targets, from before its transforms, in a few large files, and opens them.

    Files keep their bytes, and other images become PNG.

    Args:
        dataset: Any dataset of (image, target) pairs. A target is a number, a mask, or what JSON can hold.
        path: The folder to write: a new or an empty one.
        max_side: Shrinks larger images to this many pixels, and re-encodes them as JPEG.
        quality: Re-encodes every image as JPEG of this quality, from 1 to 100. For shrunken ones it is by default 90.
        transcode: Whether to store slow formats in a fast one, with identical pixels: progressive JPEG as baseline, and
            any other, such as PNG, WebP or TIFF, as tiles of about a PNG's size.
        overwrite: Whether to replace a pack at `path`, once the new one is whole.
        num_workers: The number of threads. By default one for each CPU.
        progress: Whether to show a progress bar. By default it is shown on a terminal.
    """
    for name, value, highest in (
        ("max_side", max_side, 65500),
        ("quality", quality, 100),
        ("num_workers", num_workers, 1024),
    ):
        if value is not None:
            check_whole(name, value, 1, highest)
    if storage.is_url(os.fspath(path)):
        raise ValueError(f"Cannot write to {storage.shown(os.fspath(path))}. Pack to a local folder, and upload that.")
    if not len(dataset):
        raise ValueError("The dataset is empty")
    folder, token, source = Path(path).expanduser(), os.urandom(6).hex(), untransformed(dataset)
    record = partial(_record, source, max_side, quality, transcode)
    with _claimed(folder, overwrite), closing(_in_order(record, len(dataset), num_workers)) as stream:
        hidden = None if progress is None else not progress
        manifest = _write_files(
            folder, token, iter(tqdm(stream, "Packing", len(dataset), unit="image", disable=hidden))
        )
        names = attribute_of(dataset, "class_to_idx") or {}
        manifest |= {
            "format": packed.FORMAT,
            "version": packed.VERSION if transcode else packed.PLAIN_VERSION,
            "classes": np.array(attribute_of(dataset, "classes") or [], object).tolist(),
            "class_to_idx": {str(name): int(label) for name, label in names.items() if not isinstance(label, dict)},
            "apply_exif_orientation": bool(attribute_of(dataset, "apply_exif_orientation")),
            "unlabelled": bool(attribute_of(dataset, "is_unlabelled")),
            "max_side": max_side,
            "quality": quality,
        }
        manifest["checksum"] = packed.manifest_checksum(manifest)
        write_whole(folder / MANIFEST, json.dumps(manifest, indent=1).encode(), durable=True)
    return PackedDataset(folder)


def _record(source: Any, max_side: int | None, quality: int | None, transcode: bool, index: int) -> Record:
    try:
        features = features_of(source[index], max_side, quality, transcode)
    except Exception as error:
        error.add_note(f"While packing sample {index}.")
        raise
    label = features.get(packed.LABEL_KEY)
    return *records.framed(records.example(features)), label if isinstance(label, int) else None


def _in_order(function: Callable[[int], Record], count: int, threads: int | None) -> Any:
    """Only a few results wait at a time, however slow the disk is."""
    threads = threads or cores.loader_plan()[1]
    with ThreadPoolExecutor(threads) as pool:
        waiting: deque[Future[Record]] = deque()
        for index in range(count):
            waiting.append(pool.submit(function, index))
            if len(waiting) > 4 * threads:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)


def _write_files(folder: Path, token: str, stream: Iterator[Record]) -> dict[str, Any]:
    shards: list[dict[str, Any]] = []
    rows, has_labels = io.BytesIO(), True
    for first in stream:
        name, count = f"{token}-{len(shards):05}.tfrecord", 0
        with (folder / name).open("wb") as file:
            for record, crc, label in chain([first], stream):
                size = len(record) - records.HEADER.size - records.FOOTER.size
                rows.write(np.array((file.tell(), size, crc, label or 0), packed.ROW).tobytes())
                file.write(record)
                count, has_labels = count + 1, has_labels and label is not None
                if file.tell() >= SHARD_BYTES:
                    break
            file.flush()
            os.fsync(file.fileno())
            shards.append({"name": name, "bytes": file.tell(), "samples": count})
    saved = io.BytesIO()
    np.save(saved, np.frombuffer(rows.getbuffer(), packed.ROW), allow_pickle=False)
    content, name = saved.getvalue(), f"{token}-table.npy"
    write_whole(folder / name, content, durable=True)
    table = {"name": name, "bytes": len(content), "checksum": xxhash.xxh3_64_hexdigest(content)}
    return {"labels": has_labels, "table": table, "shards": shards}


@contextmanager
def _claimed(folder: Path, overwrite: bool) -> Iterator[None]:
    """Holds the folder for one writer. Before and after, it removes our files that the manifest does not name."""
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder, "pack") as descriptor:
        _check_free(folder, overwrite)
        try:
            _remove_leftovers(folder)
            yield
            os.fsync(descriptor)
        except OSError as error:
            if error.errno in _NO_ROOM:
                raise OSError(error.errno, error.strerror, str(folder)) from None  # a full disk's error names no file
            raise
        finally:
            _remove_leftovers(folder)
            if is_new:
                with suppress(OSError):
                    folder.rmdir()


def check_destinations(root: Path, folders: list[Path], overwrite: bool) -> None:
    """Raises before any work unless a pack can be written to each of `folders`, and `root` will then hold no other.

    Args:
        root: The folder that is, or holds, the `folders`.
        folders: One for each split.
        overwrite: Whether packs that are in them may be replaced.
    """
    for folder in filter(Path.exists, folders):
        _check_free(folder, overwrite)
    for other in [root, *(root / name for name in SPLIT_NAMES)]:
        if other not in folders and (other / MANIFEST).exists():
            raise FileExistsError(f"{other} is a pack that would be mixed up with the new ones. Choose another path.")


def _check_free(folder: Path, overwrite: bool) -> None:
    if (folder / MANIFEST).exists():
        if not overwrite or packed.FORMAT.encode() not in (folder / MANIFEST).read_bytes():
            raise FileExistsError(f"{folder} already has a {MANIFEST}. Choose another path, or overwrite that pack.")
    elif other := next((path for path in folder.iterdir() if not _OWN_FILE.fullmatch(path.name)), None):
        raise FileExistsError(f"{folder} holds other files, such as {other.name}. Choose a new or empty folder.")


def _remove_leftovers(folder: Path) -> None:
    manifest = (folder / MANIFEST).read_bytes() if (folder / MANIFEST).exists() else b""
    for path in folder.iterdir():
        if _OWN_FILE.fullmatch(path.name) and path.name != MANIFEST and os.fsencode(path.name) not in manifest:
            path.unlink()
