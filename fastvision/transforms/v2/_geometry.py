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
from fastvision.transforms.functional._geometry import padded_crop
from fastvision.transforms.v2 import _kernels
from fastvision.transforms.v2._base import Accelerated, Deferring, Fill, Range
from fastvision.transforms.v2._interpolation import Interpolation
from fastvision.transforms.v2._stand_ins import STAND_INS


class Resize(Deferring, v2.Resize):
    """Resizes to (height, width), or to a given shorter side.

    Args:
        size: The shorter side, or (height, width). None resizes the longer side to `max_size`.
        interpolation: An `InterpolationMode`, its name, or Pillow's code for it.
        max_size: A limit on the longer side, if `size` is the shorter one.
        antialias: Whether a tensor is smoothed as it shrinks. PIL images always are.
    """

    if TYPE_CHECKING:

        def __init__(
            self,
            size: Size | None,
            interpolation: Interpolation = "bilinear",
            max_size: int | None = None,
            antialias: bool | None = True,
        ) -> None: ...

    def _apply_to(self, image: DeferredImage) -> Any:
        arguments = self.size, self.interpolation, self.max_size, self.antialias
        return _kernels.call(theirs.resize, theirs.resize, image, *arguments)


class RandomResize(Deferring, v2.RandomResize):
    """Resizes to a random shorter side.

    Args:
        min_size: The least shorter side.
        max_size: One more than the greatest shorter side.
        interpolation: An `InterpolationMode`, its name, or Pillow's code for it.
        antialias: Whether a tensor is smoothed as it shrinks. PIL images always are.
    """

    if TYPE_CHECKING:

        def __init__(
            self, min_size: int, max_size: int, interpolation: Interpolation = "bilinear", antialias: bool | None = True
        ) -> None: ...


class RandomShortestSize(Deferring, v2.RandomShortestSize):
    """Resizes to a shorter side that is picked from a list, as detection recipes do.

    Args:
        min_size: The shorter sides to pick from.
        max_size: A limit on the longer side.
        interpolation: An `InterpolationMode`, its name, or Pillow's code for it.
        antialias: Whether a tensor is smoothed as it shrinks. PIL images always are.
    """

    if TYPE_CHECKING:

        def __init__(
            self,
            min_size: int | Sequence[int],
            max_size: int | None = None,
            interpolation: Interpolation = "bilinear",
            antialias: bool | None = True,
        ) -> None: ...


class ScaleJitter(Deferring, v2.ScaleJitter):
    """Resizes to a random multiple of the size that would just fit `target_size`.

    Args:
        target_size: The (height, width) that a factor of 1 fits the image into.
        scale_range: The least and the greatest factor.
        interpolation: An `InterpolationMode`, its name, or Pillow's code for it.
        antialias: Whether a tensor is smoothed as it shrinks. PIL images always are.
    """

    if TYPE_CHECKING:

        def __init__(
            self,
            target_size: Sequence[int],
            scale_range: Sequence[float] = (0.1, 2.0),
            interpolation: Interpolation = "bilinear",
            antialias: bool | None = True,
        ) -> None: ...


class RandomResizedCrop(Deferring, v2.RandomResizedCrop):
    """Crops a box of random area and shape, and resizes it.

    Args:
        size: (height, width), or one number for a square.
        scale: The least and the greatest share of the image's area.
        ratio: The least and the greatest ratio of the box's width to its height.
        interpolation: An `InterpolationMode`, its name, or Pillow's code for it.
        antialias: Whether a tensor is smoothed as it shrinks. PIL images always are.
    """

    if TYPE_CHECKING:

        def __init__(
            self,
            size: Size,
            scale: Sequence[float] = (0.08, 1.0),
            ratio: Sequence[float] = (3 / 4, 4 / 3),
            interpolation: Interpolation = "bilinear",
            antialias: bool | None = True,
        ) -> None: ...

    def _apply_to(self, image: DeferredImage) -> Any:
        width, height = image.size
        box = _sampling.crop_box(randomness.torch_generator(), height, width, self.scale, self.ratio)
        function = theirs.resized_crop
        return _kernels.call(function, function, image, *box, self.size, self.interpolation, self.antialias)


