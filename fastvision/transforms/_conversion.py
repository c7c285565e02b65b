"""Between images, arrays and tensors, and normalisation."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastvision.frameworks import is_tensor, require
from fastvision.image import arrays
from fastvision.image.arrays import DeferredTensor
from fastvision.transforms import _chaining
from fastvision.transforms import functional as F
from fastvision.transforms._base import Transform, transform_class
from fastvision.transforms.functional._conversion import deferred_levels, deferred_tensor
from fastvision.transforms.functional._inputs import is_array

if TYPE_CHECKING:
    import torch


@transform_class
class _Converting(Transform):
    """Its `_lazily` leaves the result pending where it can."""

    def forward(self, pic: Any) -> Any:
        return _chaining.outermost(self._lazily, pic)


class _MakesTensors(_Converting):
    def __post_init__(self) -> None:
        require("torch")  # now, not in the middle of loading


@transform_class
class ToTensor(_MakesTensors):
    """Makes a channels x height x width float tensor, in 0 to 1 for 8-bit images."""

    def _lazily(self, value: Any) -> Any:
        return deferred_tensor(value) or F.to_tensor(_chaining.finished(value))


@transform_class
class ToArray(_Converting):
    """`ToTensor` without torch: makes a height x width x channels float32 array, in 0 to 1 for 8-bit images."""

    def _lazily(self, value: Any) -> Any:
        plan = arrays.plan_of(value)
        return F.to_array(_chaining.finished(value)) if plan is None else DeferredTensor(plan, is_tensor=False)


@transform_class
class PILToTensor(_MakesTensors):
    """Makes a channels x height x width tensor of the image's own type, without scaling its values."""

    def _lazily(self, value: Any) -> Any:
        return deferred_levels(value) or F.pil_to_tensor(_chaining.finished(value))


def pending_plain(value: Any, is_changed_in_place: bool) -> DeferredTensor | None:
    """The `DeferredTensor` that a v1 step may extend, given its `value` and whether that `is_changed_in_place`."""
    pending = value if type(value) is DeferredTensor else _chaining.extensible(value, is_changed_in_place)
    return pending if pending and pending.tensor_type is None else None


@transform_class
class ToPILImage(Transform):
    """Makes a PIL image of a channels-first tensor or a channels-last array.

    Args:
        mode: Pillow's mode for the result. By default it follows the channels and the type.
    """

    mode: str | None = None

    def forward(self, pic: Any) -> Any:
        return F.to_pil_image(pic, self.mode)

    def _shown(self) -> dict[str, Any]:
        return {} if self.mode is None else super()._shown()


@transform_class
class ConvertImageDtype(Transform):
    """Converts images to another type, and scales their values to its range. `ToDtype` has replaced it.

    Args:
        dtype: torch's type for the result.
    """

    dtype: "torch.dtype"

    def __post_init__(self) -> None:
        if not isinstance(self.dtype, require("torch").dtype):
            raise TypeError(f"dtype={self.dtype!r}: it must be one of torch's, such as torch.float32")

    def forward(self, image: Any) -> Any:
        return _chaining.outermost(self._lazily, image)

    def _lazily(self, value: Any) -> Any:
        pending = pending_plain(value, False)
        if pending and pending.is_levels and self.dtype is require("torch").float32:
            return pending.scaled(multiplies=False)
        return F.convert_image_dtype(_chaining.finished(value), self.dtype)

    def _shown(self) -> dict[str, Any]:
        return {}


@transform_class
class Normalize(Transform):
    """Computes (value - mean) / std for each channel of a float image.

    Args:
        mean: One number for each channel.
        std: One standard deviation for each channel. None of them may be zero.
        inplace: Whether to change the input instead of a copy.
    """

    mean: "float | Sequence[float] | np.ndarray | torch.Tensor"
    std: "float | Sequence[float] | np.ndarray | torch.Tensor"
    inplace: bool = False

    def __post_init__(self) -> None:
        deviations = self.std if isinstance(self.std, list | tuple) else [self.std]
        if any(isinstance(deviation, int | float) and deviation == 0 for deviation in deviations):
            raise ValueError(f"std={self.std}: it must not contain zero")

    def forward(self, tensor: Any) -> Any:
        return _chaining.outermost(self._lazily, tensor)

    def _lazily(self, value: Any) -> Any:
        pending = pending_plain(value, self.inplace)
        normalized = pending and pending.normalized(self.mean, self.std)
        return normalized or F.normalize(_chaining.finished(value), self.mean, self.std, self.inplace)

    def _shown(self) -> dict[str, Any]:
        return {"mean": self.mean, "std": self.std}


@transform_class
class LinearTransformation(Transform):
    """Computes (values - mean_vector) @ transformation_matrix, as for whitening. Arrays are flattened channels first.

    Args:
        transformation_matrix: A square matrix, with a row for each value of the image.
        mean_vector: What to subtract from each value first.
    """

    transformation_matrix: "torch.Tensor | np.ndarray"
    mean_vector: "torch.Tensor | np.ndarray"

    def __post_init__(self) -> None:
        matrix, mean = self.transformation_matrix, self.mean_vector
        if tuple(matrix.shape) != (len(mean), len(mean)):
            raise ValueError(
                f"transformation_matrix has shape {tuple(matrix.shape)}, and mean_vector has {len(mean)} values: "
                "the matrix must be square, with a row for each value"
            )
        if (matrix.dtype, matrix.device) != (mean.dtype, mean.device):
            raise ValueError(
                f"transformation_matrix is {matrix.dtype} on {matrix.device}, but mean_vector is {mean.dtype} on "
                f"{mean.device}: give both the same type and device"
            )

    def forward(self, tensor: Any) -> Any:
        if not (is_array(tensor) or is_tensor(tensor)):
            raise AttributeError(f"LinearTransformation takes no {type(tensor).__name__}. Put ToTensor before it.")
        shape = F.get_dimensions(tensor)
        if math.prod(shape) != len(self.mean_vector):
            raise ValueError(f"An image of shape {shape} does not have the matrix's {len(self.mean_vector)} values")
        if is_array(tensor):
            centred = np.atleast_3d(tensor).transpose(2, 0, 1).ravel() - np.asarray(self.mean_vector)
            planes = (centred @ np.asarray(self.transformation_matrix, centred.dtype)).reshape(shape)
            return planes.transpose(1, 2, 0).reshape(tensor.shape)
        centred = tensor.reshape(-1, len(self.mean_vector)) - self.mean_vector
        return (centred @ require("torch").as_tensor(self.transformation_matrix).to(centred.dtype)).view(tensor.shape)

    def _shown(self) -> dict[str, Any]:
        return {name: values.tolist() for name, values in super()._shown().items()}
