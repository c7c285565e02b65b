"""Which file endings stand for images, and the phone formats, whose decoders are optional."""

import functools
import importlib.util

from PIL import features

TORCHVISION_ENDINGS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
HEIC_ENDINGS, AVIF_ENDINGS = (".heic", ".heif", ".hif"), (".avif",)
PHONE_ENDINGS = (*HEIC_ENDINGS, *AVIF_ENDINGS)
IMAGE_ENDINGS = (*TORCHVISION_ENDINGS, *PHONE_ENDINGS, ".gif", ".jfif", ".jpe", ".mpo", ".jp2", ".pbm", ".jxl")

INSTALL_PHONE_FORMATS = "Install fastvision's 'heif' extra: pip install '.[heif]' in its folder."

_AVIF_BRANDS = {b"avif", b"avis"}
_HEIC_BRANDS = {b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1"}


def is_image_name(name: str) -> bool:
    """Whether the file `name` has the ending of any image format."""
    return name.lower().endswith(IMAGE_ENDINGS)


def phone_format_of(data: bytes) -> str | None:
    """Which of "HEIC" and "AVIF" a file is, if either.

    Args:
        data: The file's bytes, or at least its first 256.
    """
    if data[4:8] != b"ftyp":
        return None
    brands = {data[start : start + 4] for start in range(8, min(int.from_bytes(data[:4]), 256), 4)}
    if brands & _AVIF_BRANDS:
        return "AVIF"
    return "HEIC" if brands & _HEIC_BRANDS else None


@functools.cache
def has_decoder(phone_format: str) -> bool:
    """Whether a decoder for `phone_format`, "HEIC" or "AVIF", is installed."""
    if phone_format == "AVIF":
        return "avif" in features.modules and features.check_module("avif")
    return importlib.util.find_spec("pillow_heif") is not None


def readable_phone_endings() -> tuple[str, ...]:
    """The endings of the phone formats that have a decoder here."""
    return (HEIC_ENDINGS if has_decoder("HEIC") else ()) + (AVIF_ENDINGS if has_decoder("AVIF") else ())
