"""Deferred images that stand for uint8 tensors, so that the steps after `ToImage` still decode only what they need."""

from typing import Any

import torch
from PIL import Image
from torchvision import tv_tensors

from fastvision.image import arrays
from fastvision.image.arrays import DeferredTensor
from fastvision.image.deferred import TensorImage
from fastvision.image.kernels.common import TENSOR_V2


class StandIn(TensorImage):
    """Stands for a plain tensor while one transform works on it."""

    maths = TENSOR_V2
    tensor_type: type | None = None

    @classmethod
    def of(cls, image: Image.Image) -> Any:
        """An L or RGB `image` as one of this class."""
        return image if type(image) is cls else cls(arrays.plan_of(image))  # type: ignore[arg-type]

    def deferred(self) -> DeferredTensor:
        """The tensor that it stands for, pending."""
        plan: Any = self.plan or arrays.plan_of(self)
        return DeferredTensor(plan, True, arrays.UINT8, None, False, (), self.tensor_type)

    def planar_tensor(self) -> Any:
        """The tensor that it stands for, with each channel's values together in memory."""
        return self.typed(torch.from_numpy(arrays.planar(self.deferred().plan.render())))

    @classmethod
    def typed(cls, tensor: Any) -> Any:
        """A plain `tensor` as the type that this class stands for."""
        return tensor if cls.tensor_type is None else tensor.as_subclass(cls.tensor_type)


class ImageStandIn(StandIn):
    """Stands for a `tv_tensors.Image`."""

    tensor_type = tv_tensors.Image


STAND_INS: dict[type, type[StandIn]] = {torch.Tensor: StandIn, tv_tensors.Image: ImageStandIn}


def stand_in_for(levels: DeferredTensor) -> StandIn:
    """The stand-in for pending 8-bit `levels`."""
    return (StandIn if levels.tensor_type is None else ImageStandIn)(levels.plan)


def pending(result: Any) -> Any:
    """A transform's `result` as it is handed to the next one, which must not see a stand-in."""
    return result.deferred() if isinstance(result, StandIn) else result
