"""From a file, or its bytes, to a deferred RGB image. The content decides the format, never the name."""

import io
import os
import struct
from contextlib import suppress
from typing import IO

import numpy as np
from PIL import ExifTags, Image

from fastvision.image import _native, pillow
from fastvision.image.deferred import DeferredImage
from fastvision.image.jpeg import Jpeg
from fastvision.image.limits import MAX_RECORD_BYTES, TooLargeError, check_size
from fastvision.image.plan import Held

_READ_BYTES = 1 << 22
_TURNS = {orientation: Image.Transpose(turn) for orientation, turn in enumerate((0, 3, 1, 5, 4, 6, 2), 2)}


def open_image(path: str | os.PathLike[str] | IO[bytes]) -> DeferredImage:
    """`PIL.Image.open(path).convert("RGB")`, deferred: only the pixels that are used get decoded.

    Args:
        path: A file's path, or a binary file object. As in Pillow, an object is read from its start if it can seek,
            and is left open. It is not needed after the call.

    Raises:
        OSError: The file is missing, damaged or over the pixel limit. The message names it.
    """
    if type(path) is str:  # the usual case, spared two slow calls
        return decode_image(_native.read_file(path), path)
    if isinstance(path, str | bytes | os.PathLike):
        name = os.fsdecode(path)
        return decode_image(_native.read_file(name), name)
    name = path.name if isinstance(getattr(path, "name", None), str) else "the image"
    return decode_image(_read_all(path, name), name)


def _read_all(file: IO[bytes], name: str) -> bytes:
    if not hasattr(file, "read") or isinstance(file, io.TextIOBase):
        raise TypeError(f"open_image takes a path or a file opened with 'rb', but got a {type(file).__name__}")
    with suppress(AttributeError, io.UnsupportedOperation):
        file.seek(0)
    parts, size = [], 0
    while part := file.read(_READ_BYTES):
        parts.append(part)
        size += len(part)
        if size > MAX_RECORD_BYTES:
            raise TooLargeError(f"Cannot read {name}: it is over 2 GiB. Shrink it.")
    return b"".join(parts)


def decode_image(data: bytes, name: str = "the image", seek_index: bytes | None = None) -> DeferredImage:
    """Like `open_image`, for a file's bytes.

    Args:
        data: The whole file.
        name: What error messages call it.
        seek_index: The index that a pack stored for this very file. By default it is built on first use.
    """
    header = _native.probe(data)
    if header is None:
        pixels, info = pillow.decode_rgb(data, name)
        image = DeferredImage(Held(pixels), info.copy)
    else:
        check_size(header[0], name)
        source = Jpeg(data, name, *header, seek_index)
        image = DeferredImage(source, source.read_info)
    image.file = data, name
    return image


def decode_mask(data: bytes, name: str) -> Image.Image:
    """An image whose values are class numbers, in mode P, L or, for more than 8 bits, I.

    Args:
        data: The whole file. One that holds colours or fractions raises an OSError.
        name: What error messages call it.
    """
    with pillow.opened(data, name) as file:
        image = pillow.loaded(file, data)
    if image.mode in ("P", "L", "I"):
        return image
    values = np.atleast_3d(np.asarray(image))
    if image.mode == "F" or (image.mode not in ("1", "LA", "PA") and (values[:, :, :3] != values[:, :, :1]).any()):
        raise OSError(
            f"Cannot read {name} as a mask: it holds {'fractions' if image.mode == 'F' else 'colours'}, not class "
            "numbers. Save it as a palette or greyscale PNG."
        )
    mask = Image.fromarray(values[:, :, 0].astype(np.int32 if values.itemsize > 1 else np.uint8))
    mask.info = {key: image.info[key] for key in ("exif",) if key in image.info}
    return mask


def orientation_of(image: Image.Image) -> int:
    """An image's EXIF orientation, from 1 to 8. Damaged tags give 1, as viewers then show the stored pixels.

    Args:
        image: Any PIL image.
    """
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError, struct.error):
        return 1
    return int(orientation) if orientation in range(2, 9) else 1


def upright(image: Image.Image) -> Image.Image:
    """`ImageOps.exif_transpose`, without decoding. A turned image loses its other EXIF tags.

    Args:
        image: Any PIL image. It is returned as it is if it needs no turn.
    """
    turn = _TURNS.get(orientation_of(image))
    if turn is None:
        return image
    turned, tags = image.transpose(turn), Image.Exif()
    tags[ExifTags.Base.Orientation] = 1
    turned.info["exif"] = tags.tobytes()  # so that nothing turns it again
    return turned
