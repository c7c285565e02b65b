"""Rotations, and affine, perspective and elastic warps."""

# Each function returns the kind of image that it is given, which mypy cannot follow.
# mypy: disable-error-code="return-value"

import math
from collections.abc import Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
from PIL import Image

from fastvision.frameworks import is_tensor, require
from fastvision.image import defer, operations
from fastvision.image.kernels import warp
from fastvision.image.kernels.common import PILLOW
from fastvision.transforms import _arguments
from fastvision.transforms._arguments import Fill, ImageT, Interpolation, InterpolationMode
from fastvision.transforms.functional._inputs import (
    Function,
    each_channel,
    image_like,
    on_others,
    pillow_fill,
    through_tensor,
    without_info,
)
from fastvision.transforms.functional._torchvision import with_torchvision

if TYPE_CHECKING:
    from torch import Tensor

Points = Sequence[Sequence[float]]


def warp_filter(interpolation: Any) -> int:
    """Pillow's code for an `interpolation` that warps take."""
    filter_code = _arguments.pillow_filter(interpolation)
    if filter_code not in warp.FILTERS:
        name = _arguments.interpolation_mode(interpolation).name
        raise ValueError(f"interpolation={name}: warps take NEAREST, BILINEAR or BICUBIC")
    return filter_code


def _fill(fill: Fill, img: Any) -> Any:
    """A tensor's edge fades differently without a fill than with a black one."""
    return None if fill is None and getattr(img, "maths", PILLOW) != PILLOW else pillow_fill(fill, img)


def _prepared(img: Any, filter_code: int) -> Any:
    """A nearest warp gains less than it costs to copy a loaded image's pixels."""
    return img if filter_code == warp.NEAREST else defer(img)


def projected(
    img: Image.Image, method: Image.Transform, matrix: Sequence[float], interpolation: Interpolation, fill: Fill
) -> Image.Image:
    """`img` through `Image.transform` with this `method` and `matrix`; `interpolation` and `fill` as for `affine`."""
    filter_code = warp_filter(interpolation)
    return _prepared(img, filter_code).transform(img.size, method, matrix, filter_code, fillcolor=_fill(fill, img))


def _check_angle_and_center(angle: Any, center: Any) -> None:
    if not isinstance(angle, int | float):
        raise TypeError(f"angle={angle!r}: it must be an int or a float")
    if center is not None and not isinstance(center, list | tuple):
        raise TypeError(f"center={center!r}: it must be a tuple or list of x and y")


def rotate(
    img: ImageT,
    angle: float,
    interpolation: Interpolation = InterpolationMode.NEAREST,
    expand: bool = False,
    center: Sequence[float] | None = None,
    fill: Fill = None,
) -> ImageT:
    """Rotates about a point.

    Args:
        img: A PIL image, a channels-last array, or a channels-first tensor.
        angle: In degrees, anticlockwise.
        interpolation: An `InterpolationMode`, or Pillow's code for one.
        expand: Whether the result grows to hold the whole rotated image.
        center: The (x, y) that stays in place. By default it is the middle.
        fill: The colour outside the image: a number, or one for each channel.
    """
    if not isinstance(img, Image.Image):
        return on_others(rotate, img, angle, interpolation, expand, center, fill, other_arrays=each_channel)
    filter_code = warp_filter(interpolation)
    _check_angle_and_center(angle, center)
    return _prepared(img, filter_code).rotate(angle, filter_code, expand, center, fillcolor=_fill(fill, img))


def _inverse_matrix(
    centre: Sequence[float], angle: float, shift: Sequence[float], scale: float, shear: Sequence[float]
) -> tuple[float, ...]:
    """From output to source. Before scaling, the rotation and shears have a determinant of 1."""
    turn, shear_x, shear_y = math.radians(angle), math.radians(shear[0]), math.radians(shear[1])
    cosine = math.cos(turn - shear_y)
    sine = math.sin(turn - shear_y)
    slope = math.tan(shear_x)
    squeeze = math.cos(shear_y)
    a, b = (math.cos(turn) - sine * slope / squeeze) / scale, (cosine * slope / squeeze + math.sin(turn)) / scale
    d, e = -(sine / squeeze) / scale, cosine / squeeze / scale
    x, y = -centre[0] - shift[0], -centre[1] - shift[1]
    return a, b, a * x + b * y + centre[0], d, e, d * x + e * y + centre[1]


