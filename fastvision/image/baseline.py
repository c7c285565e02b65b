"""Rewriting a progressive JPEG as a baseline one with the same coefficients, which can be cut."""

import functools
import io
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

from fastvision.image import pillow
from fastvision.image.kernels.progressive import read_scan, write_scan

_BASELINE_FRAME, _PROGRESSIVE_FRAME, _HUFFMAN, _SCAN, _RESTART_INTERVAL = 0xC0, 0xC2, 0xC4, 0xDA, 0xDD
_START, _END = b"\xff\xd8", b"\xff\xd9"
_MARKER = re.compile(rb"\xff([^\x00\xd0-\xd7\xff])")
_RESTART = re.compile(rb"\xff[\xd0-\xd7]")
_AC = 0x10  # in a Huffman table's number
_MAX_SCANS = 100  # encoders write about ten, and each costs a pass over the image

HuffmanTable = tuple[np.ndarray, np.ndarray]  # the lengths and the symbols, in the order of their codes


class _Segment(NamedTuple):
    marker: int
    content: bytes
    scan: bytes = b""

    def written(self) -> bytes:
        return struct.pack(">BBH", 0xFF, self.marker, len(self.content) + 2) + self.content + self.scan


def as_baseline(data: bytes, name: str) -> bytes | None:
    """A baseline file with the same pixels and metadata; or None, as for any file that is not progressive.

    Args:
        data: A whole file that decodes.
        name: What error messages call it.
    """
    if not data.startswith(_START):
        return None
    try:
        rewritten = _rewritten(list(_segments(data)))
        # This also catches scans that are damaged, or incomplete, which libjpeg smooths over.
        if rewritten and np.array_equal(pillow.decode_rgb(rewritten, name)[0], pillow.decode_rgb(data, name)[0]):
            return rewritten
    except (ValueError, LookupError, OSError, struct.error):
        pass
    return None


def _segments(data: bytes) -> Iterator[_Segment]:
    found = _MARKER.search(data, len(_START))
    while found and found[0] != _END:
        marker, start = ord(found[1]), found.end()
        end = start + int.from_bytes(data[start : start + 2])
        found = _MARKER.search(data, end)
        yield _Segment(marker, data[start + 2 : end], data[end : found.start()] if found and marker == _SCAN else b"")


def _huffman_tables(content: bytes) -> Iterator[tuple[int, HuffmanTable]]:
    while content:
        lengths = np.repeat(np.arange(1, 17, dtype=np.int32), list(content[1:17]))
        yield content[0], (lengths, np.frombuffer(content, np.uint8, len(lengths), 17))
        content = content[17 + len(lengths) :]


def _for_reading(table: HuffmanTable) -> np.ndarray:
    lengths, symbols = table
    spans = 1 << (16 - lengths)
    if spans.sum() > 1 << 16:
        raise ValueError("The table has too many codes")
    entries = np.repeat(lengths << 8 | symbols, spans)
    return np.pad(entries, (0, (1 << 16) - len(entries)))


def _for_writing(table: HuffmanTable) -> np.ndarray:
    lengths, symbols = table
    spans = 1 << (16 - lengths)
    entries = np.zeros(256, np.int32)
    entries[symbols] = lengths << 16 | (np.cumsum(spans) - spans) >> (16 - lengths)
    return entries


@functools.cache
def _standard_tables() -> tuple[_Segment, np.ndarray]:
    """The standard's example tables, taken from a file of libjpeg's; and their codes for Y, Cb and Cr."""
    Image.new("RGB", (1, 1)).save(file := io.BytesIO(), "JPEG")
    content = b"".join(segment.content for segment in _segments(file.getvalue()) if segment.marker == _HUFFMAN)
    tables = dict(_huffman_tables(content))
    codes = [_for_writing(tables[kind | number]) for number in (0, 1, 1) for kind in (0, _AC)]
    return _Segment(_HUFFMAN, content), np.stack(codes)


