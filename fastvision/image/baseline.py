"""Rewriting a progressive JPEG as a baseline one with the same coefficients, which can be indexed."""

import functools
import io
import math
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from PIL import Image

from fastvision.image import _native, pillow
from fastvision.image.kernels.rewriting import baseline_scan

_BASELINE_FRAME, _PROGRESSIVE_FRAME, _HUFFMAN, _SCAN, _RESTART_INTERVAL = 0xC0, 0xC2, 0xC4, 0xDA, 0xDD
_START, _END = b"\xff\xd8", b"\xff\xd9"
_AC = 0x10  # in a Huffman table's number

HuffmanTable = tuple[np.ndarray, np.ndarray]  # the lengths and the symbols, in the order of their codes


class _Segment(NamedTuple):
    marker: int
    content: bytes

    def written(self) -> bytes:
        return struct.pack(">BBH", 0xFF, self.marker, len(self.content) + 2) + self.content


def as_baseline(data: bytes, name: str) -> bytes | None:
    """A baseline file with the same pixels and metadata; or None, as for any file that is not progressive.

    Args:
        data: A whole file that decodes.
        name: What error messages call it.
    """
    (width, height), layout, is_progressive = _native.probe(data) or ((0, 0), None, False)
    if not (layout and is_progressive):
        return None
    blocks, across, down, _ = layout
    columns, rows = math.ceil(width / (8 * across)), math.ceil(height / (8 * down))
    scan = baseline_scan(data, blocks, columns, rows, _standard_tables()[1])
    if scan is None:
        return None
    rewritten = _rewritten(data, scan.tobytes())
    with suppress(OSError):  # the standard tables lack codes for values that no image has
        if np.array_equal(pillow.decode_rgb(rewritten, name)[0], pillow.decode_rgb(data, name)[0]):
            return rewritten
    return None


def _segments_before_scans(data: bytes) -> Iterator[_Segment]:
    """Of a file with a tidy header."""
    start = len(_START)
    while data[start + 1] != _SCAN:
        end = start + 2 + int.from_bytes(data[start + 2 : start + 4])
        yield _Segment(data[start + 1], data[start + 4 : end])
        start = end


def _huffman_tables(content: bytes) -> Iterator[tuple[int, HuffmanTable]]:
    while content:
        lengths = np.repeat(np.arange(1, 17, dtype=np.int32), list(content[1:17]))
        yield content[0], (lengths, np.frombuffer(content, np.uint8, len(lengths), 17))
        content = content[17 + len(lengths) :]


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
    content = b"".join(
        segment.content for segment in _segments_before_scans(file.getvalue()) if segment.marker == _HUFFMAN
    )
    tables = dict(_huffman_tables(content))
    codes = [_for_writing(tables[kind | number]) for number in (0, 1, 1) for kind in (0, _AC)]
    return _Segment(_HUFFMAN, content), np.stack(codes)


def _rewritten(data: bytes, scan: bytes) -> bytes:
    """The progressive file `data` with this one `scan`, which has the standard tables."""
    segments = list(_segments_before_scans(data))
    frame = next(segment.content for segment in segments if segment.marker == _PROGRESSIVE_FRAME)
    ids = frame[6::3]
    selectors = [byte for number, own in enumerate(ids) for byte in (own, 0x11 if number else 0)]
    written = [
        segment for segment in segments if segment.marker not in (_PROGRESSIVE_FRAME, _HUFFMAN, _RESTART_INTERVAL)
    ]
    written += [_Segment(_BASELINE_FRAME, frame), _standard_tables()[0]]
    written += [_Segment(_SCAN, bytes([len(ids), *selectors, 0, 63, 0]))]
    return b"".join([_START, *(segment.written() for segment in written), scan.replace(b"\xff", b"\xff\x00"), _END])
