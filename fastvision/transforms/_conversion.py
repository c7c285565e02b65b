"""Between images, arrays and tensors, and normalisation."""

import math
from typing import Any

import numpy as np

from fastvision.frameworks import is_tensor, require
from fastvision.transforms import functional as F
from fastvision.transforms._base import Transform, transform
from fastvision.transforms.functional._inputs import is_array


@transform
class _MakesTensors(Transform):
    def __post_init__(self) -> None:
        require("torch")  # now, not in the middle of loading


class ToTensor(_MakesTensors):
    """A channels x height x width float tensor, in 0 to 1 for 8-bit images."""

    def forward(self, pic: Any) -> Any:
        return F.to_tensor(pic)


@transform
class ToArray(Transform):
    """`ToTensor` without torch: a height x width x channels float32 array, in 0 to 1 for 8-bit images."""

    def forward(self, pic: Any) -> np.ndarray:
        return F.to_array(pic)


class PILToTensor(_MakesTensors):
    """A channels x height x width tensor of the image's own type."""

    def forward(self, pic: Any) -> Any:
        return F.pil_to_tensor(pic)


@transform
class ToPILImage(Transform):
    """From a channels-first tensor or a channels-last array."""

    mode: str | None = None

    def forward(self, pic: Any) -> Any:
        return F.to_pil_image(pic, self.mode)

    def _shown(self) -> dict[str, Any]:
        return {} if self.mode is None else super()._shown()


@transform
class ConvertImageDtype(Transform):
    """To a torch dtype, rescaling between integer ranges, and 0 to 1 for floats."""

    dtype: Any

    def forward(self, image: Any) -> Any:
        return F.convert_image_dtype(image, self.dtype)

    def _shown(self) -> dict[str, Any]:
        return {}


@transform
class Normalize(Transform):
    """(value - mean) / std for each channel of a float tensor or array."""

    mean: Any
    std: Any
    inplace: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.std, list | tuple | int | float) and not np.all(self.std):
            raise ValueError(f"std={self.std}: it must not contain zero")

    def forward(self, tensor: Any) -> Any:
        return F.normalize(tensor, self.mean, self.std, self.inplace)

    def _shown(self) -> dict[str, Any]:
        return {"mean": self.mean, "std": self.std}


@transform
class LinearTransformation(Transform):
    """(values - mean_vector) @ transformation_matrix, as for whitening. Arrays too are flattened channels first."""

    transformation_matrix: Any
    mean_vector: Any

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
            raise TypeError(f"LinearTransformation takes no {type(tensor).__name__}. Put ToTensor before it.")
        shape = F.get_dimensions(tensor)
        if math.prod(shape) != len(self.mean_vector):
            raise ValueError(f"An image of shape {shape} does not have the matrix's {len(self.mean_vector)} values")
        if is_array(tensor):
            centred = np.atleast_3d(tensor).transpose(2, 0, 1).ravel() - np.asarray(self.mean_vector)
            planes = (centred @ np.asarray(self.transformation_matrix, centred.dtype)).reshape(shape)
            return planes.transpose(1, 2, 0).reshape(tensor.shape)
        centred = tensor.reshape(-1, len(self.mean_vector)) - self.mean_vector
        return (centred @ self.transformation_matrix.to(centred.dtype)).view(tensor.shape)

    def _shown(self) -> dict[str, Any]:
        return {name: values.tolist() for name, values in super()._shown().items()}
