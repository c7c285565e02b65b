"""torchvision.transforms.functional, for PIL images, height x width x channels arrays and tensors."""

from fastvision.transforms._arguments import InterpolationMode, pil_modes_mapping
from fastvision.transforms.functional._colour import (
    adjust_brightness,
    adjust_contrast,
    adjust_gamma,
    adjust_hue,
    adjust_saturation,
    autocontrast,
    equalize,
    invert,
    posterize,
    rgb_to_grayscale,
    solarize,
    to_grayscale,
)
from fastvision.transforms.functional._conversion import (
    convert_image_dtype,
    normalize,
    pil_to_tensor,
    to_array,
    to_pil_image,
    to_tensor,
)
from fastvision.transforms.functional._filters import adjust_sharpness, erase, gaussian_blur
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
from fastvision.transforms.functional._warps import affine, elastic_transform, perspective, rotate
