"""Moving pixels to and from Pillow, and decoding with it."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cv2
import numpy as np
from PIL import Image, UnidentifiedImageError

from fastvision.image import formats, png
from fastvision.image.kernels.common import Pixels
from fastvision.image.limits import TooLargeError, check_size
from fastvision.image.plan import Box, Plan, band_boxes

MODES = {1: "L", 3: "RGB"}


def pixels_of(image: Image.Image) -> Pixels:
    """A copy of an L or RGB image's pixels."""
    return np.frombuffer(image.tobytes(), np.uint8).reshape(image.size[1], image.size[0], -1)


class Borrowed(Plan):
    """A loaded L or RGB image, without a snapshot. Render what depends on it before its owner can draw on it."""

    def __init__(self, image: Image.Image) -> None:
        self._image, (self.width, self.height), self.channels = image, image.size, len(image.mode)

    def pixels(self, box: Box) -> Pixels:
        return pixels_of(self._image.crop(box))

    def bands(self, box: Box) -> Iterator[Pixels]:
        return map(self.pixels, band_boxes(box))


def image_of(pixels: Pixels) -> Image.Image:
    """An image with its own copy of the pixels."""
    height, width, channels = pixels.shape
    return Image.frombytes(MODES[channels], (width, height), np.ascontiguousarray(pixels).data)


class MissingDecoderError(OSError):
    """The file is in a format whose optional decoder is not installed."""


def _open(data: bytes, name: str) -> Image.Image:
    phone_format = formats.phone_format_of(data)
    if phone_format and not formats.has_decoder(phone_format):
        raise MissingDecoderError(f"Cannot read {name}: it is {phone_format}. {formats.INSTALL_PHONE_FORMATS}")
    if phone_format == "HEIC":
        from pillow_heif import HeifImageFile  # not registered, which would change the program's own `Image.open`

        return HeifImageFile(io.BytesIO(data))
    try:
        return Image.open(io.BytesIO(data))
    except Image.DecompressionBombError:  # our limit decides, and only `Image.open` applies Pillow's
        factory = next(factory for factory, accepts in Image.OPEN.values() if accepts and accepts(data[:16]) is True)
        return factory(io.BytesIO(data), "")


@contextmanager
def opened(data: bytes, name: str) -> Iterator[Image.Image]:
    """Whatever Pillow finds wrong with the file, here or in the block, becomes an OSError that names it."""
    try:
        image = _open(data, name)
        check_size(image.size, name)
        yield image
    except UnidentifiedImageError:
        cause = "it is in no image format that Pillow reads, or its header is damaged" if data else "it is empty"
        raise UnidentifiedImageError(f"Cannot read {name}: {cause}. Replace or remove the file.") from None
    except (Image.DecompressionBombError, StopIteration):
        raise TooLargeError(
            f"Cannot read {name}: it is too large. If you trust it, raise PIL.Image.MAX_IMAGE_PIXELS."
        ) from None
    except (MemoryError, TooLargeError, MissingDecoderError):
        raise
    except Exception as error:
        raise OSError(f"Cannot read {name}: {error}. Replace or remove the file.") from error


def loaded(image: Image.Image, data: bytes) -> Image.Image:
    """The `image` that `opened` gave for the file `data`, decoded and in its own mode."""
    if rows := png.decode_rows(image, data):
        return rows.image(image)
    image.load()
    return image


def _is_plain_webp(image: Any) -> bool:
    """One that OpenCV reads as Pillow does, in a sixth to a third less time."""
    return image.format == "WEBP" and image.mode in ("RGB", "RGBA") and not image.is_animated


def decode_rgb(data: bytes, name: str) -> tuple[Pixels, dict[Any, Any]]:
    """The pixels and `info` of `Image.open(...).convert("RGB")`, except that 16-bit grey is scaled, not clipped.

    Args:
        data: The whole file.
        name: What error messages call it.
    """
    with opened(data, name) as image:
        if rows := png.decode_rows(image, data):
            if (rgb := rows.rgb(image)) is not None:
                return rgb, image.info
            image = rows.image(image)
        elif _is_plain_webp(image):
            pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)
            if pixels is not None:
                return pixels, image.info  # type: ignore[return-value]
        if image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PPM"):
            info = image.info
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))  # as Pillow reads 16-bit colour
            image.info = {key: value for key, value in info.items() if key != "transparency"}
        if image.mode != "RGB":
            image = image.convert("RGB")
        return pixels_of(image), image.info
