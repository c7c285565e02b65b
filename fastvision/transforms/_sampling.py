"""The random parameters that v1 and v2 transforms share.

torchvision fixes the order of draws from torch's generator, and loader states fix that from a keyed one.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from fastvision.frameworks import require
from fastvision.image.arrays import ErasedBox
from fastvision.randomness import Generator, TorchGenerator

Range = tuple[float, float] | None

_ATTEMPTS = 10
_ORDERS = tuple(itertools.permutations(range(4)))


def _sides(random: Generator, area: int, scale: Sequence[float], ratio: Sequence[float]) -> tuple[int, int]:
    """A rectangle with a uniform share of the area, and a log-uniform ratio of its first side to its second."""
    target = area * random.between(scale[0], scale[1])
    aspect = random.log_between(ratio[0], ratio[1])
    return round(math.sqrt(target * aspect)), round(math.sqrt(target / aspect))


def crop_box(
    random: Generator, height: int, width: int, scale: Sequence[float], ratio: Sequence[float]
) -> tuple[int, int, int, int]:
    """RandomResizedCrop's (top, left, height, width): the first of ten boxes that fits, else the largest central one.

    Args:
        random: Where to draw from.
        height: Of the image.
        width: Of the image.
        scale: The least and the greatest share of its area.
        ratio: The least and the greatest ratio of the box's width to its height.
    """
    for _ in range(_ATTEMPTS):
        crop_width, crop_height = _sides(random, width * height, scale, ratio)
        if 0 < crop_width <= width and 0 < crop_height <= height:
            return random.up_to(height - crop_height), random.up_to(width - crop_width), crop_height, crop_width
    crop_height = round(width / min(ratio)) if width / height < min(ratio) else height
    crop_width = round(height * max(ratio)) if width / height > max(ratio) else width
    return (height - crop_height) // 2, (width - crop_width) // 2, crop_height, crop_width


def erased_box(
    random: Generator,
    dimensions: Sequence[int],
    scale: Sequence[float],
    ratio: Sequence[float],
    value: Sequence[float] | None,
    for_tensor: bool,
) -> ErasedBox | None:
    """RandomErasing's box; None if ten random ones are all too large.

    Args:
        random: Where to draw from.
        dimensions: The image's channels, height and width.
        scale: The least and the greatest share of its area.
        ratio: The least and the greatest ratio of the box's height to its width.
        value: One number, one for each channel, or None for noise.
        for_tensor: Whether torch is at hand, whose noise is twice as fast as NumPy's.
    """
    channels, height, width = dimensions
    if value is not None and len(value) not in (1, channels):
        raise ValueError(f"value={value}: give one number, or one for each of the image's {channels} channels")
    for _ in range(_ATTEMPTS):
        box_height, box_width = _sides(random, width * height, scale, ratio)
        if box_height < height and box_width < width:
            break
    else:
        return None
    shape = channels, box_height, box_width
    values = None if value is None else np.array(value, np.float32).reshape(-1, 1, 1)
    if values is None and isinstance(random, TorchGenerator):
        values = _torch_noise(shape, random.source)
    top, left = random.up_to(height - box_height), random.up_to(width - box_width)
    if values is None and for_tensor:
        values = _torch_noise(shape, require("torch").Generator().manual_seed(random.getrandbits(63)))
    elif values is None:
        values = random.for_arrays().standard_normal(shape, np.float32)
    return ErasedBox(top, left, box_height, box_width, values)


def _torch_noise(shape: tuple[int, ...], source: object) -> np.ndarray:
    torch = require("torch")
    return torch.randn(shape, generator=source, dtype=torch.float32, device="cpu").numpy()


def jitter(random: Generator, ranges: Sequence[Range]) -> tuple[Sequence[int], list[float | None]]:
    """ColorJitter's order, and a factor from each of the four `ranges`, drawn from `random`."""
    order = random.permutation(4) if isinstance(random, TorchGenerator) else None
    factors = [None if span is None else random.between(span[0], span[1]) for span in ranges]
    return order or _ORDERS[random.up_to(len(_ORDERS) - 1)], factors