class CenterCrop(Deferring, v2.CenterCrop):
    """Crops the middle of the image, which is padded with zeros if it is smaller.

    Args:
        size: (height, width), or one number for a square.
    """

    if TYPE_CHECKING:

        def __init__(self, size: Size) -> None: ...

    def _apply_to(self, image: DeferredImage) -> Any:
        return _kernels.call(theirs.center_crop, theirs.center_crop, image, self.size)


class RandomCrop(Deferring, v2.RandomCrop):
    """Crops a box of a fixed size at a random place, after optional padding.

    Args:
        size: (height, width), or one number for a square.
        padding: A border to add first, as for `Pad`.
        pad_if_needed: Whether to pad an image that is smaller than `size`, instead of raising.
        fill: The colour of the border: a number, or one for each channel. A dict gives one for each class of input, and
            for "others".
        padding_mode: "constant" for `fill`, "edge" to repeat the last pixel, or "reflect" or "symmetric" to mirror the
            image without or with that pixel.
    """

    if TYPE_CHECKING:

        def __init__(
            self,
            size: Size,
            padding: Size | None = None,
            pad_if_needed: bool = False,
            fill: Fill = 0,
            padding_mode: str = "constant",
        ) -> None: ...

    def _apply_to(self, image: DeferredImage) -> Any:
        left, right, top, bottom = self.padding or (0, 0, 0, 0)
        height, width = self.size
        spare_rows, spare_columns = image.height + top + bottom - height, image.width + left + right - width
        is_padded = min(left, right, top, bottom) > 0 and self.padding_mode == "constant"
        if not (is_padded and type(height) is type(width) is int and spare_rows > 0 and spare_columns > 0):
            return super()._apply_to(image)
        random = randomness.torch_generator()
        row, column = random.up_to(spare_rows), random.up_to(spare_columns)
        fill = self._fill.get(type(image), self._fill.get("others"))
        return padded_crop(image, column - left, row - top, self.size, fill)


class RandomIoUCrop(Deferring, v2.RandomIoUCrop):
    """Crops a random box that overlaps a bounding box enough, as SSD does. Put `SanitizeBoundingBoxes` after it.

    Args:
        min_scale: The least share of each of the image's sides.
        max_scale: The greatest share of each side.
        min_aspect_ratio: The least ratio of the box's width to its height.
        max_aspect_ratio: The greatest such ratio.
        sampler_options: The least overlaps (IoU) to pick from. 1 leaves the image whole.
        trials: How many boxes to try for each pick.
    """

    if TYPE_CHECKING:

        def __init__(
            self,
            min_scale: float = 0.3,
            max_scale: float = 1.0,
            min_aspect_ratio: float = 0.5,
            max_aspect_ratio: float = 2.0,
            sampler_options: list[float] | None = None,
            trials: int = 40,
        ) -> None: ...


class _SeveralCrops(Accelerated):
    def forward(self, *inputs: Any) -> Any:
        if len(inputs) == 1 and type(inputs[0]) in STAND_INS and type(self) in (FiveCrop, TenCrop):
            return self.transform(inputs[0], {})  # as `Deferring._on_lone_tensor`
        return super().forward(*inputs)


class FiveCrop(_SeveralCrops, v2.FiveCrop):
    """Returns a tuple of the four corners and the centre.

    Args:
        size: (height, width), or one number for a square.
    """

    if TYPE_CHECKING:

        def __init__(self, size: Size) -> None: ...


class TenCrop(_SeveralCrops, v2.TenCrop):
    """Returns `FiveCrop` of the image and of its mirror image, as one tuple.

    Args:
        size: (height, width), or one number for a square.
        vertical_flip: Whether the second five come from the image turned upside down, instead of mirrored.
    """

    if TYPE_CHECKING:

        def __init__(self, size: Size, vertical_flip: bool = False) -> None: ...


class Pad(Deferring, v2.Pad):
    """Adds a border.

    Args:
        padding: One number, (left and right, top and bottom), or (left, top, right, bottom).
        fill: The colour of the border: a number, or one for each channel. A dict gives one for each class of input, and
            for "others".
        padding_mode: "constant" for `fill`, "edge" to repeat the last pixel, or "reflect" or "symmetric" to mirror the
            image without or with that pixel.
    """

    if TYPE_CHECKING:

        def __init__(self, padding: Size, fill: Fill = 0, padding_mode: str = "constant") -> None: ...


