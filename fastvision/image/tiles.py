"""RGB pixels in a lossless form, of which any box decodes alone and fast. docs/pack-format.md specifies it."""

import struct

import numpy as np

from fastvision.image.kernels.common import Pixels
from fastvision.image.kernels.untile import HEADER_BYTES, ROW_REACH, SIDE, untile
from fastvision.image.limits import check_size
from fastvision.image.plan import Box, Plan

_SIZE = struct.Struct("<II")
_OFFSET = np.dtype("<u4")
_BIT_COUNTS = np.array([value.bit_length() for value in range(256)], np.uint16)


class Tiles(Plan):
    """The source of a plan that decodes only the tiles under the box that is asked for.

    Args:
        data: What `encode_tiles` gave.
        name: What error messages call it.
    """

    channels = 3

    def __init__(self, data: bytes, name: str) -> None:
        self._data, self._name = np.frombuffer(data, np.uint8), name
        self.width, self.height = _SIZE.unpack(data[:HEADER_BYTES].ljust(HEADER_BYTES, b"\0"))
        check_size((self.width, self.height), name)
        count = _tiles_in(self.width) * _tiles_in(self.height)
        if not count or len(data) < HEADER_BYTES + count * _OFFSET.itemsize + ROW_REACH:
            raise self._damage()

    def pixels(self, box: Box) -> Pixels:
        """The pixels of `box`."""
        left, top, right, _ = box
        pixels = untile(self._data, _tiles_in(self.width), *box)
        if not len(pixels):
            raise self._damage()
        return pixels[top % SIDE :, left % SIDE : left % SIDE + right - left]

    def _damage(self) -> OSError:
        return OSError(f"Cannot read {self._name}: its tiles are damaged. Replace the file.")


def _tiles_in(length: int) -> int:
    return -(-length // SIDE)


def encode_tiles(pixels: Pixels) -> bytes:
    """The RGB `pixels`, as `Tiles` reads them."""
    height, width, _ = pixels.shape
    bands = [_encoded_band(pixels[top : top + SIDE]) for top in range(0, height, SIDE)]
    sizes = np.concatenate([tile_sizes for _, tile_sizes in bands])
    offsets = HEADER_BYTES + len(sizes) * _OFFSET.itemsize + np.cumsum(sizes) - sizes
    contents = [content for content, _ in bands]
    return b"".join([_SIZE.pack(width, height), offsets.astype(_OFFSET).tobytes(), *contents, bytes(ROW_REACH)])


def _encoded_band(band: Pixels) -> tuple[bytes, np.ndarray]:
    """A row of tiles, and each one's size."""
    rows, width, _ = band.shape
    band = np.pad(band, ((0, 0), (0, -width % SIDE), (0, 0)), "edge")
    planes = band.reshape(rows, -1, SIDE, 3).transpose(1, 0, 3, 2)[:, :, (1, 0, 2)]  # tile, row, colour, column
    planes = np.ascontiguousarray(planes)
    planes[:, :, 1:] -= planes[:, :, :1]
    zero = np.uint8(0)
    residuals = np.diff(np.diff(planes, axis=1, prepend=zero), axis=3, prepend=zero).view(np.int8)
    folded = ((residuals << 1) ^ (residuals >> 7)).view(np.uint8)  # 0, -1, 1, -2 become 0, 1, 2, 3
    bit_counts = _BIT_COUNTS[folded.max(3)]
    words = np.stack([np.packbits(folded & (1 << bit), bitorder="little").view("<u4") for bit in range(8)], 1)
    headers = (bit_counts << np.array([0, 4, 8], np.uint16)).sum(2, dtype="<u2", keepdims=True)
    # In units of two bytes: a row's header, and then the words of each colour's bits, of which the zero ones are cut.
    whole = np.concatenate([headers, words.view("<u2").reshape(*headers.shape[:2], -1)], 2)
    is_used = (np.arange(16) < 2 * bit_counts[..., None]).reshape(*headers.shape[:2], -1)
    is_kept = np.concatenate([np.ones(headers.shape, bool), is_used], 2)
    return whole[is_kept].tobytes(), 2 * is_kept.sum((1, 2))
