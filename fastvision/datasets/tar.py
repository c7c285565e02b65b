"""Tar shards in WebDataset's convention: the files of a sample share their name up to the first dot."""

import io
import json
import posixpath
import tarfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from fastvision.datasets.shards import NO_LABEL, ShardedDataset, Shards, find_shards, refuse_compressed
from fastvision.datasets.storage import File, Options, Stream
from fastvision.datasets.vision import Transform
from fastvision.datasets.walking import CLUTTER_FOLDERS
from fastvision.image import decode_image, decode_mask, formats
from fastvision.image.limits import MAX_RECORD_BYTES

USUAL_NAME = r".*\.tar"
_CHECKED_BYTES = 3072  # which come with the header, in one read

_DECODERS: dict[str, Any] = {
    **dict.fromkeys(("cls", "cls2", "class", "index", "inx", "id"), lambda content: int(content.decode("utf-8-sig"))),
    **dict.fromkeys(("txt", "text"), lambda content: content.decode("utf-8-sig")),
    "json": json.loads,
    "npy": lambda content: np.load(io.BytesIO(content), allow_pickle=False),
}


class _Member(NamedTuple):
    """A file in the archive. Tar has no checksum of content, and one of all of it would make a scan read everything."""

    offset: int
    size: int
    checksum_of_start: int


class TarDataset(ShardedDataset):
    """Images in tar files, in any order. A sample is (image, label).

    The files of a sample share their name up to the first dot, as in WebDataset, and a key is the rest of a name.
    A label's key says how it is read: cls as a number, txt, json, npy, an image as a mask, and any other as bytes.

    Args:
        shards: A file, folder, pattern (with * or {000..099}) or URL, or a list of them.
        transform: Takes a PIL image, and returns what the sample holds in its place.
        target_transform: Takes the label, and returns what the sample holds in its place.
        transforms: Takes an image and its label, and returns both. It excludes the two before it.
        image_key: The image's key. By default that of the one file, apart from the labels, with an image's ending.
        label_key: The label's key; or a list of keys, for a tuple of labels in that order. With None every label is -1.
        apply_exif_orientation: Whether to turn photographs upright, as their EXIF tag says.
        storage_options: Passed to fsspec for a URL, such as credentials.
    """

    def __init__(
        self,
        shards: Shards,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        transforms: Transform | None = None,
        *,
        image_key: str | None = None,
        label_key: str | Sequence[str] | None = "cls",
        apply_exif_orientation: bool = False,
        storage_options: Options = None,
    ) -> None:
        super().__init__(shards, transforms, transform, target_transform)
        self.apply_exif_orientation = apply_exif_orientation
        self.image_key = image_key and _plain_key(image_key)
        self._label_keys = tuple(map(_plain_key, [label_key] if isinstance(label_key, str) else label_key or ()))
        self.label_key = self._label_keys[0] if isinstance(label_key, str) else self._label_keys or None
        member_types = ("<i8", "<u4", "<u4")
        members = [
            (f"{field}_{number}", field_type)
            for number in range(1 + len(self._label_keys))
            for field, field_type in zip(_Member._fields, member_types, strict=True)
        ]
        row_type = np.dtype([*members, ("checksum", "<u4")])
        locations = find_shards(shards, storage_options, USUAL_NAME)
        self._open(locations, storage_options, row_type, (self.image_key, self._label_keys))

    def _scan(self, file: File) -> Iterable[tuple[int, ...]]:
        refuse_compressed(file)
        for name, parts in _samples(file):
            images = [key for key in parts if self._is_the_image(key)]
            missing = [key for key in self._label_keys if key not in parts]
            if not images and len(missing) == len(self._label_keys) and not any(map(_is_image, parts)):
                continue  # a README or the like
            if len(images) != 1 or missing:
                wanted = f"image_key={self.image_key!r}" if len(images) != 1 else f"label_key={missing[0]!r}"
                raise ValueError(
                    f"{wanted} does not name one file of the sample {name} in {file.name}, whose endings are "
                    f"{', '.join(parts)}. Pass one of them, or label_key=None if there are no labels."
                )
            image, *labels = (parts[key] for key in (*images, *self._label_keys))
            identity = posixpath.basename(name), image.size, image.checksum_of_start
            yield *image, *chain(*labels), zlib.crc32(ascii(identity).encode())

    def _is_the_image(self, key: str) -> bool:
        return key not in self._label_keys and (key == self.image_key if self.image_key else _is_image(key))

    def _sample(self, file: File, row: tuple[int, ...]) -> tuple[Any, Any]:
        data, target = _content(file, *row[:3]), self._target(file, row)
        return decode_image(data, f"the image at offset {row[0]} of {file.name}"), target

    def _target(self, file: File, row: tuple[int, ...]) -> Any:
        members = [row[start : start + 3] for start in range(3, len(row) - 1, 3)]
        contents = [_content(file, *member) for member in members]
        file.confirm_reads()
        labels = tuple(
            _label(key, content, file, member[0])
            for key, content, member in zip(self._label_keys, contents, members, strict=True)
        )
        return labels[0] if isinstance(self.label_key, str) else labels or NO_LABEL