class RandomZoomOut(Deferring, v2.RandomZoomOut):
    """With probability `p`, puts the image at a random place on a larger canvas.

    Args:
        fill: The colour of the border: a number, or one for each channel. A dict gives one for each class of input, and
            for "others".
        side_range: The least and the greatest ratio of the canvas's sides to the image's.
        p: The probability that it is applied.
    """

    if TYPE_CHECKING:

        def __init__(self, fill: Fill = 0, side_range: Sequence[float] = (1.0, 4.0), p: float = 0.5) -> None: ...

    _has_chance = True


class RandomHorizontalFlip(Deferring, v2.RandomHorizontalFlip):
    """Mirrors left to right with probability `p`.

    Args:
        p: The probability that it is applied.
    """

    if TYPE_CHECKING:

        def __init__(self, p: float = 0.5) -> None: ...

    _has_chance = True

    def _apply_to(self, image: DeferredImage) -> Any:
        return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)


class RandomVerticalFlip(Deferring, v2.RandomVerticalFlip):
    """Turns upside down with probability `p`.

    Args:
        p: The probability that it is applied.
    """

    if TYPE_CHECKING:

        def __init__(self, p: float = 0.5) -> None: ...

    _has_chance = True


class RandomRotation(Deferring, v2.RandomRotation):
    """Rotates anticlockwise by a random angle.

    Args:
        degrees: The range of angles as (min, max), or one number for (-degrees, degrees).
        interpolation: An `InterpolationMode`, its name, or Pillow's code for it.
        expand: Whether the result grows to hold the whole rotated image.
        center: The (x, y) that stays in place. By default it is the middle.
        fill: The colour outside the image: a number, or one for each channel. A dict gives one for each class of input,
            and for "others".
    """

    if TYPE_CHECKING:

        def __init__(
            self,
            degrees: Range,
            interpolation: Interpolation = "nearest",
            expand: bool = False,
            center: Sequence[float] | None = None,
            fill: Fill = 0,
        ) -> None: ...


class RandomAffine(Deferring, v2.RandomAffine):
    """Applies a random rotation, shift, scale and shear.

    Args:
        degrees: The range of angles as (min, max), or one number for (-degrees, degrees).
        translate: The greatest shift across and down, as shares of the width and the height.
        scale: The least and the greatest factor.
        shear: Angles in degrees: one number for (-shear, shear) along x, (min, max) along x, or those and (min, max)
            along y.
        interpolation: An `InterpolationMode`, its name, or Pillow's code for it.
        fill: The colour outside the image: a number, or one for each channel. A dict gives one for each class of input,
            and for "others".
        center: The (x, y) that stays in place. By default it is the middle.
    """

    if TYPE_CHECKING:

        def __init__(
            self,
            degrees: Range,
            translate: Sequence[float] | None = None,
            scale: Sequence[float] | None = None,
            shear: Range | None = None,
            interpolation: Interpolation = "nearest",
            fill: Fill = 0,
            center: Sequence[float] | None = None,
        ) -> None: ...


class RandomPerspective(Deferring, v2.RandomPerspective):
    """With probability `p`, moves each corner inwards at random.

    Args:
        distortion_scale: How far a corner may move, as a share of half the width and height.
        p: The probability that it is applied.
        interpolation: An `InterpolationMode`, its name, or Pillow's code for it.
        fill: The colour outside the image: a number, or one for each channel. A dict gives one for each class of input,
            and for "others".
    """

    if TYPE_CHECKING:

        def __init__(
            self,
            distortion_scale: float = 0.5,
            p: float = 0.5,
            interpolation: Interpolation = "bilinear",
            fill: Fill = 0,
        ) -> None: ...

    _has_chance = True


class ElasticTransform(Deferring, v2.ElasticTransform):
    """Displaces pixels by smoothed noise.

    Args:
        alpha: The strength of the displacement: a float, or (across, down).
        sigma: The standard deviation of the blur that smooths the noise: a float, or (across, down).
        interpolation: An `InterpolationMode`, its name, or Pillow's code for it.
        fill: The colour outside the image: a number, or one for each channel. A dict gives one for each class of input,
            and for "others".
    """

    if TYPE_CHECKING:

        def __init__(
            self, alpha: Range = 50.0, sigma: Range = 5.0, interpolation: Interpolation = "bilinear", fill: Fill = 0
        ) -> None: ...
