"""A Compose that puts off `ToImage` and `PILToTensor` for as long as the following steps allow."""

from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils._pytree import tree_leaves, tree_map_only
from torchvision import tv_tensors
from torchvision.transforms import v2

from fastvision.transforms.functional._conversion import normalized_tensor, to_tensor
from fastvision.transforms.v2 import _classes
from fastvision.transforms.v2._classes import Normalize, PILToTensor, ToDtype, ToImage
from fastvision.transforms.v2._stand_ins import ImageStandIn, StandIn

# Steps go by exact type here, as a subclass may do something else.
_OPENINGS: dict[type, type[StandIn]] = {ToImage: ImageStandIn, PILToTensor: StandIn}
_DEFERRING = {kind for kind in _classes._Deferring.__subclasses__() if kind.__module__ == _classes.__name__}


class Compose(v2.Compose):
    def forward(self, *inputs: Any) -> Any:
        def apply(step: Any, sample: Any) -> Any:
            return step(*sample) if len(inputs) > 1 else step(sample)

        sample, steps = inputs if len(inputs) > 1 else inputs[0], list(self.transforms)[::-1]
        while steps:
            step = steps.pop()
            kind = _OPENINGS.get(type(step))
            if not kind or not _has_one_image(sample, kind):
                sample = apply(step, sample)
                continue
            sample = _map(Image.Image, kind.of, sample)
            while steps and _takes_stand_ins(steps[-1]):
                sample = apply(steps.pop(), sample)
            sample = _map(StandIn, lambda image: _ended(image, steps), sample)
        return sample


def _map(kind: type, function: Any, sample: Any) -> Any:
    return function(sample) if isinstance(sample, kind) else tree_map_only(kind, function, sample)


def _has_one_image(sample: Any, kind: type[StandIn]) -> bool:
    """With several, or with plain tensors that may pass for one, a stand-in would change what torchvision picks."""

    def may_be_image(leaf: Any) -> bool:
        is_plain = isinstance(leaf, torch.Tensor) and not isinstance(leaf, tv_tensors.TVTensor)
        is_image = isinstance(leaf, Image.Image | np.ndarray | tv_tensors.Image | tv_tensors.Video)
        return is_image or (is_plain and kind is StandIn)

    images = [sample] if isinstance(sample, Image.Image) else list(filter(may_be_image, tree_leaves(sample)))
    return len(images) == 1 and getattr(images[0], "mode", None) in ("L", "RGB") and 0 not in images[0].size


def _takes_stand_ins(step: Any) -> bool:
    if type(step) in (Compose, v2.RandomApply, v2.RandomChoice, v2.RandomOrder):
        return all(map(_takes_stand_ins, step.transforms))
    return (
        type(step) in _DEFERRING or type(step) is v2.Identity or (type(step) is ToDtype and step.dtype is torch.uint8)
    )


def _ended(image: StandIn, steps: list[Any]) -> Any:
    """The tensor. If the next steps scale it to floats and normalise it, they are taken off `steps` and fused."""
    step: Any = steps[-1] if steps else None
    if not (type(step) is ToDtype and step.scale and step.dtype is torch.float32 is torch.get_default_dtype()):
        return image.tensor()
    steps.pop()
    if not steps or type(steps[-1]) is not Normalize:
        return image.typed(to_tensor(image))
    normalize = steps.pop()
    return image.typed(normalized_tensor(image, normalize.mean, normalize.std))
