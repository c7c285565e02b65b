"""A small image folder that a model can learn, with files of a photograph's size and grain."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

_SIZE = 500, 375
_CLASSES = ("circle", "cross", "square", "triangle")


def write_shapes(folder: Path, count: int) -> Path:
    """Writes `count` images of four classes into `folder`, and returns it."""
    random = np.random.default_rng(0)
    grain = random.normal(0, 9, (2 * _SIZE[1], 2 * _SIZE[0], 1)).astype(np.int16)
    for number in range(count):
        name = _CLASSES[number % len(_CLASSES)]
        image = Image.fromarray(random.integers(0, 130, (3, 4, 3), np.uint8)).resize(_SIZE, Image.Resampling.BILINEAR)
        _draw(ImageDraw.Draw(image), name, random)
        top, left = random.integers(_SIZE[1]), random.integers(_SIZE[0])
        pixels = np.asarray(image) + grain[top : top + _SIZE[1], left : left + _SIZE[0]]
        (folder / name).mkdir(exist_ok=True)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / name / f"{number}.jpg", quality=92)
    return folder


def _draw(canvas: ImageDraw.ImageDraw, name: str, random: np.random.Generator) -> None:
    x, y = (side / 2 + random.uniform(-45, 45) for side in _SIZE)
    radius, colour = random.uniform(70, 115), tuple(random.integers(140, 256, 3).tolist())
    if name == "circle":
        canvas.circle((x, y), radius, colour)
    elif name == "cross":
        canvas.line((x - radius, y, x + radius, y), colour, int(radius / 2))
        canvas.line((x, y - radius, x, y + radius), colour, int(radius / 2))
    else:
        canvas.regular_polygon((x, y, radius), 4 if name == "square" else 3, random.uniform(-15, 15), colour)
