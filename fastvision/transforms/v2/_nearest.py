"""AutoAugment's warps of tensors to the nearest pixel, where float rounding inside torch decides between two pixels.

They have few magnitudes. So torchvision warps an image of positions once for each, and we move pixels by the result.
"""

from typing import Any

import numpy as np
import torch
from torchvision.transforms import InterpolationMode, v2

from fastvision.image.kernels.remap import OUTSIDE, remap
from fastvision.image.plan import Whole
from fastvision.transforms._arguments import fill_per_channel
from fastvision.transforms.v2._stand_ins import StandIn

_BUDGET_PIXELS = 12 << 20  # of all tables, at four bytes each: TrivialAugmentWide's 183 fit at 256 x 256
_MAX_SIDE = 1024
_tables: dict[tuple[str, float, int, int], np.ndarray] = {}


def _table(name: str, magnitude: float, height: int, width: int) -> np.ndarray:
    numbers = torch.arange(1, height * width + 1, dtype=torch.float32, device="cpu").view(1, height, width)
    apply = v2.RandAugment()._apply_image_or_video_transform  # noqa: SLF001  # the very code that we stand for
    warped = apply(numbers, name, magnitude, InterpolationMode.NEAREST, {"others": None})[0].numpy().astype(np.int32)
    rows, columns = np.divmod(warped - 1, width)
    return np.where(warped == 0, OUTSIDE, rows << 16 | columns)


def warped(image: StandIn, name: str, magnitude: float, fill: Any) -> StandIn | None:
    """The image after one operation; None if its table is not worth keeping.

    Args:
        image: It has a plan.
        name: ShearX, ShearY or Rotate.
        magnitude: The operation's.
        fill: The colour outside the image, or None.
    """
    plan: Any = image.plan
    key = name, magnitude, plan.height, plan.width
    if key not in _tables:
        is_full = sum(height * width for *_, height, width in [*_tables, key]) > _BUDGET_PIXELS
        if is_full or max(image.size) > _MAX_SIDE:
            return None
        _tables[key] = _table(*key)
    colour = bytes(round(level) for level in fill_per_channel(fill, plan.channels))
    return type(image)(Whole(plan, remap, _tables[key], int.from_bytes(colour, "little")))
