"""Transforms that apply other transforms."""

from collections.abc import Callable, Iterable
from typing import Any

from fastvision.transforms._base import Transform, transform
from fastvision.transforms._conversion import Normalize, ToArray, ToTensor
from fastvision.transforms.functional._conversion import normalized_array, normalized_tensor

# By exact type, as a subclass may do something else.
_FUSED_WITH_NORMALIZE: dict[type, Callable[..., Any]] = {ToTensor: normalized_tensor, ToArray: normalized_array}


def _check_callables(transforms: Any) -> None:
    if not isinstance(transforms, Iterable):
        raise TypeError(f"transforms={transforms!r}: it must be a list of transforms")
    for step in transforms if isinstance(transforms, list | tuple) else ():
        if not callable(step) or (isinstance(step, type) and issubclass(step, Transform)):
            raise TypeError(f"{step!r} is not a transform. List instances, such as ToTensor(), or functions.")


def _listing(container: Transform, lines: Iterable[Any]) -> str:
    return type(container).__name__ + "(" + "".join(f"\n    {line}" for line in lines) + "\n)"


@transform
class Compose(Transform):
    """Applies the transforms in order."""

    transforms: Any

    def __post_init__(self) -> None:
        _check_callables(self.transforms)

    def forward(self, img: Any) -> Any:
        steps = list(self.transforms)[::-1]
        while steps:
            step = steps.pop()
            fused = _FUSED_WITH_NORMALIZE.get(type(step))
            if fused and steps and type(steps[-1]) is Normalize:
                normalize = steps.pop()
                img = fused(img, normalize.mean, normalize.std)
            else:
                img = step(img)
        return img

    def __repr__(self) -> str:
        return _listing(self, self.transforms)
