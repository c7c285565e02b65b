"""torchvision.transforms.functional, for PIL images, height x width x channels arrays and tensors."""

from fastvision.transforms._arguments import InterpolationMode, pil_modes_mapping
from fastvision.transforms.functional._conversion import normalize, pil_to_tensor, to_array, to_tensor
from fastvision.transforms.functional._geometry import (
    center_crop,
    crop,
    five_crop,
    hflip,
    pad,
    resize,
    resized_crop,
    ten_crop,
    vflip,
)
from fastvision.transforms.functional._inputs import get_dimensions, get_image_num_channels, get_image_size
