"""What all transform classes share."""

from dataclasses import dataclass, fields
from typing import Any, TypeVar, dataclass_transform

from fastvision import randomness
from fastvision.transforms import _chaining
from fastvision.transforms._arguments import check_probability

T = TypeVar("T")

DIRECT_STEPS: set[type] = set()  # our classes that never return anything pending


@dataclass_transform(eq_default=False)
def transform_class(cls: type[T]) -> type[T]:
    """A decorator that makes a class's fields its arguments, and lists them in its `repr`.

    Args:
        cls: A subclass of `Transform`. Its `__post_init__`, if it has one, checks the arguments.
    """
    return dataclass(eq=False, repr=False)(cls)


transform = transform_class  # its name in the guide of 0.1


@transform_class
class Transform:
    """The base of v1 transforms: a plain callable. As with torchvision's modules, a subclass overrides `forward`."""

    _separator = ", "

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        _chaining.register(cls, cls._lazily)
        if cls in _chaining.OWN_STEPS and cls._lazily is Transform._lazily:
            DIRECT_STEPS.add(cls)

    def __call__(self, *inputs: Any, **named_inputs: Any) -> Any:
        return self.forward(*inputs, **named_inputs)

    def forward(self, img: Any, /) -> Any:
        """Returns `img`, transformed."""
        raise NotImplementedError(f"{type(self).__name__} must define forward()")

    def _lazily(self, value: Any) -> Any:
        """`forward`, where the value and the result may be pending."""
        return self.forward(_chaining.finished(value))

    def _shown(self) -> dict[str, Any]:
        """What `repr` lists."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __repr__(self) -> str:
        shown = self._separator.join(f"{name}={value}" for name, value in self._shown().items())
        return f"{type(self).__name__}({shown})"


class RandomlyApplied(Transform):
    """Applies `_apply` with probability `p`, which the subclass lists among its arguments."""

    p: float
    _rounds_p = False  # torchvision compares some of its draws with `p` as tensors, and others as floats

    def __post_init__(self) -> None:
        check_probability(self.p)

    def _apply(self, img: Any) -> Any:
        raise NotImplementedError

    def forward(self, img: Any) -> Any:
        random = randomness.generator()
        is_applied = random.chance(self.p) if self._rounds_p else random.random() < self.p
        return self._apply(img) if is_applied else img
