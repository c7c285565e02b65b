"""The operations that AutoAugment and its relatives pick from, by name."""

import math
from collections.abc import Callable
from typing import Any

from fastvision.transforms import functional as F
from fastvision.transforms._arguments import Fill, Interpolation


def _slope(magnitude: float) -> float:
    return math.degrees(math.atan(magnitude))


WARPS: dict[str, Callable[..., Any]] = {
    "ShearX": lambda img, amount, **how: F.affine(img, 0, [0, 0], 1, [_slope(amount), 0], center=[0, 0], **how),
    "ShearY": lambda img, amount, **how: F.affine(img, 0, [0, 0], 1, [0, _slope(amount)], center=[0, 0], **how),
    "TranslateX": lambda img, amount, **how: F.affine(img, 0, [int(amount), 0], 1, [0, 0], **how),
    "TranslateY": lambda img, amount, **how: F.affine(img, 0, [0, int(amount)], 1, [0, 0], **how),
    "Rotate": F.rotate,
}
OTHERS: dict[str, Callable[[Any, float], Any]] = {
    "Identity": lambda img, _: img,
    "Brightness": lambda img, amount: F.adjust_brightness(img, 1 + amount),
    "Color": lambda img, amount: F.adjust_saturation(img, 1 + amount),
    "Contrast": lambda img, amount: F.adjust_contrast(img, 1 + amount),
    "Sharpness": lambda img, amount: F.adjust_sharpness(img, 1 + amount),
    "Posterize": lambda img, amount: F.posterize(img, int(amount)),
    "Solarize": F.solarize,
    "AutoContrast": lambda img, _: F.autocontrast(img),
    "Equalize": lambda img, _: F.equalize(img),
    "Invert": lambda img, _: F.invert(img),
}


def apply_operation(img: Any, op_name: str, magnitude: float, interpolation: Interpolation, fill: Fill) -> Any:
    """Applies one operation.

    Args:
        img: A PIL image, an array or a tensor.
        op_name: A key of `WARPS` or `OTHERS`.
        magnitude: How strongly, in the operation's own unit.
        interpolation: For the warps.
        fill: For the warps.
    """
    if op_name in WARPS:
        return WARPS[op_name](img, magnitude, interpolation=interpolation, fill=fill)
    if op_name not in OTHERS:
        raise ValueError(f"Unknown operation {op_name!r}: use one of {', '.join([*WARPS, *OTHERS])}")
    return OTHERS[op_name](img, magnitude)
