"""Conversions, and the steps on floats that are fused with them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from PIL import Image
from torch.utils._pytree import tree_flatten, tree_unflatten
from torchvision import tv_tensors
from torchvision.transforms import v2

from fastvision import randomness
from fastvision.image.arrays import DeferredTensor
from fastvision.transforms import _chaining, _sampling
from fastvision.transforms import functional as F
from fastvision.transforms._chaining import DeferredSample
from fastvision.transforms.functional._conversion import deferred_levels, deferred_tensor
from fastvision.transforms.v2 import functional as F2
from fastvision.transforms.v2._base import Accelerated, is_image, is_plain_tensor


class _Fusing(Accelerated):
    """Its `_lazily` may leave the result pending."""

    def forward(self, *inputs: Any) -> Any:
        if type(self) not in _chaining.OWN_STEPS:
            return self._eagerly(*inputs)
        return _chaining.outermost(self._lazily, inputs if len(inputs) > 1 else inputs[0], False)

    def _eagerly(self, *inputs: Any) -> Any:
        return super().forward(*inputs)


class _Opening(_Fusing):
    """Makes a tensor of an image."""

    _makes_plain_tensors = True

    def _deferred(self, image: Image.Image) -> DeferredTensor | None:
        raise NotImplementedError

    def _eagerly(self, *inputs: Any) -> Any:
        return self._stock_forward(*inputs)  # arrays are its business

    def _lazily(self, sample: Any, unpack: bool) -> Any:
        sample = _chaining.finished(sample)
        if isinstance(sample, Image.Image):
            return self._deferred(sample) or self._eagerly(sample)
        leaves, structure = tree_flatten(sample)
        places = [place for place, leaf in enumerate(leaves) if self._may_be_image(leaf)]
        # With several candidates, a pending one would change which of them torchvision picks.
        has_one_image = len(places) == 1 and isinstance(leaves[places[0]], Image.Image)
        if has_one_image and (deferred := self._deferred(leaves[places[0]])):
            leaves[places[0]] = deferred
            return DeferredSample(leaves, places[0], partial(tree_unflatten, treespec=structure))
        return self._eagerly(sample)

    def _may_be_image(self, leaf: Any) -> bool:
        return is_image(leaf) or isinstance(leaf, np.ndarray) or (self._makes_plain_tensors and is_plain_tensor(leaf))


class ToImage(_Opening, v2.ToImage):
    """Makes a `tv_tensors.Image` of a PIL image, a channels-last array or a tensor, without scaling its values."""

    if TYPE_CHECKING:

        def __init__(self) -> None: ...

    _makes_plain_tensors = False

    def _deferred(self, image: Image.Image) -> DeferredTensor | None:
        return deferred_levels(image, tv_tensors.Image)

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return F2.to_image(inpt)


class PILToTensor(_Opening, v2.PILToTensor):
    """Makes a channels x height x width tensor of a PIL image, or of a lone array, without scaling its values."""

    if TYPE_CHECKING:

        def __init__(self) -> None: ...

    def _deferred(self, image: Image.Image) -> DeferredTensor | None:
        return deferred_levels(image)

    def _eagerly(self, *inputs: Any) -> Any:
        return Accelerated.forward(self, *inputs)

    def _on_array(self, array: np.ndarray) -> Any:
        return F.pil_to_tensor(array)

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return F.pil_to_tensor(inpt)


class ToTensor(_Opening, v2.ToTensor):
    """Makes a channels x height x width float tensor, in 0 to 1 for 8-bit images. torchvision has deprecated it."""

    if TYPE_CHECKING:

        def __init__(self) -> None: ...

    def _deferred(self, image: Image.Image) -> DeferredTensor | None:
        return deferred_tensor(image)

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return F.to_tensor(inpt)


class _Extending(_Fusing):
    """Works on tensors, and extends a pending one where it can."""

    inplace = False

    def _extended(self, image: DeferredTensor) -> DeferredTensor | None:
        """None if it needs the real tensor. Then it has drawn nothing."""
        raise NotImplementedError

    def _takes_sample(self, sample: DeferredSample) -> bool:
        """Whether `transform` needs no parameters, and torchvision would pick this image and no other tensor."""
        is_typed = sample.image.tensor_type is not None
        return is_typed or not any(map(is_plain_tensor, sample.leaves))

    def _lazily(self, sample: Any, unpack: bool) -> Any:
        if type(sample) is DeferredSample:
            if self._takes_sample(sample) and (image := self._extended(sample.image)):
                leaves = [self._beside(leaf) for leaf in sample.with_image(image)]
                return DeferredSample(leaves, sample.place, sample.rebuild)
        elif image := _chaining.extensible(sample, self.inplace):
            extended = self._extended(image) if image.is_tensor else None
            if extended:
                return sample if extended is image else extended
        return self._eagerly(_chaining.finished(sample))

    def _beside(self, leaf: Any) -> Any:
        return self.transform(leaf, {}) if isinstance(leaf, tv_tensors.TVTensor) else leaf


def _as_type(image: DeferredTensor, dtype: Any, scale: bool) -> DeferredTensor | None:
    if dtype is (torch.uint8 if image.is_levels else torch.float32):
        return image
    return image.scaled(multiplies=True) if dtype is torch.float32 and scale else None


class ToDtype(_Extending, v2.ToDtype):
    """Converts tensors to another type, and on request scales the values of images to its range.

    Args:
        dtype: torch's type for images, or a dict of one for each class of input and for "others". None leaves an input
            as it is.
        scale: Whether to scale images to the new type's range, which is 0 to 1 for floats.
    """

    if TYPE_CHECKING:

        def __init__(self, dtype: torch.dtype | dict[type | str, torch.dtype | None], scale: bool = False) -> None: ...

    def _extended(self, image: DeferredTensor) -> DeferredTensor | None:
        dtype = self.dtype
        if isinstance(dtype, dict):
            dtype = dtype.get(image.tensor_type or torch.Tensor, dtype.get("others"))
        return _as_type(image, dtype, self.scale)


class ConvertImageDtype(_Extending, v2.ConvertImageDtype):
    """Converts images to another type, and scales their values to its range. `ToDtype` has replaced it.

    Args:
        dtype: torch's type for the result.
    """

    if TYPE_CHECKING:

        def __init__(self, dtype: torch.dtype = torch.float32) -> None: ...

    def _extended(self, image: DeferredTensor) -> DeferredTensor | None:
        return _as_type(image, self.dtype, scale=True)


class Normalize(_Extending, v2.Normalize):
    """Computes (value - mean) / std for each channel of a float image.

    Args:
        mean: One number for each channel.
        std: One standard deviation for each channel. None of them may be zero.
        inplace: Whether to change the input instead of a copy.
    """

    if TYPE_CHECKING:

        def __init__(self, mean: Sequence[float], std: Sequence[float], inplace: bool = False) -> None: ...

    def _extended(self, image: DeferredTensor) -> DeferredTensor | None:
        return image.normalized(self.mean, self.std)


class ToPureTensor(_Extending, v2.ToPureTensor):
    """Makes plain tensors of images, masks, boxes and all other `tv_tensors`."""

    if TYPE_CHECKING:

        def __init__(self) -> None: ...

    def _extended(self, image: DeferredTensor) -> DeferredTensor | None:
        return image if image.tensor_type is None else replace(image, tensor_type=None)

    def _eagerly(self, *inputs: Any) -> Any:
        return self._stock_forward(*inputs)  # it is right to pass arrays through


class RandomErasing(_Extending, v2.RandomErasing):
    """With probability `p`, overwrites a random box of the image.

    Args:
        p: The probability that it is applied.
        scale: The least and the greatest share of the image's area.
        ratio: The least and the greatest ratio of the box's height to its width.
        value: A number, one for each channel, or "random" for normal noise.
        inplace: Whether to change the input instead of a copy.
    """

    if TYPE_CHECKING:

        def __init__(
            self,
            p: float = 0.5,
            scale: Sequence[float] = (0.02, 0.33),
            ratio: Sequence[float] = (0.3, 3.3),
            value: float | Sequence[float] | str = 0.0,
            inplace: bool = False,
        ) -> None: ...

    def _takes_sample(self, sample: DeferredSample) -> bool:
        return not any(isinstance(leaf, torch.Tensor) for leaf in sample.leaves)

    def _extended(self, image: DeferredTensor) -> DeferredTensor | None:
        if image.is_levels:
            return None
        random = randomness.torch_generator()
        if not random.chance(self.p):
            return image
        box = _sampling.erased_box(random, image.shape, self.scale, self.ratio, self.value, for_tensor=True)
        return image if box is None else image.with_erased(box)


class LinearTransformation(Accelerated, v2.LinearTransformation):
    """Computes (values - mean_vector) @ transformation_matrix on the flattened image, as for whitening.

    Args:
        transformation_matrix: A square matrix, with a row for each value of the image.
        mean_vector: What to subtract from each value first.
    """

    if TYPE_CHECKING:

        def __init__(self, transformation_matrix: torch.Tensor, mean_vector: torch.Tensor) -> None: ...
