"""What all transform classes share."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, ClassVar, TypeVar, dataclass_transform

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

    def __call__(self, *inputs: Any, **named_inputs: Any) -> Any:
        return self.forward(*inputs, **named_inputs)

    def forward(self, img: Any, /) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define forward()")

    def _shown(self) -> dict[str, Any]:
        """What `repr` lists."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value}' for name, value in self._shown().items())})"


@transform
class Sometimes(Transform):
    """Applies a function with probability `p`."""

    _apply: ClassVar[Callable[[Any], Any]]

    p: float = 0.5

    def __post_init__(self) -> None:
        check_probability(self.p)

    def forward(self, img: Any) -> Any:
        return type(self)._apply(img) if randomness.generator().random() < self.p else img
