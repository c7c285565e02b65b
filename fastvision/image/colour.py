"""Steps that change each pixel by itself. Neighbouring steps of one kind become a single pass."""

import numpy as np

from fastvision.image.kernels import colour, tone
from fastvision.image.kernels.colour import CONTRAST, SATURATION
from fastvision.image.kernels.common import Pixels
from fastvision.image.plan import Box, CostlyStep, Plan, view


class LookUp(CostlyStep):
    def __init__(self, source: Plan, table: Pixels) -> None:
        """`table` is 1 x 256 x (1 or the image's channels)."""
        if isinstance(source, LookUp) and not source.is_computed:
            first = source._table if source._table.shape[2] >= table.shape[2] else source._table.repeat(3, 2)
            source, table = source.source, tone.look_up(first, table)
        super().__init__(source)
        self._table: Pixels = table

    def compute(self, box: Box) -> Pixels:
        return tone.look_up(self.source.pixels(box), self._table)


class Adjust(CostlyStep):
    def __init__(self, source: Plan, adjustments: tuple[float, ...], channels: int, maths: int) -> None:
        """`adjustments` is a kind from `kernels.colour` and its amount, or empty."""
        if isinstance(source, Adjust) and source._is_open_to(maths) and adjustments[:1] != (CONTRAST,):
            adjustments, source = source._adjustments + adjustments, source.source
        super().__init__(source)
        self._adjustments: tuple[float, ...] = adjustments
        self._maths: int = maths
        self.channels = channels

    def _is_open_to(self, maths: int) -> bool:
        return self._maths == maths and not self.is_computed

    def compute(self, box: Box) -> Pixels:
        needs_all = self._adjustments[:1] == (CONTRAST,)
        pixels = self.source.render() if needs_all else self.source.pixels(box)
        adjusted = colour.adjust(pixels, np.array(self._adjustments, np.float64), self.channels, self._maths)
        return view(adjusted, box) if needs_all else adjusted


def grey(source: Plan, channels: int, maths: int) -> Plan:
    return Adjust(source, (SATURATION, 0) if source.channels == 3 else (), channels, maths)
