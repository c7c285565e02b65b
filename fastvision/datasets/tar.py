"""Tar shards in WebDataset's convention: the files of a sample share their name up to the first dot."""

import io
import json
import posixpath
import tarfile
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from fastvision.datasets.folder import IMG_EXTENSIONS
from fastvision.datasets.shards import NO_LABEL, ShardedDataset, Shards, find_shards, refuse_compressed
from fastvision.datasets.storage import File, Options, Stream
from fastvision.datasets.vision import Transform
from fastvision.datasets.walking import CLUTTER_FOLDERS
from fastvision.image import decode_image, decode_mask
from fastvision.image.limits import MAX_RECORD_BYTES

USUAL_NAME = r".*\.tar"
Span = tuple[int, int]  # offset and size

_DECODERS: dict[str, Any] = {
    **dict.fromkeys(("cls", "cls2", "class", "index", "inx", "id"), lambda content: int(content.decode("utf-8-sig"))),
    **dict.fromkeys(("txt", "text"), lambda content: content.decode("utf-8-sig")),
    "json": json.loads,
    "npy": lambda content: np.load(io.BytesIO(content), allow_pickle=False),
}


class TarDataset(ShardedDataset):
    """Images in tar files. `shards` is a file, folder, pattern (with * or {000..099}) or URL, or a list of them.

    The keys are the files' endings; by default the image is the one file with an image's ending. The label's ending
    says how it is read: cls as a number, txt, json, npy, an image as a mask, and any other as bytes. With
    `label_key=None` every label is -1.
    """

    _ROW = np.dtype([("offset", "<i8"), ("size", "<u4"), ("label_offset", "<i8"), ("label_size", "<u4")])

    def __init__(
        self,
        shards: Shards,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        transforms: Transform | None = None,
        *,
        image_key: str | None = None,
        label_key: str | None = "cls",
        apply_exif_orientation: bool = False,
        storage_options: Options = None,
    ) -> None:
        super().__init__(shards, transforms, transform, target_transform)
        self.image_key, self.label_key = (key and key.lower().lstrip(".") for key in (image_key, label_key))
        self.apply_exif_orientation = apply_exif_orientation
        self._open(find_shards(shards, storage_options, USUAL_NAME), storage_options, (self.image_key, self.label_key))

    def _scan(self, file: File) -> Iterable[tuple[int, ...]]:
        refuse_compressed(file)
        for name, parts in _samples(file):
            is_image = (lambda key: key == self.image_key) if self.image_key else _is_image
            images = [key for key in parts if is_image(key) and key != self.label_key]
            if not images and self.label_key not in parts and not any(map(_is_image, parts)):
                continue  # a README or the like
            if len(images) != 1 or (self.label_key and self.label_key not in parts):
                wanted = f"image_key={self.image_key!r}" if len(images) != 1 else f"label_key={self.label_key!r}"
                raise ValueError(
                    f"{wanted} does not name one file of the sample {name} in {file.name}, whose endings are "
                    f"{', '.join(parts)}. Pass one of them, or label_key=None if there are no labels."
                )
            yield *parts[images[0]], *parts.get(self.label_key or "", (0, 0))

    def _sample(self, file: File, row: tuple[int, ...]) -> tuple[Any, Any]:
        image = decode_image(file.read(*row[:2]), f"the image at offset {row[0]} of {file.name}")
        return image, self._target(file, row)

    def _target(self, file: File, row: tuple[int, ...]) -> Any:
        if not self.label_key:
            return NO_LABEL
        content = file.read(*row[2:])
        if _is_image(self.label_key):
            return decode_mask(content, f"the mask at offset {row[2]} of {file.name}")
        try:
            return _DECODERS.get(self.label_key.rpartition(".")[2], bytes)(content)
        except Exception as error:  # NumPy and json raise many kinds
            raise file.damage(row[2], f"the {self.label_key} file is not valid ({error})") from None


def _is_image(key: str) -> bool:
    return f".{key}".endswith(IMG_EXTENSIONS)


def _samples(file: File) -> list[tuple[str, dict[str, Span]]]:
    """A sample's files need not be neighbours. A repeated name begins another sample."""
    samples: list[tuple[str, dict[str, Span]]] = []
    latest: dict[str, dict[str, Span]] = {}
    for path, span in _members(file):
        folder, base = posixpath.split(path)
        stem, dot, key = base.partition(".")
        if stem and dot and CLUTTER_FOLDERS.isdisjoint(folder.split("/")):
            name, key = posixpath.join(folder, stem), key.lower()
            if name not in latest or key in latest[name]:
                latest[name] = {}
                samples.append((name, latest[name]))
            latest[name][key] = span
    return samples


def _members(file: File) -> Iterator[tuple[str, Span]]:
    stream: Any = Stream(file)
    spans: dict[str, Span] = {}
    offset = 0
    try:
        archive = tarfile.TarFile(fileobj=stream)
        for member in archive:
            offset = member.offset
            if not 0 <= member.size <= min(MAX_RECORD_BYTES, file.size - member.offset_data):  # tarfile would go back
                raise file.damage(offset, f"{member.name} claims {member.size} bytes, past the file's end or 2 GiB")
            if member.isreg() and not member.issparse():
                spans[member.name] = member.offset_data, member.size
            elif member.islnk() and member.linkname in spans:  # tar stores a file once, however many names it has
                spans[member.name] = spans[member.linkname]
            elif not member.isdir():
                raise file.damage(offset, f"{member.name} is a link or special file; tar's -h stores what a link names")
            if member.name in spans:
                yield member.name, spans[member.name]
    except (tarfile.TarError, ValueError, IndexError, RecursionError) as error:
        raise file.damage(offset, f"it is not a valid tar file ({error})") from None
    # tarfile takes a damaged header, or a cut between two files, for the end.
    stream.seek(archive.offset)
    if stream.read(2 * tarfile.BLOCKSIZE) != bytes(2 * tarfile.BLOCKSIZE):
        raise file.damage(archive.offset, "a header is damaged, or the file is cut short")