def _plain_key(key: str) -> str:
    return key.lower().lstrip(".")


def _content(file: File, offset: int, size: int, checksum_of_start: int) -> bytes:
    content = file.read(offset, size)
    if zlib.crc32(content[:_CHECKED_BYTES]) != checksum_of_start:
        raise file.damage(offset, "it has changed since its samples were found")
    return content


def _label(key: str, content: bytes, file: File, offset: int) -> Any:
    if _is_image(key):
        return decode_mask(content, f"the mask at offset {offset} of {file.name}")
    try:
        return _DECODERS.get(key.rpartition(".")[2], bytes)(content)
    except Exception as error:  # NumPy and json raise many kinds
        raise file.damage(offset, f"the {key} file is not valid ({error})") from None


def _is_image(key: str) -> bool:
    return f".{key}".endswith(formats.TORCHVISION_ENDINGS + formats.PHONE_ENDINGS)


def _samples(file: File) -> list[tuple[str, dict[str, _Member]]]:
    """A sample's files need not be neighbours. A repeated name begins another sample."""
    samples: list[tuple[str, dict[str, _Member]]] = []
    latest: dict[str, dict[str, _Member]] = {}
    for path, member in _members(file):
        folder, base = posixpath.split(path)
        stem, dot, key = base.partition(".")
        if stem and dot and CLUTTER_FOLDERS.isdisjoint(folder.split("/")):
            name, key = posixpath.join(folder, stem), key.lower()
            if name not in latest or key in latest[name]:
                latest[name] = {}
                samples.append((name, latest[name]))
            latest[name][key] = member
    return samples


def _members(file: File) -> Iterator[tuple[str, _Member]]:
    stream: Any = Stream(file)
    found: dict[str, _Member] = {}
    offset = 0
    try:
        archive = tarfile.TarFile(fileobj=stream)
        for member in archive:
            offset = member.offset
            if not 0 <= member.size <= min(MAX_RECORD_BYTES, file.size - member.offset_data):  # tarfile would go back
                raise file.damage(offset, f"{member.name} claims {member.size} bytes, past the file's end or 2 GiB")
            if member.isreg() and not member.issparse():
                stream.seek(member.offset_data)
                start = stream.read(min(member.size, _CHECKED_BYTES))
                found[member.name] = _Member(member.offset_data, member.size, zlib.crc32(start))
            elif member.islnk() and member.linkname in found:  # tar stores a file once, however many names it has
                found[member.name] = found[member.linkname]
            elif not member.isdir():
                raise file.damage(offset, f"{member.name} is a link or special file; tar's -h stores what a link names")
            if member.name in found:
                yield member.name, found[member.name]
    except (tarfile.TarError, ValueError, IndexError, RecursionError) as error:
        raise file.damage(offset, f"it is not a valid tar file ({error})") from None
    # tarfile takes a damaged header, or a cut between two files, for the end.
    stream.seek(archive.offset)
    if stream.read(2 * tarfile.BLOCKSIZE) != bytes(2 * tarfile.BLOCKSIZE):
        raise file.damage(archive.offset, "a header is damaged, or the file is cut short")
