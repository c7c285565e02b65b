"""Running one transform after another, with the conversion to a tensor put off for as long as they allow.

Between two steps a value may be *pending*. Our own steps, known by their exact types, take and return such values.
Any other callable gets the real one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fastvision.frameworks import require
from fastvision.image.arrays import DeferredTensor, unrendered
from fastvision.image.deferred import deferral

Lazily = Callable[..., Any]  # takes a step and a value that may be pending

# Every transform class of ours. A subclass is not here, as it may do anything.
OWN_STEPS: dict[type, Lazily] = {}


@dataclass(slots=True)
class DeferredSample:
    """A nested sample whose one image is pending.

    Args:
        leaves: The sample, flattened.
        place: Which of them is the `DeferredTensor`.
        rebuild: Makes the sample from leaves.
    """

    leaves: list[Any]
    place: int
    rebuild: Callable[[list[Any]], Any]

    @property
    def image(self) -> DeferredTensor:
        """The pending one."""
        return self.leaves[self.place]

    def with_image(self, image: Any) -> list[Any]:
        """The leaves with another `image`."""
        return [*self.leaves[: self.place], image, *self.leaves[self.place + 1 :]]


class DeferredViews(list[Any]):
    """A list whose items may be pending."""


def register(kind: type, lazily: Lazily) -> None:
    """Makes `lazily` the way to run the class `kind`, if it is one of this package's."""
    if kind.__module__.startswith(f"{__package__}."):
        OWN_STEPS[kind] = lazily


def run(step: Any, value: Any) -> Any:
    """`step(value)`, where both the `value` and the result may be pending."""
    lazily = OWN_STEPS.get(type(step))
    return step(finished(value)) if lazily is None else lazily(step, value)


def finished(value: Any, finish: Callable[[DeferredTensor], Any] = DeferredTensor.result) -> Any:
    """The `value` with `finish` applied to what is pending in it."""
    kind = type(value)
    if kind is DeferredTensor:
        return finish(value)
    if kind is DeferredSample:
        return value.rebuild(value.with_image(finish(value.image)))
    if kind is DeferredViews:
        return [finished(view, finish) for view in value]
    return value


def extensible(value: Any, is_changed_in_place: bool) -> DeferredTensor | None:
    """The `DeferredTensor` that a step may extend, given its `value` and whether that `is_changed_in_place`."""
    if is_changed_in_place and type(value) is not DeferredTensor:
        return None  # the caller holds the tensor, and must see the change
    return unrendered(value)


def outermost(lazily: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `lazily(*arguments)` for a caller outside this package, who sees nothing pending unless it is a loader."""
    if not deferral.is_on:
        return finished(lazily(*arguments))
    if deferral.uses_stand_ins:
        return finished(lazily(*arguments), _stand_in)
    deferral.is_on = False  # whatever runs inside is not the outermost
    try:
        return finished(lazily(*arguments), _itself)
    finally:
        deferral.is_on = True


def _itself(deferred: DeferredTensor) -> DeferredTensor:
    return deferred


def _stand_in(deferred: DeferredTensor) -> Any:
    if not deferred.is_tensor:
        return deferred.result()
    return require("fastvision.transforms._lazy_tensor").standing_for(deferred)  # it imports torch
