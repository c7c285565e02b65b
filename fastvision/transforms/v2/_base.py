"""What our subclasses of torchvision's v2 transforms share. They draw the same parameters from the same generator."""

import inspect
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import numpy as np
import torch
from PIL import Image
from torch.utils._pytree import tree_leaves
from torchvision import tv_tensors

from fastvision import randomness
from fastvision.image import DeferredImage, arrays
from fastvision.image.arrays import DeferredTensor
from fastvision.transforms import _arguments, _chaining
from fastvision.transforms._chaining import DeferredSample
from fastvision.transforms.functional._inputs import array_like, is_array, tensor_from
from fastvision.transforms.v2 import _kernels
from fastvision.transforms.v2._interpolation import taking_our_modes
from fastvision.transforms.v2._stand_ins import STAND_INS, StandIn, pending, stand_in_for
from fastvision.transforms.v2._stock import Transform

Fill: TypeAlias = _arguments.Fill | dict[type | str, _arguments.Fill]
Range: TypeAlias = float | Sequence[float]

_ALIASES = {Image.Image: DeferredImage, **STAND_INS}


def is_plain_tensor(value: object) -> bool:
    """Whether the `value` is a tensor that says nothing about its meaning."""
    return isinstance(value, torch.Tensor) and not isinstance(value, tv_tensors.TVTensor)


def is_image(value: object) -> bool:
    """Whether the `value` is surely an image or a video."""
    return isinstance(value, Image.Image | tv_tensors.Image | tv_tensors.Video)


def is_intercepted(step: Any) -> bool:
    """Whether users' code sees what the module `step` takes and returns."""
    state = step.__dict__
    return bool(state["_forward_hooks"] or state["_forward_pre_hooks"]) or "forward" in state


def call(step: Any, sample: Any, unpack: bool) -> Any:
    """Calls any `step` with the real `sample`, as several arguments if `unpack`."""
    sample = _chaining.finished(sample)
    return step(*sample) if unpack else step(sample)


if TYPE_CHECKING:
    _Base = Transform
else:
    _Base = object  # torchvision's class follows it among the bases


class Accelerated(_Base):
    """Computes pixels with our kernels, and takes a lone channels-last array, which torchvision would pass through."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        _chaining.register(cls, cls._step)
        if cls in _chaining.OWN_STEPS and "interpolation" in inspect.signature(cls.__init__).parameters:
            setattr(cls, "__init__", taking_our_modes(cls.__init__))  # noqa: B010  # an assignment would blind Jedi

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_fill":  # torchvision looks a fill up by the input's exact type
            value = value | {alias: value[kind] for kind, alias in _ALIASES.items() if kind in value}
        super().__setattr__(name, value)

    def _call_kernel(self, functional: Any, inpt: Any, *args: Any, **kwargs: Any) -> Any:
        stock = partial(super()._call_kernel, functional)  # type: ignore[misc]
        return _kernels.call(functional, stock, inpt, *args, **kwargs)

    def forward(self, *inputs: Any) -> Any:
        if len(inputs) == 1 and is_array(inputs[0]):
            return self._on_array(inputs[0])
        if inputs and not (is_image(inputs[0]) or is_plain_tensor(inputs[0])):
            self._check_for_arrays(tree_leaves(inputs))
        return self._stock_forward(*inputs)

    def _stock_forward(self, *inputs: Any) -> Any:
        return super().forward(*inputs)

    def _on_array(self, array: np.ndarray) -> Any:
        result = self._stock_forward(tensor_from(array))
        return tuple(array_like(view, array) for view in result) if type(result) is tuple else array_like(result, array)

    def _check_for_arrays(self, leaves: list[Any]) -> None:
        has_array = any(is_array(leaf) and (leaf.ndim == 3 or leaf.dtype == np.uint8) for leaf in leaves)
        if has_array and not any(is_image(leaf) or (is_plain_tensor(leaf) and leaf.ndim > 2) for leaf in leaves):
            raise TypeError(
                f"{type(self).__name__} would skip the NumPy array in this sample, which has no other image. "
                "Put ToImage before it, or pass the array alone."
            )

    def _step(self, sample: Any, unpack: bool = False) -> Any:
        """What a container calls. With `unpack`, the sample is a tuple of several arguments."""
        if is_intercepted(self):
            return call(self, sample, unpack)
        return self._lazily(tuple(sample) if unpack and type(sample) is list else sample, unpack)

    def _lazily(self, sample: Any, unpack: bool) -> Any:
        """`forward`, where the sample and the result may be pending."""
        return self.forward(_chaining.finished(sample))


class Deferring(Accelerated):
    """It treats a stand-in as it would treat the tensor, and takes a lone image without flattening it."""

    _has_chance: ClassVar[bool] = False  # whether it is applied with probability `p`

    def forward(self, *inputs: Any) -> Any:
        if len(inputs) == 1 and type(self) in _chaining.OWN_STEPS:
            if type(inputs[0]) is DeferredImage:
                return self._on_lone_image(inputs[0])
            if type(inputs[0]) in STAND_INS:
                return self._on_lone_tensor(inputs[0])
        return super().forward(*inputs)

    def _on_lone_tensor(self, tensor: torch.Tensor) -> Any:
        """torchvision's steps, without its flattening. That pays for the time that we take to choose a kernel."""
        self.check_inputs([tensor])
        if self._has_chance and torch.rand(1) >= self.p:
            return tensor
        return self.transform(tensor, self.make_params([tensor]))

    def _on_array(self, array: np.ndarray) -> Any:
        return arrays.through_image(array, self._stock_forward) if arrays.is_pixels(array) else super()._on_array(array)

    def _lazily(self, sample: Any, unpack: bool) -> Any:
        kind = type(sample)
        if kind is DeferredImage:
            return self._on_lone_image(sample)
        if kind is DeferredTensor and sample.is_levels:
            return pending(self._on_lone_image(stand_in_for(sample)))
        if kind is DeferredSample and sample.image.is_levels:
            leaves = self._stock_forward(sample.with_image(stand_in_for(sample.image)))
            image = leaves[sample.place] = pending(leaves[sample.place])
            return (
                DeferredSample(leaves, sample.place, sample.rebuild)
                if type(image) is DeferredTensor
                else sample.rebuild(leaves)
            )
        return self.forward(_chaining.finished(sample))

    def _on_lone_image(self, image: DeferredImage | StandIn) -> Any:
        if not image.plan:
            return self._stock_forward(image)
        if self._has_chance and not randomness.torch_generator().chance(self.p):
            return image
        return self._apply_to(image)

    def _apply_to(self, image: DeferredImage) -> Any:
        """Draws the parameters for an image that has a plan, and applies them. Busy classes have a shorter way."""
        self.check_inputs([image])
        return self.transform(image, self.make_params([image]))
