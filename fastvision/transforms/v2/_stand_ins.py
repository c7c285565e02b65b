"""Deferred images that stand for uint8 tensors, so that the steps after `ToImage` still decode only what they need."""

from typing import Any

import torch
from PIL import Image
from torchvision import tv_tensors

from fastvision.image import arrays, defer
from fastvision.image.deferred import TensorImage
from fastvision.image.kernels.common import TENSOR_V2
from fastvision.transforms import functional as F


class StandIn(TensorImage):
    maths = TENSOR_V2
    stands_for: Any = torch.Tensor

    @classmethod
    def of(cls, image: Image.Image) -> Any:
        """`image` is L or RGB."""
        return image if type(image) is cls else cls(defer(image).plan)  # type: ignore[attr-defined]

    def tensor(self, planar: bool = False) -> Any:
        pixels: Any = arrays.rendered(self)
        tensor = torch.from_numpy(arrays.planar(pixels)) if planar else F.pil_to_tensor(pixels)
        return self.typed(tensor)

    @classmethod
    def typed(cls, tensor: Any) -> Any:
        return tensor if cls.stands_for is torch.Tensor else tensor.as_subclass(cls.stands_for)


class ImageStandIn(StandIn):
    stands_for = tv_tensors.Image


STAND_INS: dict[type, type[StandIn]] = {kind.stands_for: kind for kind in (StandIn, ImageStandIn)}
