"""Steps that change each pixel by itself. Neighbouring steps of one kind become a single pass."""

import numpy as np

from fastvision.image.kernels import colour, tone
from fastvision.image.kernels.colour import CONTRAST, SATURATION
from fastvision.image.kernels.common import Pixels
from fastvision.image.plan import Box, CostlyStep, Plan, view


class LookUp(CostlyStep):
    """Replaces each level by its entry in a table.

    Args:
        source: The image before.
        table: 1 x 256 x (1 or the image's channels).
    """

    def __init__(self, source: Plan, table: Pixels) -> None:
        if type(source) is LookUp and not source.is_computed:
            first = source.table if source.table.shape[2] >= table.shape[2] else source.table.repeat(3, 2)
            source, table = source.source, tone.look_up(first, table)
        super().__init__(source)
        self.table: Pixels = table

    def compute(self, box: Box) -> Pixels:
        return tone.look_up(self.source.pixels(box), self.table)


class Equalize(CostlyStep):
    """Flattens the histogram of each channel of `source`."""

    def compute(self, box: Box) -> Pixels:
        pixels = self.source.render()
        return tone.look_up(view(pixels, box), tone.equalizing_table(pixels))


class Autocontrast(CostlyStep):
    """Stretches each channel to the full range.

    Args:
        source: The image before.
        maths: Whose rounding to follow, from `kernels.common`.
    """

    def __init__(self, source: Plan, maths: int) -> None:
        super().__init__(source)
        self.maths = maths

    def compute(self, box: Box) -> Pixels:
        pixels = self.source.render()
        return tone.look_up(view(pixels, box), tone.stretching_table(pixels, self.maths))


class Adjust(CostlyStep):
    """Changes brightness, contrast, saturation or hue, or just the number of channels.

    Args:
        source: The image before.
        adjustments: A kind from `kernels.colour` and its amount, or empty.
        channels: Of the result. One is for a result that is grey.
        maths: Whose rounding to follow, from `kernels.common`.
    """

    def __init__(self, source: Plan, adjustments: tuple[float, ...], channels: int, maths: int) -> None:
        is_contrast = adjustments[:1] == (CONTRAST,)
        if type(source) is Adjust and source.maths == maths and not (source.is_computed or is_contrast):
            adjustments, source = source.adjustments + adjustments, source.source
        super().__init__(source)
        self.adjustments: tuple[float, ...] = adjustments
        self.maths: int = maths
        self.channels = channels

    def compute(self, box: Box) -> Pixels:
        needs_all = self.adjustments[:1] == (CONTRAST,)
        pixels = self.source.render() if needs_all else self.source.pixels(box)
        adjusted = colour.adjust(pixels, np.array(self.adjustments, np.float64), self.channels, self.maths)
        return view(adjusted, box) if needs_all else adjusted


def grey(source: Plan, channels: int, maths: int) -> Plan:
    """The step that makes `source` grey, in 1 or 3 `channels`, with the rounding of `maths`."""
    return Adjust(source, (SATURATION, 0) if source.channels == 3 else (), channels, maths)
