"""A PIL image that computes its pixels only when someone needs them."""

import functools
import operator
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from fastvision.image import colour, filters, geometry, pillow
from fastvision.image.jpeg import Jpeg
from fastvision.image.kernels import tone
from fastvision.image.kernels.common import PILLOW, TENSOR, Pixels
from fastvision.image.kernels.resample import FILTERS, source_span
from fastvision.image.limits import LimitedImage
from fastvision.image.plan import Held, Plan

MAX_SIDE = 1 << 24
_MAX_DEPTH = 64  # rendering recurses
_CONTAINERS = (list, tuple, dict)
_MATRIX_SIZES = {Image.Transform.AFFINE: 6, Image.Transform.PERSPECTIVE: 8}


# Numba's own start takes a third of a second. With this tiny kernel it happens once, and not in each worker.
source_span.prepare(announces=False)


class Deferral(threading.local):
    """What a loader has asked of this thread's datasets and transforms, through `arrays.deferring`."""

    is_on = False
    uses_stand_ins = False


deferral = Deferral()


class DeferredImage(LimitedImage):
    """An L or RGB image whose geometry, `point`, `convert` and blurs extend a plan instead of computing pixels.

    Everything else is Pillow's own code, which makes the plan render. That code may draw on the image, so from then on
    `plan` is None and the image is an ordinary one.

    Args:
        plan: How to compute the pixels.
        read_info: Makes the image's `info` when someone first asks for it.
    """

    maths = PILLOW  # a subclass may stand for a tensor

    file: tuple[bytes, str] | None = None  # its content and name, for as long as the image is just what it decodes to

    # What `Image.__init__` would set, which costs a microsecond a step.
    _im: Any = None
    _exif = palette = None
    _readonly = 0
    if not hasattr(Image.Image, "readonly"):  # a plain attribute in Pillow 11.0
        readonly = 0
    _info: dict[Any, Any] | None = None

    def __init__(self, plan: Plan, read_info: Callable[[], dict[Any, Any]] = dict) -> None:
        self.plan: Plan | None = plan
        self._read_info = read_info
        self._mode = pillow.MODES[plan.channels]
        self._size = plan.width, plan.height

    def derive(self, plan: Plan, read_info: Callable[[], dict[Any, Any]] | None = None) -> "DeferredImage":
        """An image with another `plan`, and with this one's `info` unless `read_info` makes it another."""
        if plan.depth > _MAX_DEPTH:
            plan = Held(plan.render())
        return type(self)(plan, read_info or self._info_for_copy())

    def info_after(self, function: Callable[[Image.Image], Image.Image]) -> Callable[[], dict[Any, Any]]:
        """For `derive`: makes the `info` that Pillow's `function` would give its result."""
        return functools.partial(_info_after, function, self._info_for_copy(), self._mode)

    def _info_for_copy(self) -> Callable[[], dict[Any, Any]]:
        return self._read_info if self._info is None else self._info.copy().copy

    @property
    def info(self) -> dict[Any, Any]:
        if self._info is None:
            self._info, self._read_info = self._read_info(), dict
        return self._info

    @info.setter
    def info(self, info: dict[Any, Any]) -> None:
        self._info = info

    @property
    def im(self) -> Any:
        if plan := self.plan:
            self.im = pillow.image_of(plan.render()).im
        return super().im

    @im.setter
    def im(self, im: Any) -> None:
        self._im, self.plan, self.file = im, None, None

    def load(self) -> Any:
        _ = self.im
        return super().load()

    def close(self) -> None:
        super().close()
        self.plan = None

    def copy(self) -> Image.Image:
        return self.derive(self.plan) if self.plan else super().copy()

    __copy__ = copy

    def crop(self, box: Any = None) -> Image.Image:
        if self.plan and box is not None:
            left, top, right, bottom = box
            if not (type(left) is type(top) is type(right) is type(bottom) is int):
                left, top, right, bottom = (int(round(side)) for side in box)  # noqa: RUF046  # as in LimitedImage
            if 0 <= left < right <= self._size[0] and 0 <= top < bottom <= self._size[1]:
                return self.derive(geometry.Crop(self.plan, (left, top, right, bottom)))
            if left < right and top < bottom and (right - left) * (bottom - top) <= 4 * self.width * self.height:
                black = (0,) * self.plan.channels
                return self.derive(geometry.Border(self.plan, (-left, -top), (right - left, bottom - top), black))
        return super().crop(box)

    def resize(self, size: Any, resample: Any = None, box: Any = None, reducing_gap: Any = None) -> Image.Image:
        filter_code = Image.Resampling.BICUBIC if resample is None else resample
        if self.plan and box is None and reducing_gap is None and _is_size(size):
            width, height = int(size[0]), int(size[1])
            if filter_code in FILTERS:
                return self.derive(
                    geometry.Resize(self.plan, (width, height), int(filter_code), False, self.maths != PILLOW)
                )
            matrix = self._size[0] / width, 0, 0, 0, self._size[1] / height, 0
            if filter_code == 0 and (plan := filters.projection(self.plan, (width, height), matrix, 0, None)):
                return self.derive(plan)
        return super().resize(size, resample, box, reducing_gap)

    def transform(
        self, size: Any, method: Any, data: Any = None, resample: Any = 0, fill: Any = 1, fillcolor: Any = None
    ) -> Image.Image:
        is_matrix = isinstance(method, int) and data is not None and len(data) == _MATRIX_SIZES.get(method)  # type: ignore[call-overload]
        if self.plan and is_matrix and _is_size(size) and _is_colour(fillcolor, self.plan.channels):
            plan = filters.projection(self.plan, (int(size[0]), int(size[1])), data, resample, fillcolor, self.maths)
            if plan:
                return self.derive(plan)
        return super().transform(size, method, data, resample, fill, fillcolor)

    def transpose(self, method: Any) -> Image.Image:
        plan = self.plan
        if not plan or method not in geometry.TRANSPOSES:
            return super().transpose(method)
        for step in geometry.TRANSPOSES[method]:
            plan = step(plan)
        return self.derive(plan)

    def convert(self, mode: str | None = None, *args: Any, **kwargs: Any) -> Image.Image:
        if mode == self._mode and not args and not kwargs:
            return self.copy()
        if self.plan and mode in ("L", "RGB") and not (args or kwargs):
            read_info = self.info_after(operator.methodcaller("convert", mode))  # it converts a transparent colour
            return self.derive(colour.grey(self.plan, 1 if mode == "L" else 3, self.maths), read_info)
        return super().convert(mode, *args, **kwargs)

    def point(self, lut: Any, mode: str | None = None) -> Image.Image:
        if self.plan and mode is None and not isinstance(lut, Image.ImagePointHandler):
            levels = [lut(level) for level in range(256)] * self.plan.channels if callable(lut) else lut
            if len(levels) == 256 * self.plan.channels:
                return self.derive(colour.LookUp(self.plan, _table(levels)))
        return super().point(lut, mode)

    def filter(self, filter: Any) -> Image.Image:
        plan = self.plan and filters.pillow_blur(self.plan, filter)
        return self.derive(plan) if plan else super().filter(filter)

    def histogram(self, mask: Any = None, extrema: Any = None) -> list[int]:
        if self.plan and mask is None:
            return tone.histogram(self._hold(self.plan)).ravel().tolist()
        return super().histogram(mask, extrema)

    def tobytes(self, encoder_name: str = "raw", *args: Any) -> bytes:
        # NumPy reads images through this.
        if self.plan and encoder_name == "raw" and not args:
            return self._hold(self.plan).tobytes()
        return super().tobytes(encoder_name, *args)

    def _hold(self, plan: Plan) -> Pixels:
        self.plan = Held(plan.render())
        return self.plan.render()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Image.Image) or type(other) not in (Image.Image, DeferredImage):
            return False
        return self.__getstate__() == other.__getstate__()

    def __reduce__(self) -> tuple[Any, ...]:
        return Image.Image, (), self.__getstate__()


