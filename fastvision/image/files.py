"""From a file, or its bytes, to a deferred RGB image. The content decides the format, never the name."""

import os

from PIL import Image

from fastvision.image import _native, pillow
from fastvision.image.deferred import DeferredImage
from fastvision.image.jpeg import Jpeg
from fastvision.image.plan import Held


def open_image(path: str | os.PathLike[str]) -> DeferredImage:
    """`PIL.Image.open(path).convert("RGB")`, deferred. Damage raises an OSError that names the file."""
    name = os.fspath(path)
    return decode_image(_native.read_file(name), name)


def decode_image(data: bytes, name: str = "the image") -> DeferredImage:
    """Like `open_image`, for a file's bytes. `name` is for error messages."""
    header = _native.probe(data)
    if header is None:
        pixels, info = pillow.decode_rgb(data, name)
        return DeferredImage(Held(pixels), info.copy)
    size, layout = header
    source = Jpeg(data, name, size, layout)
    if Image.MAX_IMAGE_PIXELS and size[0] * size[1] > Image.MAX_IMAGE_PIXELS:
        source.read_info()  # Pillow warns or refuses
    return DeferredImage(source, source.read_info)
