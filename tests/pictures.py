"""Test images, and comparing them."""

import io
from unittest import mock

import numpy as np
from PIL import Image, ImageDraw

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def photograph(width, height, seed=0):
    """Gradients, sharp edges and grain."""
    random = np.random.default_rng(seed)
    image = Image.fromarray(random.integers(0, 256, (5, 6, 3), np.uint8)).resize((width, height))
    for _ in range(8):
        centre = tuple(random.uniform(0, (width, height)))
        colour = tuple(random.integers(0, 256, 3).tolist())
        ImageDraw.Draw(image).circle(centre, random.uniform(0, min(width, height) / 4), colour)
    grain = random.normal(0, 6, (height, width, 3))
    return Image.fromarray((np.asarray(image) + grain).clip(0, 255).astype(np.uint8))


def noise(width, height, seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8))


def stripes(width, height):
    x, y = np.meshgrid(np.arange(width), np.arange(height))
    return Image.fromarray(np.dstack([x % 4 == 0, y % 3 == 0, (x + y) % 2 == 0]).astype(np.uint8) * 255)


def with_alpha(image):
    image = image.copy()
    image.putalpha(photograph(*image.size, seed=99).convert("L"))
    return image


def hard_pictures():
    return {
        "photograph": photograph(150, 113),
        "noise": noise(70, 90),
        "stripes": stripes(64, 64),
        "17x11": noise(17, 11),
        "1xN": noise(1, 40),
        "Nx1": noise(40, 1),
        "grey": photograph(83, 61).convert("L"),
        "RGBA": with_alpha(photograph(50, 40)),
        "palette": photograph(50, 40).quantize(16),
    }


def encoded(image, file_format="JPEG", **options):
    file = io.BytesIO()
    with mock.patch("PIL.ImageFile.MAXBLOCK", 1 << 22):  # optimised JPEGs of noise outgrow Pillow's estimate
        image.save(file, file_format, **options)
    return file.getvalue()


def pillow_rgb(data):
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))


def assert_same(ours, theirs):
    if isinstance(theirs, Image.Image):
        assert (ours.mode, ours.size) == (theirs.mode, theirs.size)
        assert ours.getpalette() == theirs.getpalette() if theirs.mode == "P" else True
    np.testing.assert_array_equal(np.asarray(ours), np.asarray(theirs), strict=True)