class _Frame:
    """The coefficients of an image, in the order of a baseline scan."""

    def __init__(self, header: bytes) -> None:
        precision, height, width, count = struct.unpack_from(">BHHB", header)
        self.ids = list(header[6::3])
        factors = [(1, 1)] if count == 1 else [divmod(both, 16) for both in header[7::3]]
        if precision != 8 or count not in (1, 3) or not (len(self.ids) == len(factors) == count and np.all(factors)):
            raise ValueError("A baseline file cannot hold it")
        mcu_width, mcu_height = (8 * max(along) for along in zip(*factors, strict=True))
        self.components = np.repeat(np.arange(count), [across * down for across, down in factors])
        shape = -(-height // mcu_height), -(-width // mcu_width), len(self.components)
        self._blocks = np.arange(np.prod(shape)).reshape(shape)
        self.coefficients = np.zeros((self._blocks.size, 64), np.int16)
        self._factors = factors
        self._blocks_in_image = [
            (-(-height * down // mcu_height), -(-width * across // mcu_width)) for across, down in factors
        ]

    def order(self, scanned: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """For a scan of these components: which of them each block of its MCU has, and the order of all its blocks."""
        if len(scanned) > 1:
            places = np.concatenate([np.flatnonzero(self.components == component) for component in scanned])
            return np.array([scanned.index(own) for own in self.components[places]]), self._blocks[..., places].ravel()
        # One component alone goes row by row, and leaves out the blocks that only fill an MCU.
        (across, down), (rows, columns) = self._factors[scanned[0]], self._blocks_in_image[scanned[0]]
        own = self._blocks[..., self.components == scanned[0]]
        grid = own.reshape(len(own), -1, down, across).transpose(0, 2, 1, 3).reshape(len(own) * down, -1)
        return np.zeros(1, np.intp), grid[:rows, :columns].ravel()

    def read(self, segment: _Segment, tables: dict[int, HuffmanTable], interval: int) -> None:
        *selectors, first, last, shifts = segment.content[1:]
        scanned = [self.ids.index(component_id) for component_id in selectors[::2]]
        if last > 63 or not scanned or len(selectors) % 2:
            raise ValueError("The scan's header is damaged")
        previous_shift, shift = divmod(shifts, 16)
        numbers = [_AC | both & 15 if first else both >> 4 for both in selectors[1::2]]
        needs_no_table = first == 0 and previous_shift
        lookups = [np.zeros(1, np.int32) if needs_no_table else _for_reading(tables[number]) for number in numbers]
        bits = np.frombuffer(_RESTART.sub(b"", segment.scan).replace(b"\xff\x00", b"\xff") + bytes(3), np.uint8)
        progression = first, last, previous_shift, shift
        read_scan(bits, np.stack(lookups), *self.order(scanned), self.coefficients, interval, progression)


def _rewritten(segments: list[_Segment]) -> bytes | None:
    markers = [segment.marker for segment in segments]
    if markers.count(_PROGRESSIVE_FRAME) != 1 or markers.count(_SCAN) > _MAX_SCANS:
        return None
    header = segments[markers.index(_PROGRESSIVE_FRAME)].content
    frame, interval = _Frame(header), 0
    tables: dict[int, HuffmanTable] = {}
    for segment in segments:
        if segment.marker == _HUFFMAN:
            tables.update(_huffman_tables(segment.content))
        elif segment.marker == _RESTART_INTERVAL:
            interval = int.from_bytes(segment.content[:2])
        elif segment.marker == _SCAN:
            frame.read(segment, tables, interval)
    standard, codes = _standard_tables()
    scan = write_scan(frame.coefficients, codes, frame.components).tobytes().replace(b"\xff", b"\xff\x00")
    selectors = [byte for number, own in enumerate(frame.ids) for byte in (own, 0x11 if number else 0)]
    replaced = (_PROGRESSIVE_FRAME, _HUFFMAN, _RESTART_INTERVAL)
    written = [segment for segment in segments[: markers.index(_SCAN)] if segment.marker not in replaced]
    written += [_Segment(_BASELINE_FRAME, header), standard]
    written += [_Segment(_SCAN, bytes([len(frame.ids), *selectors, 0, 63, 0]), scan)]
    return b"".join([_START, *(segment.written() for segment in written), _END])
