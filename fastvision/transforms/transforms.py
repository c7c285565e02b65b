"""The classes that torchvision keeps in its module of this name."""

from fastvision.transforms._arguments import InterpolationMode
from fastvision.transforms._colour import (
    ColorJitter,
    Grayscale,
    RandomAutocontrast,
    RandomEqualize,
    RandomGrayscale,
    RandomInvert,
    RandomPosterize,
    RandomSolarize,
)
from fastvision.transforms._containers import (
    Compose,
    Lambda,
    MultiView,
    RandomApply,
    RandomChoice,
    RandomOrder,
    RandomTransforms,
)
from fastvision.transforms._conversion import (
    ConvertImageDtype,
    LinearTransformation,
    Normalize,
    PILToTensor,
    ToArray,
    ToPILImage,
    ToTensor,
)
from fastvision.transforms._filters import GaussianBlur, RandomAdjustSharpness, RandomErasing
from fastvision.transforms._geometry import (
    CenterCrop,
    FiveCrop,
    Pad,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomVerticalFlip,
    Resize,
    TenCrop,
)
from fastvision.transforms._warps import ElasticTransform, RandomAffine, RandomPerspective, RandomRotation
