"""Transforms that apply other transforms."""

from collections.abc import Callable, Iterable, Sequence
from itertools import dropwhile
from typing import Any

from PIL import Image

from fastvision import randomness
from fastvision.frameworks import require
from fastvision.transforms._arguments import numbers
from fastvision.transforms._base import Sometimes, Transform, transform
from fastvision.transforms._conversion import ConvertImageDtype, Normalize, PILToTensor, ToArray, ToTensor
from fastvision.transforms._filters import RandomErasing
from fastvision.transforms.functional._conversion import normalized_array, normalized_tensor

# By exact type, as a subclass may do something else.
_FUSED_WITH_NORMALIZE: dict[type, Callable[..., Any]] = {ToTensor: normalized_tensor, ToArray: normalized_array}


@transform
class _Container(Transform):
    transforms: Any

    def __post_init__(self) -> None:
        if not isinstance(self.transforms, Iterable):
            raise TypeError(f"transforms={self.transforms!r}: it must be a list of transforms")
        for step in self.transforms if isinstance(self.transforms, list | tuple) else ():
            if not callable(step) or (isinstance(step, type) and issubclass(step, Transform)):
                raise TypeError(f"{step!r} is not a transform. List instances, such as ToTensor(), or functions.")

    def _lines(self) -> Iterable[Any]:
        return self.transforms

    def __repr__(self) -> str:
        return type(self).__name__ + "(" + "".join(f"\n    {line}" for line in self._lines()) + "\n)"


class Compose(_Container):
    """Applies the transforms in order."""

    def __post_init__(self) -> None:
        super().__post_init__()
        steps = self.transforms if isinstance(self.transforms, list | tuple) else ()
        on_tensors = dropwhile(lambda step: type(step) not in (ToTensor, PILToTensor), steps)
        own = ToTensor, PILToTensor, ConvertImageDtype, Normalize, RandomErasing, Lambda
        if any(isinstance(step, Transform) and not isinstance(step, own) for step in on_tensors):
            require("torchvision")  # now, or every forked worker would take two seconds to import it

    def forward(self, img: Any) -> Any:
        steps = list(self.transforms)[::-1]
        while steps:
            step = steps.pop()
            if type(step) is PILToTensor and steps and _makes_floats(steps[-1], img):
                step, _ = ToTensor(), steps.pop()
            fused = _FUSED_WITH_NORMALIZE.get(type(step))
            if fused and steps and type(steps[-1]) is Normalize:
                normalize = steps.pop()
                img = fused(img, normalize.mean, normalize.std)
                if steps and type(steps[-1]) is RandomErasing:
                    img = steps.pop().on_new(img)
            else:
                img = step(img)
        return img


def _makes_floats(step: Any, img: Any) -> bool:
    """Whether PILToTensor and then `step` do to this image what ToTensor does."""
    torch = require("torch")
    is_8_bit = isinstance(img, Image.Image) and img.mode in ("L", "RGB")
    return type(step) is ConvertImageDtype and is_8_bit and step.dtype is torch.get_default_dtype()


@transform
class RandomApply(_Container, Sometimes):
    """Applies all the transforms with probability `p`, or else none."""

    p: float = 0.5

    def __post_init__(self) -> None:
        _Container.__post_init__(self)
        Sometimes.__post_init__(self)

    def _apply(self, img: Any) -> Any:
        for step in self.transforms:
            img = step(img)
        return img

    def _lines(self) -> Iterable[Any]:
        return f"p={self.p}", *self.transforms


class RandomTransforms(_Container):
    """The base of containers that pick among their transforms."""


class RandomOrder(RandomTransforms):
    """Applies the transforms in a random order."""

    def forward(self, img: Any) -> Any:
        for step in randomness.generator().sample(list(self.transforms), len(self.transforms)):
            img = step(img)
        return img


@transform
class RandomChoice(RandomTransforms):
    """Applies one of the transforms, picked with the weights `p` or evenly."""

    p: Sequence[float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        weights = [1] * len(self.transforms) if self.p is None else numbers("p", self.p, (len(self.transforms),))
        if not any(weights) or min(weights) < 0:
            raise ValueError(f"p={self.p}: RandomChoice needs a transform with a positive weight, and none negative")

    def forward(self, *args: Any) -> Any:
        return randomness.generator().choices(self.transforms, self.p)[0](*args)

    def __repr__(self) -> str:
        return f"{super().__repr__()}(p={self.p})"


@transform
class Lambda(Transform):
    """Applies a function."""

    lambd: Callable[[Any], Any]

    def __post_init__(self) -> None:
        if not callable(self.lambd):
            raise TypeError(f"lambd={self.lambd!r}: it must be a function")

    def forward(self, img: Any) -> Any:
        return self.lambd(img)

    def _shown(self) -> dict[str, Any]:
        return {}
