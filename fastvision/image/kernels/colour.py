"""Brightness, contrast, saturation and hue, any number of them in one pass, rounding after each as torchvision does.

A row at a time is unpacked into three planes of floats, which stay in the cache while the adjustments run.
"""

from typing import Any

import numpy as np
from numba import float32, float64, int32, intp, types, uint8
from numpy.typing import NDArray

from fastvision.image.kernels import simd
from fastvision.image.kernels.allocation import zeros
from fastvision.image.kernels.common import PILLOW, PIXELS, Floats, Pixels, at_least, blend, round_up, with_slack
from fastvision.image.kernels.compiling import helper, inlined, kernel

BRIGHTNESS, CONTRAST, SATURATION, HUE = range(4)
_LANES = 16
_RGB_LANES = 3 * _LANES


@inlined
def _load(planes: Floats, x: int) -> Any:
    size = planes.shape[1]
    return simd.load(planes, x, _LANES), simd.load(planes, size + x, _LANES), simd.load(planes, 2 * size + x, _LANES)


@inlined
def _store(planes: Floats, x: int, red: Any, green: Any, blue: Any) -> None:
    simd.store(planes, x, red)
    simd.store(planes, planes.shape[1] + x, green)
    simd.store(planes, 2 * planes.shape[1] + x, blue)


@inlined
def _read(source: Pixels, y: int, x: int) -> Any:
    if source.shape[2] == 1:
        grey = simd.convert(simd.load(source, y * source.strides[0] + x, _LANES), float32)
        return grey, grey, grey
    red, green, blue = simd.split3(simd.load(source, y * source.strides[0] + 3 * x, _RGB_LANES))
    return simd.convert(red, float32), simd.convert(green, float32), simd.convert(blue, float32)


@inlined
def _bytes(levels: Any) -> Any:
    return simd.convert(simd.convert(levels, int32), uint8)


@inlined
def _grey(red: Any, green: Any, blue: Any, maths: int) -> Any:
    if maths == PILLOW:  # its integer formula, which floats hold exactly
        return simd.floor(red * (19595 / 65536) + green * (38470 / 65536) + blue * (7471 / 65536) + 0.5)
    return simd.floor(red * 0.2989 + green * 0.587 + blue * 0.114)


@helper
def _mean_grey(source: Pixels, width: int, maths: int) -> float:
    """`source` may be wider than `width`, if the rest is black."""
    padded_width, total = source.shape[1], 0.0
    sums = zeros(round_up(padded_width, _LANES) + _LANES, np.int32)
    for y in range(len(source)):
        for step in range(0, padded_width, _LANES):
            red, green, blue = _read(source, y, min(step, padded_width - _LANES))
            grey = red if source.shape[2] == 1 else _grey(red, green, blue, maths)
            simd.store(sums, step, simd.load(sums, step, _LANES) + simd.convert(grey, int32))
    whole = padded_width - padded_width % _LANES
    for x in range(padded_width):
        total += sums[x if x < whole else x + whole + _LANES - padded_width]  # the last vector overlaps its neighbour
    mean = total / (len(source) * width)
    return np.floor(mean + 0.5) if maths == PILLOW else mean


@inlined
def _hue(red: Any, green: Any, blue: Any, high: Any, low: Any) -> Any:
    """From -1 to 5, rounded as Pillow's is: one of the two lesser channels is the lowest, which leaves one division."""
    from_red, from_green = red >= high, green >= high
    rising = simd.where(from_red, green, simd.where(from_green, blue, red))
    falling = simd.where(from_red, blue, simd.where(from_green, red, green))
    centre = simd.where(from_red, 0, simd.where(from_green, 2, low - low + 4))
    part = (high - simd.maximum(rising, falling)) / simd.maximum(high - low, 1)
    return simd.where(rising >= falling, centre + 1 - part, centre - 1 + part)


@inlined
def _level_of(fraction: Any) -> Any:
    return simd.convert(simd.convert(fraction, float64) * 255, int32)


