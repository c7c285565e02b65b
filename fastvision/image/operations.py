"""Deferred steps for which Pillow's Image has no method. Each returns None for an image that it cannot defer.

A function under `_operation` is called with an image in place of its first two arguments.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from PIL import Image, ImageOps

from fastvision.image import colour, filters, geometry, pillow
from fastvision.image.deferred import MAX_SIDE, DeferredImage, defer
from fastvision.image.kernels import blur, warp
from fastvision.image.kernels.colour import CONTRAST, HUE, SATURATION
from fastvision.image.kernels.common import PILLOW, Floats, Pixels
from fastvision.image.limits import under_our_limit
from fastvision.image.plan import BAND_PIXELS, Box, Held, Plan, Whole

_SMALL_AREA = 2500  # Pillow resizes a loaded image up to this sooner than its pixels are copied out


def _operation(step: Callable[..., Plan | None]) -> Callable[..., DeferredImage | None]:
    """From a function of a plan and its arithmetic to one of an image."""

    @functools.wraps(step)
    def apply(image: Image.Image, *args: Any) -> DeferredImage | None:
        deferred: Any = defer(image)
        source = getattr(deferred, "plan", None)
        plan = source and step(source, deferred.maths, *args)
        return deferred.derive(plan) if plan else None

    return apply


def resized(image: Image.Image, size: tuple[int, int], filter_code: int) -> Image.Image:
    """Any `image` at a new `size`, by any `filter_code`. A loaded image goes the way that suits its area."""
    area = image.size[0] * image.size[1]
    if getattr(image, "plan", None) or not filter_code or area <= _SMALL_AREA or image.mode not in ("L", "RGB"):
        return image.resize(size, filter_code)
    if area < 2 * BAND_PIXELS:
        return defer(image).resize(size, filter_code)
    plan = geometry.Resize(pillow.Borrowed(under_our_limit(image)), (int(size[0]), int(size[1])), filter_code)
    return DeferredImage(Held(plan.render()), image.info.copy().copy)


def resized_crop(image: Image.Image, box: Box, size: tuple[int, int], filter_code: int) -> DeferredImage | None:
    """A crop and then a resize, for the usual case: a deferred `image`, and a `box` of whole numbers inside it.

    Args:
        image: Any PIL image.
        box: Left, top, right and bottom.
        size: The new width and height.
        filter_code: Pillow's number of the filter.
    """
    if not isinstance(image, DeferredImage) or not image.plan or not filter_code:
        return None
    (left, top, right, bottom), (width, height), source = box, size, image.plan
    if not (type(left) is type(top) is type(right) is type(bottom) is type(width) is type(height) is int):
        return None
    is_inside = 0 <= left < right <= source.width and 0 <= top < bottom <= source.height
    if not (is_inside and 0 < width < MAX_SIDE and 0 < height < MAX_SIDE) or size == (right - left, bottom - top):
        return None
    return image.derive(geometry.Resize(geometry.Crop(source, box), size, filter_code, False, image.maths != PILLOW))


def on_canvas(image: DeferredImage, corner: tuple[int, int], size: tuple[int, int], fill: Any) -> DeferredImage:
    """A constant border, with or without a crop after it, as one step.

    Args:
        image: It has a plan.
        corner: Where its top left corner goes. That may lie outside the result.
        size: The width and height of the result.
        fill: The colour around the image.
    """
    source: Any = image.plan
    plan = geometry.Border(source, corner, size, geometry.clipped_colour(fill))
    return image.derive(plan, image.info_after(ImageOps.expand))


@_operation
def extended(source: Plan, _: int, borders: Box, mode: str) -> Plan | None:
    """With `borders` that continue the image, in one of `np.pad`'s `mode`s."""
    return None if min(borders) < 0 else geometry.Extend(source, borders, mode)


@_operation
def adjusted(source: Plan, maths: int, kind: int, amount: float) -> Plan:
    """With the adjustment of this `kind`, from `kernels.colour`, by this `amount`."""
    if source.channels == 1 and kind in (SATURATION, HUE):
        return source
    return colour.Adjust(source, (kind, float(amount)), source.channels, maths)


@_operation
def adjusted_in_turn(source: Plan, maths: int, adjustments: Sequence[tuple[int, float]]) -> Plan:
    """An RGB image after several `adjustments`, each a kind and an amount."""
    run: tuple[float, ...] = ()
    for kind, amount in adjustments:
        if kind == CONTRAST and run:  # it needs the mean of the image so far
            source, run = colour.Adjust(source, run, 3, maths), ()
        run += kind, float(amount)
    return colour.Adjust(source, run, 3, maths)


@_operation
def greyed(source: Plan, maths: int, channels: int) -> Plan:
    """Grey, in 1 or 3 `channels`."""
    return colour.grey(source, channels, maths)


@_operation
def looked_up(source: Plan, _: int, table: Pixels) -> Plan:
    """With each level replaced by its entry in the `table`."""
    return colour.LookUp(source, table)


@_operation
def equalized(source: Plan, _: int) -> Plan:
    """With each channel's histogram flattened."""
    return colour.Equalize(source)


@_operation
def stretched(source: Plan, maths: int) -> Plan:
    """With each channel stretched to the full range."""
    return colour.Autocontrast(source, maths)


@_operation
def sharpened(source: Plan, maths: int, factor: float) -> Plan:
    """Smoothed by a `factor` below 1, or sharpened by one above."""
    return source if min(source.width, source.height) < 3 else Whole(source, blur.sharpen, float(factor), maths)


@_operation
def blurred(source: Plan, _: int, sizes: Sequence[int], sigmas: Sequence[float]) -> Plan:
    """With a Gaussian blur, whose `sizes` and `sigmas` are across, then down."""
    return Whole(source, blur.blur, *map(blur.gaussian_weights, sizes, sigmas))


@_operation
def displaced(source: Plan, _: int, field: Floats, filter_code: int, fill: Any) -> Plan | None:
    """With each pixel read where the `field` says, by this `filter_code`, and `fill` outside."""
    if filter_code not in (warp.NEAREST, warp.BILINEAR) or not filters.can_warp(source):
        return None
    # Computed now, as the field belongs to the caller.
    return Held(filters.displacement(source, field, filter_code, fill).render())
