"""Decoding a flawless PNG file with ISA-L's inflate and our own unfiltering.

Pillow still reads every chunk but the pixels. On any anomaly nothing is decoded here, so that its verdict stands.
"""

import io
import struct
from typing import Any, NamedTuple

import numpy as np
from isal import igzip_lib, isal_zlib
from PIL import Image

from fastvision.image.kernels.common import Pixels
from fastvision.image.kernels.unfilter import expand_to_rgb, unfilter

_SIGNATURE_BYTES = 8
_HEADER = struct.Struct(">I4sIIBB2xB")  # IHDR's length and name, then width, height, depth, colour type and interlacing
_CHUNK_START, _CHECKSUM = struct.Struct(">I4s"), struct.Struct(">I")
_AFTER_HEADER = _SIGNATURE_BYTES + _HEADER.size + _CHECKSUM.size
_SAMPLES = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # in a pixel, by colour type
_LEFT_TO_PILLOW = (b"IHDR", b"acTL", b"fcTL", b"fdAT", b"DDAT")  # a second header, or an animation
_GREYS = np.arange(256, dtype=np.uint8).repeat(4)
_MIN_ROWS, _MIN_ROW_BYTES = 8, 16  # under these, the kernel's slack would outgrow the image


class Rows(NamedTuple):
    """A PNG file's pixels as it stores them.

    Args:
        content: A row of bytes for each row of pixels, perhaps with slack after it.
        raw_mode: Pillow's name for how they are packed.
    """

    content: np.ndarray
    raw_mode: str

    def rgb(self, opened: Image.Image) -> Pixels | None:
        """What `convert("RGB")` would give for the `opened` file; or None if that is left to Pillow."""
        if self.raw_mode not in ("RGB", "RGBA", "L", "P") or "transparency" in opened.info:
            return None
        samples = self.content[:, : opened.width * len(self.raw_mode)].reshape(opened.height, opened.width, -1)
        if self.raw_mode == "RGB":
            return samples
        if opened.palette is None:
            return expand_to_rgb(samples, _GREYS)
        colours = Image.frombytes("P", (256, 1), bytes(range(256)))
        _copy_palette(opened, colours)
        return expand_to_rgb(samples, np.frombuffer(colours.convert("RGBA").tobytes(), np.uint8))

    def image(self, opened: Image.Image) -> Image.Image:
        """What loading the `opened` file would give."""
        content = np.ascontiguousarray(self.content)
        image = Image.frombytes(opened.mode, opened.size, content.data, "raw", self.raw_mode, content.shape[1])
        _copy_palette(opened, image)
        image.info = opened.info
        return image


def _copy_palette(opened: Image.Image, image: Image.Image) -> None:
    if opened.palette:
        image.putpalette(opened.palette.palette, opened.palette.rawmode or opened.palette.mode)


def decode_rows(opened: Any, data: bytes) -> Rows | None:
    """The rows of the file `data`, which Pillow has `opened` and whose `info` this completes; or None to leave it."""
    if opened.format != "PNG" or len(opened.tile) != 1:
        return None
    length, name, width, height, depth, colour_type, is_interlaced = _HEADER.unpack_from(data, _SIGNATURE_BYTES)
    pixel_bits = depth * _SAMPLES.get(colour_type, 0)
    row_bytes = (width * pixel_bits + 7) // 8
    if (length, name) != (13, b"IHDR") or is_interlaced or height < _MIN_ROWS or row_bytes < _MIN_ROW_BYTES:
        return None
    if (opened.mode == "P") != (opened.palette is not None) or (parts := _parts(data)) is None:
        return None
    filtered = _inflated(parts.compressed, height * (row_bytes + 1))
    if filtered is None:
        return None
    stored = np.frombuffer(filtered, np.uint8)
    if any(filtered[:: row_bytes + 1]):
        content = unfilter(stored, height, row_bytes, max(pixel_bits // 8, 1))
    else:  # no row has a filter, as is usual with a palette
        content = stored.reshape(height, -1)[:, 1:]
    if not len(content):
        return None
    if parts.has_trailing_chunks:
        with Image.open(io.BytesIO(_with_one_pixel(data, parts, pixel_bits))) as small:
            small.load()
            opened.info = small.info
    return Rows(content, opened.tile[0][3])


class _Parts(NamedTuple):
    compressed: bytes
    start: int  # of the chunks of pixels
    end: int
    has_trailing_chunks: bool


def _parts(data: bytes) -> _Parts | None:
    """None unless the pixels are in one run of chunks with right checksums, and the file has its end."""
    view, at = memoryview(data), _AFTER_HEADER
    pieces: list[memoryview] = []
    start = end = 0
    while at + _CHUNK_START.size + _CHECKSUM.size <= len(data):
        length, name = _CHUNK_START.unpack_from(data, at)
        content, checksum = at + _CHUNK_START.size, at + _CHUNK_START.size + length
        following = checksum + _CHECKSUM.size
        if following > len(data) or name in _LEFT_TO_PILLOW:
            return None
        if name == b"IEND":
            return _Parts(b"".join(pieces), start, end, end != at) if pieces else None
        if name == b"IDAT":
            # ISA-L accepts some damaged tables that zlib refuses, but not past this checksum.
            is_sound = isal_zlib.crc32(view[content - len(name) : checksum]) == _CHECKSUM.unpack_from(data, checksum)[0]
            if not is_sound or (pieces and at != end):
                return None
            pieces.append(view[content:checksum])
            start, end = start or at, following
        at = following
    return None


def _inflated(compressed: bytes, size: int) -> bytes | None:
    """None unless the stream holds exactly `size` bytes, with the right checksum."""
    has_zlib_header = compressed[:1] and compressed[0] & 0x8F == 0x08 and int.from_bytes(compressed[:2]) % 31 == 0
    if not has_zlib_header:
        return None
    inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB)
    try:
        content = inflater.decompress(compressed, size + 1)
    except igzip_lib.IsalError:  # type: ignore[misc]  # its stub declares an instance
        return None
    return content if inflater.eof and len(content) == size else None


def _with_one_pixel(data: bytes, parts: _Parts, pixel_bits: int) -> bytes:
    """The file with all its other chunks. Pillow reads those after the pixels only once it has decoded them."""
    header = struct.pack(">II", 1, 1) + data[_AFTER_HEADER - _CHECKSUM.size - 5 : _AFTER_HEADER - _CHECKSUM.size]
    pixel = isal_zlib.compress(bytes(1 + (pixel_bits + 7) // 8))
    before, after = data[_AFTER_HEADER : parts.start], data[parts.end :]
    return data[:_SIGNATURE_BYTES] + _chunk(b"IHDR", header) + before + _chunk(b"IDAT", pixel) + after


def _chunk(name: bytes, content: bytes) -> bytes:
    return _CHUNK_START.pack(len(content), name) + content + _CHECKSUM.pack(isal_zlib.crc32(name + content))
