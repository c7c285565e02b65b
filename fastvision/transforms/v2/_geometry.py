"""Resizing, cropping, padding, flipping and warping."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from PIL import Image
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as theirs

from fastvision import randomness
from fastvision.image import DeferredImage
from fastvision.transforms import _sampling
from fastvision.transforms._arguments import Size
from fastvision.transforms.v2 import _kernels
from fastvision.transforms.v2._interpolation import Interpolation
from fastvision.transforms.v2._base import Accelerated, Deferring, Fill, Range


class Resize(Deferring, v2.Resize):
    """Resizes to (height, width), or to a given shorter side."""


class RandomResize(Deferring, v2.RandomResize):
    """Resizes to a random shorter side."""


class RandomShortestSize(Deferring, v2.RandomShortestSize):
    """Resizes to a shorter side that is picked from a list, as detection recipes do."""


class ScaleJitter(Deferring, v2.ScaleJitter):
    """Resizes to a random multiple of the size that would just fit `target_size`."""


class RandomResizedCrop(Deferring, v2.RandomResizedCrop):
    """Crops a box of random area and shape, and resizes it."""

    def _apply_to(self, image: DeferredImage) -> Any:
        width, height = image.size
        box = _sampling.crop_box(randomness.torch_generator(), height, width, self.scale, self.ratio)
        function = theirs.resized_crop
        return _kernels.call(function, function, image, *box, self.size, self.interpolation, self.antialias)


class CenterCrop(Deferring, v2.CenterCrop):
    """Crops the middle of the image, which is padded with zeros if it is smaller."""


class RandomCrop(Deferring, v2.RandomCrop):
    """Crops a box of a fixed size at a random place, after optional padding."""

    def _apply_to(self, image: DeferredImage) -> Any:
        left, right, top, bottom = self.padding or (0, 0, 0, 0)
        height, width = self.size
        spare_rows, spare_columns = image.height + top + bottom - height, image.width + left + right - width
        if spare_rows <= 0 or spare_columns <= 0:
            return super()._apply_to(image)
        random, padding = randomness.torch_generator(), [left, top, right, bottom]
        box = {"top": random.up_to(spare_rows), "left": random.up_to(spare_columns), "height": height, "width": width}
        return self.transform(image, box | {"needs_crop": True, "needs_pad": any(padding), "padding": padding})


class RandomIoUCrop(Deferring, v2.RandomIoUCrop):
    """Crops a random box that overlaps a bounding box enough, as SSD does. Put `SanitizeBoundingBoxes` after it."""


class FiveCrop(Accelerated, v2.FiveCrop):
    """Returns a tuple of the four corners and the centre."""


class TenCrop(Accelerated, v2.TenCrop):
    """Returns `FiveCrop` of the image and of its mirror image, as one tuple."""


class Pad(Deferring, v2.Pad):
    """Adds a border."""


class RandomZoomOut(Deferring, v2.RandomZoomOut):
    """With probability `p`, puts the image at a random place on a larger canvas."""

    _has_chance = True


class RandomHorizontalFlip(Deferring, v2.RandomHorizontalFlip):
    """Mirrors left to right with probability `p`."""

    _has_chance = True

    def _apply_to(self, image: DeferredImage) -> Any:
        return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)


class RandomVerticalFlip(Deferring, v2.RandomVerticalFlip):
    """Turns upside down with probability `p`."""

    _has_chance = True


class RandomRotation(Deferring, v2.RandomRotation):
    """Rotates anticlockwise by a random angle."""


class RandomAffine(Deferring, v2.RandomAffine):
    """Applies a random rotation, shift, scale and shear."""


class RandomPerspective(Deferring, v2.RandomPerspective):
    """With probability `p`, moves each corner inwards at random."""

    _has_chance = True


class ElasticTransform(Deferring, v2.ElasticTransform):
    """Displaces pixels by smoothed noise."""
