"""A JPEG file as the source of a plan: it decodes only the box that is asked for."""

import threading
from contextlib import suppress
from typing import Any

import simplejpeg

from fastvision.image import _native, pillow
from fastvision.image.arena import shared_arena
from fastvision.image.kernels.common import Pixels
from fastvision.image.plan import Box, Plan, shifted, view

# Past these, cutting costs more than it saves.
_MAX_CUT_SHARE = 0.85
_MIN_CUT_BYTES = 6000


class _Habit(threading.local):
    """Pipelines repeat themselves: after a sample whose views added up to more than its area, expect another."""

    many_views = False


_habit = _Habit()


class Jpeg(Plan):
    channels = 3

    def __init__(self, data: bytes, name: str, size: tuple[int, int], cuttable: bool) -> None:
        self.width, self.height = size
        self._data, self._name = data, name
        self._worth_cutting = cuttable and len(data) >= _MIN_CUT_BYTES
        self._index: bytes | None = None
        self._whole: Pixels | None = None
        self._share_asked = 0.0

    def pixels(self, box: Box) -> Pixels:
        expect_more = _habit.many_views
        self._share_asked += (box[2] - box[0]) * (box[3] - box[1]) / (self.width * self.height)
        _habit.many_views = self._share_asked > 1
        if self._whole is None and not expect_more and self._share_asked <= _MAX_CUT_SHARE:
            part = self._decode_part(box)
            if part is not None:
                return part
        return view(self._decode_whole(), box)

    def check(self) -> None:
        """Raises now if the file is damaged."""
        if not self._seek_index():
            self._decode_whole()

    def read_info(self) -> dict[Any, Any]:
        with pillow.opened(self._data, self._name) as image:
            return image.info

    def _seek_index(self) -> bytes:
        if self._index is None:
            self._index = shared_arena().index_of(self._data) if self._worth_cutting else b""
        return self._index

    def _decode_part(self, box: Box) -> Pixels | None:
        index = self._seek_index()
        cut = index and _native.cut(self._data, index, box)
        if not cut:
            return None
        data, left, top = cut
        pixels = _decode_strictly(data)
        return None if pixels is None else view(pixels, shifted(box, -left, -top))

    def _decode_whole(self) -> Pixels:
        if self._whole is None:
            pixels = _decode_strictly(self._data)
            self._whole = pillow.decode_rgb(self._data, self._name)[0] if pixels is None else pixels
        return self._whole


def _decode_strictly(data: bytes) -> Pixels | None:
    """None at any anomaly, on which Pillow's verdict stands."""
    with suppress(ValueError, KeyError):
        return simplejpeg.decode_jpeg(data, strict=True)
    return None
