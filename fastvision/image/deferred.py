"""A PIL image that computes its pixels only when someone needs them."""

from collections.abc import Callable
from typing import Any

from PIL import Image

from fastvision.image import geometry, pillow
from fastvision.image.jpeg import Jpeg
from fastvision.image.kernels.resample import FILTERS
from fastvision.image.plan import Held, Plan

_MAX_DEPTH = 64  # rendering recurses


class DeferredImage(Image.Image):
    """An L or RGB image whose `crop`, `resize` and `transpose` extend a plan instead of computing pixels.

    Everything else is Pillow's own code, which makes the plan render. That code may draw on the image, so from then on
    `plan` is None and the image is an ordinary one.
    """

    # What `Image.__init__` would set, which costs a microsecond a step.
    _im: Any = None
    _exif = palette = None
    _readonly = 0
    _info: dict[Any, Any] | None = None

    def __init__(self, plan: Plan, read_info: Callable[[], dict[Any, Any]] = dict) -> None:
        self.plan: Plan | None = plan
        self._read_info = read_info
        self._mode = pillow.MODES[plan.channels]
        self._size = plan.width, plan.height

    def derive(self, plan: Plan) -> "DeferredImage":
        """An image with this one's `info` and another plan."""
        if plan.depth > _MAX_DEPTH:
            plan = Held(plan.render())
        return DeferredImage(plan, self._read_info if self._info is None else self._info.copy().copy)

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
        self._im, self.plan = im, None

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
            left, top, right, bottom = map(round, box)
            if 0 <= left < right <= self._size[0] and 0 <= top < bottom <= self._size[1]:
                return self.derive(geometry.Crop(self.plan, (left, top, right, bottom)))
        return super().crop(box)

    def resize(self, size: Any, resample: Any = None, box: Any = None, reducing_gap: Any = None) -> Image.Image:
        filter_code = Image.Resampling.BICUBIC if resample is None else resample
        if self.plan and box is None and reducing_gap is None and filter_code in FILTERS and _is_size(size):
            return self.derive(geometry.Resize(self.plan, (int(size[0]), int(size[1])), int(filter_code)))
        return super().resize(size, resample, box, reducing_gap)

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
        return super().convert(mode, *args, **kwargs)

    def tobytes(self, encoder_name: str = "raw", *args: Any) -> bytes:
        # NumPy reads images through this.
        if self.plan and encoder_name == "raw" and not args:
            self.plan = Held(self.plan.render())
            return self.plan.render().tobytes()
        return super().tobytes(encoder_name, *args)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Image.Image) or type(other) not in (Image.Image, DeferredImage):
            return False
        return self.__getstate__() == other.__getstate__()

    def __reduce__(self) -> tuple[Any, ...]:
        return Image.Image, (), self.__getstate__()


def _is_size(size: Any) -> bool:
    """Anything else is for Pillow to refuse."""
    return len(size) == 2 and all(hasattr(side, "__index__") and 0 < side < 1 << 24 for side in size)


def defer(image: Image.Image) -> Image.Image:
    """An L or RGB image as a deferred one, with a snapshot of its pixels if it has any. Other images as they are."""
    if getattr(image, "plan", None) or image.mode not in ("L", "RGB") or 0 in image.size:
        return image
    return DeferredImage(Held(pillow.pixels_of(image)), image.info.copy().copy)


def render_all(sample: Any) -> None:
    """Makes the deferred images in a sample compute their pixels, so that a damaged file raises now."""
    if isinstance(sample, DeferredImage):
        if isinstance(sample.plan, Jpeg):
            sample.plan.check()  # an untouched file stays deferred, for a transform that wraps the dataset
        elif sample.plan:
            sample.plan = Held(sample.plan.render())
    elif isinstance(sample, list | tuple | dict):
        for part in sample.values() if isinstance(sample, dict) else sample:
            render_all(part)