def affine(
    img: ImageT,
    angle: float,
    translate: Sequence[float],
    scale: float,
    shear: float | Sequence[float],
    interpolation: Interpolation = InterpolationMode.NEAREST,
    fill: Fill = None,
    center: Sequence[float] | None = None,
) -> ImageT:
    """Rotates, shifts, scales and shears, keeping the size.

    Args:
        img: A PIL image, a channels-last array, or a channels-first tensor.
        angle: In degrees, clockwise.
        translate: The shift across and down, in pixels.
        scale: The factor by which the image grows.
        shear: In degrees: along x, or (along x, along y).
        interpolation: An `InterpolationMode`, or Pillow's code for one.
        fill: The colour outside the image: a number, or one for each channel.
        center: The (x, y) that stays in place. By default it is the middle.
    """
    if not isinstance(img, Image.Image):
        return on_others(
            affine, img, angle, translate, scale, shear, interpolation, fill, center, other_arrays=each_channel
        )
    _check_angle_and_center(angle, center)
    if not scale > 0:
        raise ValueError(f"scale={scale!r}: it must be positive")
    shears: Any = (shear, 0) if isinstance(shear, float | Real) else _arguments.numbers("shear", shear, (1, 2), list)
    centre = (img.size[0] / 2, img.size[1] / 2) if center is None else _arguments.numbers("center", center, (2,))
    shift = _arguments.numbers("translate", translate, (2,), list)
    matrix = _inverse_matrix(centre, angle, shift, scale, (shears[0], shears[-1]))
    return projected(img, Image.Transform.AFFINE, matrix, interpolation, fill)


def _perspective_matrix(startpoints: Points, endpoints: Points) -> list[float]:
    if len(startpoints) != 4 or len(endpoints) != 4:
        raise ValueError(f"startpoints={startpoints}, endpoints={endpoints}: give four (x, y) corners for each")
    matrix = cv2.getPerspectiveTransform(np.array(endpoints, np.float32), np.array(startpoints, np.float32)).ravel()
    return (matrix[:8] / (matrix[8] or 1)).astype(np.float32).tolist()


def perspective(
    img: ImageT,
    startpoints: Points,
    endpoints: Points,
    interpolation: Interpolation = InterpolationMode.BILINEAR,
    fill: Fill = None,
) -> ImageT:
    """Moves four corners to four others, keeping the size.

    Args:
        img: A PIL image, a channels-last array, or a channels-first tensor.
        startpoints: The four (x, y) corners in the image, clockwise from the top left.
        endpoints: Where they go.
        interpolation: An `InterpolationMode`, or Pillow's code for one.
        fill: The colour outside the image: a number, or one for each channel.
    """
    if not isinstance(img, Image.Image):
        return on_others(perspective, img, startpoints, endpoints, interpolation, fill, other_arrays=each_channel)
    return projected(img, Image.Transform.PERSPECTIVE, _perspective_matrix(startpoints, endpoints), interpolation, fill)


def _elastic_as_tensor(_: Function, array: np.ndarray, displacement: Any, *args: Any) -> np.ndarray:
    field = require("torch").as_tensor(displacement)
    return through_tensor(array, lambda tensor: with_torchvision("elastic_transform", tensor, field, *args))


def elastic_transform(
    img: ImageT,
    displacement: "Tensor | np.ndarray",
    interpolation: Interpolation = InterpolationMode.BILINEAR,
    fill: Fill = None,
) -> ImageT:
    """Reads each pixel from a displaced position.

    Args:
        img: A PIL image, a channels-last array, or a channels-first tensor.
        displacement: 1 x height x width x 2: how far right and down each pixel is read. 2 is the whole side.
        interpolation: An `InterpolationMode`, or Pillow's code for one.
        fill: The colour outside the image: a number, or one for each channel.
    """
    if not isinstance(img, Image.Image):
        return on_others(elastic_transform, img, displacement, interpolation, fill, other_arrays=_elastic_as_tensor)
    if not (is_tensor(displacement) or isinstance(displacement, np.ndarray)):
        raise TypeError(f"displacement is a {type(displacement).__name__}: it must be a tensor or an array")
    field = np.asarray(displacement, np.float32)
    if field.shape != (1, img.height, img.width, 2):
        raise ValueError(f"displacement has shape {field.shape}, but this image needs {(1, img.height, img.width, 2)}")
    mode = InterpolationMode.NEAREST if img.mode in ("1", "P") else _arguments.interpolation_mode(interpolation)
    displaced = operations.displaced(img, field[0], warp_filter(mode), None if fill is None else pillow_fill(fill, img))
    return without_info(displaced) or image_like(
        _elastic_as_tensor(elastic_transform, np.asarray(img), field, mode, fill), img
    )
