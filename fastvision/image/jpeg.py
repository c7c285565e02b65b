"""A JPEG file as the source of a plan: it decodes only the box that is asked for."""

import threading
from collections.abc import Iterator
from typing import Any

import simplejpeg

from fastvision.image import arena, pillow
from fastvision.image.kernels.common import Pixels
from fastvision.image.kernels.region import Layout, decode_region
from fastvision.image.plan import Box, Plan, band_boxes, view

_MIN_INDEXED_BYTES = 3000  # a smaller file is decoded whole sooner than its tables are built
_LEAST_PROGRESSIVE_SHARE = 0.7  # of the whole image's time, which any box of it takes


class _Habit(threading.local):
    """Pipelines repeat themselves: after a sample whose views added up to more than its area, expect another."""

    many_views = False


_habit = _Habit()


def seek_index_of(data: bytes) -> bytes:
    """The index of the file `data`, for keeping with it; empty if it would not be used."""
    return (len(data) >= _MIN_INDEXED_BYTES and arena.shared_arena().index_of(data)) or b""


class Jpeg(Plan):
    """A tidy JPEG of one or three components, in RGB.

    Args:
        data: The whole file.
        name: What error messages call it.
        size: Its width and height.
        layout: That of its MCUs, if it can be cut.
        is_progressive: Whether it is cut from the start of each scan, without an index.
        index: Its seek index, if one was stored with it; empty for none.
    """

    channels = 3

    def __init__(
        self,
        data: bytes,
        name: str,
        size: tuple[int, int],
        layout: Layout | None,
        is_progressive: bool,
        index: bytes | None,
    ) -> None:
        self.width, self.height = self._size = size
        self.data, self.name = data, name
        self._layout, self._is_progressive = layout, is_progressive
        self._index = b"" if is_progressive else index
        self._whole: Pixels | None = None
        self._share_asked = 0.0

    def pixels(self, box: Box) -> Pixels:
        return self._pixels(box, self._is_last_view(box) and self._share_asked < 1)

    def bands(self, box: Box) -> Iterator[Pixels]:
        if self._is_progressive:  # each band would read the scans again
            return super().bands(box)
        is_last_view = self._is_last_view(box)
        return (self._pixels(band, is_last_view) for band in band_boxes(box))

    def _is_last_view(self, box: Box) -> bool:
        """Counts the view, and guesses."""
        expect_more = _habit.many_views
        share = (box[2] - box[0]) * (box[3] - box[1]) / (self.width * self.height)
        self._share_asked += max(share, _LEAST_PROGRESSIVE_SHARE) if self._is_progressive else share
        _habit.many_views = self._share_asked > 1
        return not expect_more and self._share_asked <= 1

    def _pixels(self, box: Box, may_seek: bool) -> Pixels:
        part = self._decode_part(box) if may_seek and self._whole is None else None
        return view(self._decode_whole(), box) if part is None else part

    def check(self) -> None:
        """Raises now if the file is damaged."""
        if not self.seek_index():
            self._decode_whole()

    def read_info(self) -> dict[Any, Any]:
        """The `info` that Pillow gives the image."""
        with pillow.opened(self.data, self.name) as image:
            return image.info

    def known_index(self) -> tuple[bytes | None, bytes]:
        """The seek index if one has been built, without building it; or else None, and the key to keep one under.

        The index is empty if the file can have none.
        """
        if not self._layout or self._is_progressive:
            return b"", b""
        if self._index:
            return self._index, b""
        key = arena.digest(self.data)
        index = arena.shared_arena().find(key)
        arena.lookups.hits += index is not None
        arena.lookups.misses += index is None
        return index, key

    def seek_index(self) -> bytes:
        """The index, which is built now if need be; empty if the file can have none, or is too small to gain."""
        if self._index is None:
            self._index = seek_index_of(self.data) if self._layout else b""
        return self._index

    def can_be_cut(self) -> bool:
        """Whether a box costs less than the whole image, as far as is known."""
        return bool(self._layout and (self._is_progressive or self.seek_index()))

    def _decode_part(self, box: Box) -> Pixels | None:
        if not (self._layout and self.can_be_cut()):
            return None
        pixels = decode_region(self.data, self.seek_index(), *self._layout, *self._size, *box)
        if pixels is None:
            self._layout = None
        return pixels

    def _decode_whole(self) -> Pixels:
        if self._whole is None:
            self._whole = self._decode_part((0, 0, *self._size))
        if self._whole is None:
            try:
                self._whole = simplejpeg.decode_jpeg(self.data, strict=True)
            except (ValueError, KeyError):  # on any anomaly, Pillow's verdict stands
                self._whole = pillow.decode_rgb(self.data, self.name)[0]
        return self._whole
