"""Transforms that apply other transforms. They put off conversions for as long as the following steps allow."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torchvision.transforms import v2

from fastvision import randomness
from fastvision.transforms import _chaining
from fastvision.transforms.v2._base import Accelerated, call, is_intercepted


def _in_order(steps: Iterable[Any], sample: Any, unpack: bool) -> Any:
    for step in steps:
        if type(step) is v2.Identity and not is_intercepted(step):
            continue
        if not unpack:
            sample = _chaining.run(step, sample)
        elif isinstance(step, Accelerated) and type(step) in _chaining.OWN_STEPS:
            sample = _chaining.OWN_STEPS[type(step)](step, sample, unpack)
        else:
            sample = call(step, sample, unpack)
    return sample


class _Container(Accelerated):
    def forward(self, *inputs: Any) -> Any:
        unpack = len(inputs) > 1
        return _chaining.outermost(self._lazily, inputs if unpack else inputs[0], unpack)


class Compose(_Container, v2.Compose):
    """Applies the transforms in order.

    Args:
        transforms: The transforms, or any functions of an image.
    """

    if TYPE_CHECKING:

        def __init__(self, transforms: Sequence[Callable[..., Any]]) -> None: ...

    def _lazily(self, sample: Any, unpack: bool) -> Any:
        return _in_order(self.transforms, sample, unpack)


class RandomApply(_Container, v2.RandomApply):
    """Applies all the transforms with probability `p`, or else none.

    Args:
        transforms: The transforms, or any functions of an image.
        p: The probability that it is applied.
    """

    if TYPE_CHECKING:

        def __init__(self, transforms: Sequence[Callable[..., Any]] | torch.nn.ModuleList, p: float = 0.5) -> None: ...

    def _lazily(self, sample: Any, unpack: bool) -> Any:
        return _in_order(self.transforms, sample, unpack) if randomness.torch_generator().chance(self.p) else sample


class RandomChoice(_Container, v2.RandomChoice):
    """Applies one of the transforms, picked with the weights `p` or evenly.

    Args:
        transforms: The transforms, or any functions of an image.
        p: A weight for each transform. By default they are equal.
    """

    if TYPE_CHECKING:

        def __init__(self, transforms: Sequence[Callable[..., Any]], p: Sequence[float] | None = None) -> None: ...

    def _lazily(self, sample: Any, unpack: bool) -> Any:
        source = randomness.torch_generator().source
        number = int(torch.multinomial(torch.tensor(self.p), 1, generator=source))
        return _in_order([self.transforms[number]], sample, unpack)


class RandomOrder(_Container, v2.RandomOrder):
    """Applies the transforms in a random order.

    Args:
        transforms: The transforms, or any functions of an image.
    """

    if TYPE_CHECKING:

        def __init__(self, transforms: Sequence[Callable[..., Any]]) -> None: ...

    def _lazily(self, sample: Any, unpack: bool) -> Any:
        order = randomness.torch_generator().permutation(len(self.transforms))
        return _in_order([self.transforms[number] for number in order], sample, unpack)
