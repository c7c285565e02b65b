"""Steps that read around each pixel, or anywhere in the source."""

import math
from collections.abc import Sequence
from typing import Any

from PIL import ImageFilter

from fastvision.image import geometry
from fastvision.image.kernels import blur, warp
from fastvision.image.kernels.common import PILLOW, Floats
from fastvision.image.plan import Plan, Whole

_MAX_BOX_RADIUS = 8  # Pillow's running sum takes the same time at any radius, and wins beyond this


def pillow_blur(source: Plan, image_filter: Any) -> Plan | None:
    """The step that applies `image_filter` to `source`, if it is Pillow's GaussianBlur or BoxBlur; or else None."""
    if type(image_filter) not in (ImageFilter.GaussianBlur, ImageFilter.BoxBlur):
        return None
    radii = image_filter.radius if isinstance(image_filter.radius, tuple | list) else (image_filter.radius,) * 2
    if len(radii) != 2 or not all(0 <= radius <= _MAX_BOX_RADIUS for radius in radii):
        return None
    if type(image_filter) is ImageFilter.BoxBlur:
        return Whole(source, blur.box_blur, *map(blur.box_weights, radii), 1)
    return Whole(source, blur.box_blur, *(blur.box_weights(blur.box_radius(radius)) for radius in radii), 3)


def projection(
    source: Plan, size: tuple[int, int], matrix: Sequence[float], filter_code: int, fill: Any, maths: int = PILLOW
) -> Plan | None:
    """The step for `Image.transform`; None if the kernels cannot do it.

    Args:
        source: The image before.
        size: The width and height of the result.
        matrix: From the result to the source: 6 numbers for an affine warp, or 8 for a perspective one.
        filter_code: Pillow's number of the filter.
        fill: The colour outside the source, or None.
        maths: Whose treatment of the edge to follow, from `kernels.common`.
    """
    if filter_code not in warp.FILTERS or not can_warp(source) or max(size) > warp.MAX_SIDE:
        return None
    numbers, colour = tuple(map(float, matrix)), _colour(fill, source.channels)
    if not math.isfinite(sum(numbers)):
        return None
    a, b, left, d, e, top = numbers[:6]
    is_affine = len(numbers) == 6
    if is_affine and (a, b, d, e) == (1, 0, 0, 1) and left.is_integer() and top.is_integer():
        return geometry.Border(source, (-int(left), -int(top)), size, colour)
    numbers += (0.0, 0.0) * is_affine
    edge = warp.HARD if maths == PILLOW else _fading(fill)
    return Whole(source, warp.project, numbers, is_affine, *size, int(filter_code), _word(colour), edge, size=size)


def displacement(source: Plan, field: Floats, filter_code: int, fill: Any) -> Plan:
    """The step that reads each pixel of `source` where `field` says; `filter_code` and `fill` as for `projection`."""
    return Whole(source, warp.displace, field, filter_code, _word(_colour(fill, source.channels)), _fading(fill))


def can_warp(source: Plan) -> bool:
    """Whether `source` is small enough for the kernels' positions."""
    return max(source.width, source.height) <= warp.MAX_SIDE


def _fading(fill: Any) -> int:
    return warp.FADED if fill is None else warp.FADED_TWICE


def _colour(fill: Any, channels: int) -> tuple[int, ...]:
    return geometry.clipped_colour((0,) * channels if fill is None else fill)


def _word(colour: tuple[int, ...]) -> int:
    return int.from_bytes(bytes(colour), "little")