@inlined
def _share_of_chroma(hue: Any, centre: int) -> Any:
    """How much of the chroma the channel at `centre` lacks. `hue` is from 0 to 6."""
    distance = simd.maximum(hue - centre, centre - hue)
    return simd.minimum(simd.maximum(simd.minimum(distance - 1, 5 - distance), 0), 1)


@helper
def _turn_hue(planes: Floats, turns: float, maths: int) -> None:
    for x in range(0, planes.shape[1], _LANES):
        red, green, blue = _load(planes, x)
        high, low = simd.maximum(simd.maximum(red, green), blue), simd.minimum(simd.minimum(red, green), blue)
        hue, chroma = _hue(red, green, blue, high, low), high - low
        if maths == PILLOW:  # by way of 8-bit HSV, where one level of hue is up to six of red
            turned = simd.convert(hue, float64) * (1 / 6)
            levels = _level_of(simd.convert(turned - simd.floor(turned), float32)) + int(turns * 255)
            hue = simd.convert(levels & 255, float32) * (6 / 255)
            chroma = high * simd.convert(_level_of(chroma / simd.maximum(high, 1)), float32) * (1 / 255)
            top = high + 0.5
        else:
            turned = hue * (1 / 6) + turns
            hue, chroma, top = (turned - simd.floor(turned)) * 6, chroma * (255.999 / 255), high * (255.999 / 255)
        red, green = top - chroma * _share_of_chroma(hue, 0), top - chroma * _share_of_chroma(hue, 2)
        blue = top - chroma * _share_of_chroma(hue, 4)
        _store(planes, x, simd.floor(red), simd.floor(green), simd.floor(blue))


@helper
def _saturate(planes: Floats, factor: float, maths: int) -> None:
    for x in range(0, planes.shape[1], _LANES):
        red, green, blue = _load(planes, x)
        grey = _grey(red, green, blue, maths)
        if factor == 0:
            _store(planes, x, grey, grey, grey)
        else:
            red, green = blend(grey, red, factor, maths), blend(grey, green, factor, maths)
            _store(planes, x, red, green, blend(grey, blue, factor, maths))


@helper
def _scale(planes: Floats, base: np.float32, factor: float, maths: int) -> None:
    for x in range(0, planes.size, _LANES):
        simd.store(planes, x, blend(base, simd.load(planes, x, _LANES), factor, maths))


@kernel(PIXELS, types.Array(float64, 1, "C"), intp, intp)
def adjust(pixels: Pixels, adjustments: NDArray[np.float64], channels: int, maths: int) -> Pixels:
    """Applies several adjustments in one pass.

    Args:
        pixels: Grey or RGB.
        adjustments: Kinds and amounts in turn. Only the first may be CONTRAST, which needs its input's mean.
        channels: Of the result. A single one is the first.
        maths: Whose rounding to follow.
    """
    height, width, _ = pixels.shape
    source = at_least(pixels, 1, _LANES * pixels.shape[2])
    has_contrast = len(adjustments) > 0 and adjustments[0] == CONTRAST
    mean = np.float32(_mean_grey(source, width, maths) if has_contrast else 0)
    planes = zeros((3, round_up(width, _LANES)), np.float32)
    out = with_slack(height, width, channels, np.uint8)
    for y in range(height):
        for step in range(0, width, _LANES):
            x = min(step, source.shape[1] - _LANES)
            red, green, blue = _read(source, y, x)
            _store(planes, x, red, green, blue)
        for at in range(0, len(adjustments), 2):
            kind, amount = adjustments[at], adjustments[at + 1]
            if kind == HUE:
                _turn_hue(planes, amount, maths)
            elif kind == SATURATION:
                _saturate(planes, amount, maths)
            else:
                _scale(planes, mean if kind == CONTRAST else np.float32(0), amount, maths)
        for x in range(0, width, _LANES):
            red, green, blue = _load(planes, x)
            if channels == 1:
                simd.store(out, y * width + x, _bytes(red))
            else:
                simd.store(out, 3 * (y * width + x), simd.interleave((_bytes(red), _bytes(green), _bytes(blue))))
    return out
