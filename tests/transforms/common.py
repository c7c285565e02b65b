"""Comparing our transforms with torchvision's."""

import numpy as np
import torchvision.transforms
from PIL import Image

from fastvision.image import defer
from tests.pictures import hard_pictures

PICTURES = hard_pictures()
BILINEAR, BICUBIC = torchvision.transforms.InterpolationMode.BILINEAR, torchvision.transforms.InterpolationMode.BICUBIC


def assert_close(ours, theirs, most, mean=0.5):
    """The pixel contract. `most` bounds every value; if it is above 2, 99.9% must still be within 2."""
    if isinstance(ours, Image.Image) and isinstance(theirs, Image.Image):
        assert (ours.mode, ours.size) == (theirs.mode, theirs.size)
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    difference = np.abs(ours.astype(float) - theirs)
    assert difference.max() <= most
    assert difference.mean() < mean
    assert (difference > 2).mean() <= 0.001


def forms_of(image):
    """A loaded image, a deferred view into a larger one, and an array."""
    yield image.copy()
    if image.mode in ("L", "RGB"):
        larger = Image.new(image.mode, (image.width + 9, image.height + 4), "white")
        larger.paste(image.transpose(Image.Transpose.FLIP_TOP_BOTTOM), (5, 2))
        yield defer(larger).crop((5, 2, 5 + image.width, 2 + image.height)).transpose(Image.Transpose.FLIP_TOP_BOTTOM)
    if image.mode != "P":
        yield np.array(image)
