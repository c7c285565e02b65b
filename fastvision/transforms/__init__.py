"""torchvision's transforms, with the same results."""

from fastvision.transforms import functional
from fastvision.transforms._arguments import InterpolationMode
from fastvision.transforms._containers import Compose
from fastvision.transforms._conversion import Normalize, PILToTensor, ToArray, ToTensor
from fastvision.transforms._geometry import (
    CenterCrop,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomVerticalFlip,
    Resize,
)
