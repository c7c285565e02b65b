"""From a file, or its bytes, to a deferred RGB image. The content decides the format, never the name."""

import os

import numpy as np
from PIL import ExifTags, Image

from fastvision.image import _native, pillow
from fastvision.image.deferred import DeferredImage
from fastvision.image.jpeg import Jpeg
from fastvision.image.limits import check_size
from fastvision.image.plan import Held

_TURNS = {orientation: Image.Transpose(turn) for orientation, turn in enumerate((0, 3, 1, 5, 4, 6, 2), 2)}


def open_image(path: str | os.PathLike[str]) -> DeferredImage:
    """`PIL.Image.open(path).convert("RGB")`, deferred. Damage raises an OSError that names the file."""
    name = os.fspath(path)
    return decode_image(_native.read_file(name), name)


def decode_image(data: bytes, name: str = "the image", seek_index: bytes | None = None) -> DeferredImage:
    """Like `open_image`, for a file's bytes. `name` is for error messages. A `seek_index` must be this very file's."""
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
    """An image whose values are class numbers, in mode P, L or, for more than 8 bits, I."""
    with pillow.opened(data, name) as image:
        image.load()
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


def upright(image: Image.Image) -> Image.Image:
    """`ImageOps.exif_transpose`, without decoding. A turned image loses its other EXIF tags."""
    turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    if turn is None:
        return image
    turned, tags = image.transpose(turn), Image.Exif()
    tags[ExifTags.Base.Orientation] = 1
    turned.info["exif"] = tags.tobytes()  # so that nothing turns it again
    return turned
