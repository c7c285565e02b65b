"""Between images, arrays and tensors, and normalisation."""

from typing import Any

import numpy as np

from fastvision.transforms import functional as F
from fastvision.transforms._base import Transform, transform


@transform
class ToTensor(Transform):
    """A channels x height x width float tensor, in 0 to 1 for 8-bit images."""

    def forward(self, pic: Any) -> Any:
        return F.to_tensor(pic)


@transform
class ToArray(Transform):
    """`ToTensor` without torch: a height x width x channels float32 array, in 0 to 1 for 8-bit images."""

    def forward(self, pic: Any) -> np.ndarray:
        return F.to_array(pic)


@transform
class PILToTensor(Transform):
    """A channels x height x width tensor of the image's own type."""

    def forward(self, pic: Any) -> Any:
        return F.pil_to_tensor(pic)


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
