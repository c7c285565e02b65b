"""Transforms that apply other transforms."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from fastvision import randomness
from fastvision.image import DeferredImage
from fastvision.transforms import _chaining
from fastvision.transforms._arguments import check_probability, numbers
from fastvision.transforms._base import DIRECT_STEPS, Transform, transform_class


@transform_class
class _Container(Transform):
    transforms: Sequence[Callable[..., Any]]

    def __post_init__(self) -> None:
        if not isinstance(self.transforms, Iterable):
            raise TypeError(f"transforms={self.transforms!r}: it must be a list of transforms")
        for step in self.transforms if isinstance(self.transforms, list | tuple) else ():
            if not callable(step) or (isinstance(step, type) and issubclass(step, Transform)):
                raise TypeError(f"{step!r} is not a transform. List instances, such as ToTensor(), or functions.")

    def forward(self, img: Any) -> Any:
        return _chaining.outermost(self._lazily, img)

    def _lines(self) -> Iterable[Any]:
        return self.transforms

    def __repr__(self) -> str:
        return type(self).__name__ + "(" + "".join(f"\n    {line}" for line in self._lines()) + "\n)"


def _in_order(steps: Iterable[Any], value: Any) -> Any:
    for step in steps:
        if type(value) is DeferredImage and type(step) in DIRECT_STEPS:
            value = step.forward(value)  # three calls fewer
        else:
            value = _chaining.run(step, value)
    return value


@transform_class
class Compose(_Container):
    """Applies the transforms in order.

    Args:
        transforms: The transforms, or any functions of an image.
    """

    def _lazily(self, value: Any) -> Any:
        return _in_order(self.transforms, value)


@transform_class
class RandomApply(_Container):
    """Applies all the transforms with probability `p`, or else none.

    Args:
        transforms: The transforms, or any functions of an image.
        p: The probability that it is applied.
    """

    p: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        check_probability(self.p)

    def _lazily(self, value: Any) -> Any:
        return _in_order(self.transforms, value) if randomness.generator().chance(self.p, inclusive=True) else value

    def _lines(self) -> Iterable[Any]:
        return f"p={self.p}", *self.transforms


@transform_class
class RandomTransforms(_Container):
    """The base of containers that pick among their transforms.

    Args:
        transforms: The transforms, or any functions of an image.
    """

    def __post_init__(self) -> None:
        if not isinstance(self.transforms, Sequence):
            raise TypeError(f"transforms={self.transforms!r}: it must be a list or tuple of transforms")
        super().__post_init__()

    def _lazily(self, value: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define forward()")


@transform_class
class RandomOrder(RandomTransforms):
    """Applies the transforms in a random order.

    Args:
        transforms: The transforms, or any functions of an image.
    """

    def _lazily(self, value: Any) -> Any:
        order = randomness.generator().order(len(self.transforms))
        return _in_order([self.transforms[number] for number in order], value)


@transform_class
class RandomChoice(RandomTransforms):
    """Applies one of the transforms, picked with the weights `p` or evenly.

    Args:
        transforms: The transforms, or any functions of an image.
        p: A weight for each transform. By default they are equal.
    """

    p: Sequence[float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.transforms:
            raise IndexError("RandomChoice needs at least one transform")
        weights = [1] * len(self.transforms) if self.p is None else numbers("p", self.p, (len(self.transforms),))
        if not any(weights) or min(weights) < 0:
            raise ValueError(f"p={self.p}: RandomChoice needs a transform with a positive weight, and none negative")

    def forward(self, *args: Any) -> Any:
        return super().forward(args[0]) if len(args) == 1 else self._choice()(*args)

    def _choice(self) -> Callable[..., Any]:
        return self.transforms[randomness.generator().choose(len(self.transforms), self.p)]

    def _lazily(self, value: Any) -> Any:
        return _chaining.run(self._choice(), value)

    def __repr__(self) -> str:
        return f"{super().__repr__()}(p={self.p})"


@transform_class
class MultiView(_Container):
    """Returns a list of views of one image, one from each transform, as SimCLR and DINO need. torchvision lacks it.

    Unlike a function of your own that does the same, it leaves the pipeline wholly ours, so a Loader may use threads.

    Args:
        transforms: One transform for each view. The same one may be listed several times.
    """

    def _lazily(self, value: Any) -> Any:
        image = _chaining.finished(value)
        return _chaining.DeferredViews([_chaining.run(step, image) for step in self.transforms])


@transform_class
class Lambda(Transform):
    """Applies a function of your own.

    Args:
        lambd: It takes the image, and returns the result.
    """

    lambd: Callable[[Any], Any]

    def __post_init__(self) -> None:
        if not callable(self.lambd):
            raise TypeError(f"lambd={self.lambd!r}: it must be a function")

    def forward(self, img: Any) -> Any:
        return self.lambd(img)

    def _shown(self) -> dict[str, Any]:
        return {}
