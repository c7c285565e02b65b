"""What all transform classes share."""

from dataclasses import dataclass, fields
from typing import Any, TypeVar, dataclass_transform

from fastvision import randomness
from fastvision.transforms._arguments import check_probability

T = TypeVar("T")


@dataclass_transform(eq_default=False)
def transform(cls: type[T]) -> type[T]:
    """The class's fields become its arguments. `__post_init__` checks them."""
    return dataclass(eq=False, repr=False)(cls)


@transform
class Transform:
    """A plain callable. As with torchvision's modules, a subclass overrides `forward`."""

    _separator = ", "

    def __call__(self, *inputs: Any, **named_inputs: Any) -> Any:
        return self.forward(*inputs, **named_inputs)

    def forward(self, img: Any, /) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define forward()")

    def _shown(self) -> dict[str, Any]:
        """What `repr` lists."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __repr__(self) -> str:
        shown = self._separator.join(f"{name}={value}" for name, value in self._shown().items())
        return f"{type(self).__name__}({shown})"


class Sometimes(Transform):
    """Applies `_apply` with probability `p`, which the subclass lists among its arguments."""

    p: float

    def __post_init__(self) -> None:
        check_probability(self.p)

    def _apply(self, img: Any) -> Any:
        raise NotImplementedError

    def forward(self, img: Any) -> Any:
        return self._apply(img) if randomness.generator().random() < self.p else img


@transform
class EvenOdds(Sometimes):
    p: float = 0.5
