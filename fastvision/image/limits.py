"""How large an image may be. A few bytes of header can otherwise ask for any amount of memory."""

import math
import os
from typing import Any

from PIL import Image

MAX_PIXELS = 300_000_000  # a phone's largest photo has 200 million
MAX_PIXELS_VARIABLE = "FASTVISION_MAX_PIXELS"
MAX_RECORD_BYTES = 2**31 - 1  # as for files, in csrc/file.h

_PILLOWS_DEFAULT = 1024**3 // 12


def _limit() -> float:
    if setting := os.environ.get(MAX_PIXELS_VARIABLE):
        if not setting.isdecimal():
            raise ValueError(f"{MAX_PIXELS_VARIABLE}={setting!r}: set it to a whole number")
        return int(setting)
    if Image.MAX_IMAGE_PIXELS == _PILLOWS_DEFAULT:
        return MAX_PIXELS
    return 2 * Image.MAX_IMAGE_PIXELS if Image.MAX_IMAGE_PIXELS else math.inf  # where Pillow refuses


def check_size(size: tuple[int, int], name: str) -> None:
    """Raises `TooLargeError` for an image over the limit.

    Args:
        size: Its width and height.
        name: What the message calls it.
    """
    if size[0] * size[1] > _limit():
        raise TooLargeError(
            f"Cannot read {name}: its {size[0]}x{size[1]} pixels are over the limit of {_limit():,}. "
            f"If you trust it, set {MAX_PIXELS_VARIABLE} higher."
        )


class TooLargeError(OSError):
    """An image has more pixels than the limit allows."""


class LimitedImage(Image.Image):
    """An image whose crops, and those of what is made from it, obey our limit instead of Pillow's lower one."""

    def _crop(self, im: Any, box: tuple[float, float, float, float]) -> Any:
        left, top, right, bottom = (int(round(side)) for side in box)  # noqa: RUF046  # NumPy's and torch's stay theirs
        if abs((right - left) * (bottom - top)) > _limit():
            raise Image.DecompressionBombError(
                f"A crop of {right - left}x{bottom - top} pixels is over the limit of {_limit():,}. "
                f"If you mean it, set {MAX_PIXELS_VARIABLE} higher."
            )
        return im.crop((left, top, right, bottom))

    def _new(self, im: Any) -> Image.Image:
        image = super()._new(im)
        if _worries_pillow(image):
            image.__class__ = LimitedImage
        return image


def _worries_pillow(image: Image.Image) -> bool:
    return image.size[0] * image.size[1] > (Image.MAX_IMAGE_PIXELS or math.inf)


def under_our_limit(image: Image.Image) -> Image.Image:
    """The image or, if Pillow would object to a crop of all of it, a `LimitedImage` that shares its pixels.

    Args:
        image: Any PIL image.
    """
    if isinstance(image, LimitedImage) or not _worries_pillow(image):
        return image
    image.load()
    shared = image._new(image.im)  # noqa: SLF001  # Pillow has no public way to share pixels
    shared.__class__ = LimitedImage
    return shared
