"""How large an image may be. A few bytes of header can otherwise ask for any amount of memory."""

import math
import os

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
    if size[0] * size[1] > _limit():
        raise TooLargeError(
            f"Cannot read {name}: its {size[0]}x{size[1]} pixels are over the limit of {_limit():,}. "
            f"If you trust it, set {MAX_PIXELS_VARIABLE} higher."
        )


class TooLargeError(OSError):
    pass