class TensorImage(DeferredImage):
    """Stands for a uint8 tensor, so its steps round as torchvision's functions on tensors do."""

    maths = TENSOR


def _info_after(function: Callable[..., Image.Image], read_info: Callable[[], Any], mode: str) -> dict[Any, Any]:
    pixel = Image.new(mode, (1, 1))
    pixel.info = read_info()
    return function(pixel).info


def _is_size(size: Any) -> bool:
    """Anything else is for Pillow to refuse."""
    if len(size) != 2:
        return False
    width, height = size
    are_whole = hasattr(width, "__index__") and hasattr(height, "__index__")
    return are_whole and 0 < width < MAX_SIDE and 0 < height < MAX_SIDE


def _is_colour(fill: Any, channels: int) -> bool:
    """Anything else, such as a name, is for Pillow to read."""
    if isinstance(fill, tuple):
        return len(fill) == channels and set(map(type, fill)) == {int}
    return fill is None or (channels == 1 and type(fill) is int)


def _table(levels: Any) -> Pixels:
    try:
        table = np.frombuffer(bytes(list(levels)), np.uint8)
    except (TypeError, ValueError):
        table = np.clip([round(level) for level in levels], 0, 255).astype(np.uint8)
    return table.reshape(1, -1, 256).transpose(0, 2, 1).copy()


def defer(image: Image.Image) -> Image.Image:
    """An L or RGB image as a deferred one, with a snapshot of its pixels if it has any. Other images as they are.

    Args:
        image: Any PIL image.
    """
    if getattr(image, "plan", None) or image.mode not in ("L", "RGB") or 0 in image.size:
        return image
    return DeferredImage(Held(pillow.pixels_of(image)), image.info.copy().copy)


def render_all(sample: Any) -> None:
    """Makes the deferred images in a sample compute their pixels, so that a damaged file raises now.

    Inside `arrays.deferring` it leaves that to the loader.

    Args:
        sample: An image, or lists, tuples and dicts that may hold some.
    """
    if isinstance(sample, DeferredImage):
        if deferral.is_on:
            return
        if isinstance(sample.plan, Jpeg):
            sample.plan.check()  # an untouched file stays deferred, for a transform that wraps the dataset
        elif sample.plan:
            sample.plan = Held(sample.plan.render())
    elif isinstance(sample, _CONTAINERS):
        for part in sample.values() if isinstance(sample, dict) else sample:
            render_all(part)
