from enum import Enum
from typing import Any

import torch
from torchvision import tv_tensors

from fastvision.transforms.v2._interpolation import Interpolation

class InterpolationMode(Enum):
    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    BOX = "box"
    HAMMING = "hamming"
    LANCZOS = "lanczos"

def adjust_brightness_image(image: torch.Tensor, brightness_factor: float) -> torch.Tensor: ...
def adjust_brightness_video(video: torch.Tensor, brightness_factor: float) -> torch.Tensor: ...
def adjust_contrast_image(image: torch.Tensor, contrast_factor: float) -> torch.Tensor: ...
def adjust_contrast_video(video: torch.Tensor, contrast_factor: float) -> torch.Tensor: ...
def adjust_gamma_image(image: torch.Tensor, gamma: float, gain: float = 1.0) -> torch.Tensor: ...
def adjust_gamma_video(video: torch.Tensor, gamma: float, gain: float = 1) -> torch.Tensor: ...
def adjust_hue_image(image: torch.Tensor, hue_factor: float) -> torch.Tensor: ...
def adjust_hue_video(video: torch.Tensor, hue_factor: float) -> torch.Tensor: ...
def adjust_saturation_image(image: torch.Tensor, saturation_factor: float) -> torch.Tensor: ...
def adjust_saturation_video(video: torch.Tensor, saturation_factor: float) -> torch.Tensor: ...
def adjust_sharpness_image(image: torch.Tensor, sharpness_factor: float) -> torch.Tensor: ...
def adjust_sharpness_video(video: torch.Tensor, sharpness_factor: float) -> torch.Tensor: ...
def affine_bounding_boxes(
    bounding_boxes: torch.Tensor,
    format: tv_tensors.BoundingBoxFormat,
    canvas_size: tuple[int, int],
    angle: int | float,
    translate: list[float],
    scale: float,
    shear: list[float],
    center: list[float] | None = None,
    clamping_mode: str | None = "soft",
) -> torch.Tensor: ...
def affine_image(
    image: torch.Tensor,
    angle: int | float,
    translate: list[float],
    scale: float,
    shear: list[float],
    interpolation: Interpolation = ...,
    fill: list[float] | None = None,
    center: list[float] | None = None,
) -> torch.Tensor: ...
def affine_keypoints(
    keypoints: torch.Tensor,
    canvas_size: tuple[int, int],
    angle: int | float,
    translate: list[float],
    scale: float,
    shear: list[float],
    center: list[float] | None = None,
) -> Any: ...
def affine_mask(
    mask: torch.Tensor,
    angle: int | float,
    translate: list[float],
    scale: float,
    shear: list[float],
    fill: list[float] | None = None,
    center: list[float] | None = None,
) -> torch.Tensor: ...
def affine_video(
    video: torch.Tensor,
    angle: int | float,
    translate: list[float],
    scale: float,
    shear: list[float],
    interpolation: Interpolation = ...,
    fill: list[float] | None = None,
    center: list[float] | None = None,
) -> torch.Tensor: ...
def autocontrast_image(image: torch.Tensor) -> torch.Tensor: ...
def autocontrast_video(video: torch.Tensor) -> torch.Tensor: ...
def center_crop_bounding_boxes(
    bounding_boxes: torch.Tensor,
    format: tv_tensors.BoundingBoxFormat,
    canvas_size: tuple[int, int],
    output_size: list[int],
    clamping_mode: str | None = "soft",
) -> tuple[torch.Tensor, tuple[int, int]]: ...
def center_crop_image(image: torch.Tensor, output_size: list[int]) -> torch.Tensor: ...
def center_crop_keypoints(inpt: torch.Tensor, canvas_size: tuple[int, int], output_size: list[int]) -> Any: ...
def center_crop_mask(mask: torch.Tensor, output_size: list[int]) -> torch.Tensor: ...
def center_crop_video(video: torch.Tensor, output_size: list[int]) -> torch.Tensor: ...
def clamp_bounding_boxes(
    inpt: torch.Tensor,
    format: tv_tensors.BoundingBoxFormat | None = None,
    canvas_size: tuple[int, int] | None = None,
    clamping_mode: str | None = "auto",
) -> torch.Tensor: ...
def clamp_keypoints(inpt: torch.Tensor, canvas_size: tuple[int, int] | None = None) -> torch.Tensor: ...
def convert_bounding_box_format(
    inpt: torch.Tensor,
    old_format: tv_tensors.BoundingBoxFormat | None = None,
    new_format: tv_tensors.BoundingBoxFormat | None = None,
    inplace: bool = False,
) -> torch.Tensor: ...
def convert_image_dtype(image: torch.Tensor, dtype: torch.dtype = ...) -> torch.Tensor: ...
def crop_bounding_boxes(
    bounding_boxes: torch.Tensor,
    format: tv_tensors.BoundingBoxFormat,
    top: int,
    left: int,
    height: int,
    width: int,
    clamping_mode: str | None = "soft",
) -> tuple[torch.Tensor, tuple[int, int]]: ...
def crop_image(image: torch.Tensor, top: int, left: int, height: int, width: int) -> torch.Tensor: ...
def crop_keypoints(
    keypoints: torch.Tensor, top: int, left: int, height: int, width: int
) -> tuple[torch.Tensor, tuple[int, int]]: ...
def crop_mask(mask: torch.Tensor, top: int, left: int, height: int, width: int) -> torch.Tensor: ...
def crop_video(video: torch.Tensor, top: int, left: int, height: int, width: int) -> torch.Tensor: ...
def elastic_bounding_boxes(
    bounding_boxes: torch.Tensor,
    format: tv_tensors.BoundingBoxFormat,
    canvas_size: tuple[int, int],
    displacement: torch.Tensor,
    clamping_mode: str | None = "soft",
) -> torch.Tensor: ...
def elastic_image(
    image: torch.Tensor, displacement: torch.Tensor, interpolation: Interpolation = ..., fill: list[float] | None = None
) -> torch.Tensor: ...
def elastic_keypoints(
    keypoints: torch.Tensor, canvas_size: tuple[int, int], displacement: torch.Tensor
) -> torch.Tensor: ...
def elastic_mask(mask: torch.Tensor, displacement: torch.Tensor, fill: list[float] | None = None) -> torch.Tensor: ...
def elastic_video(
    video: torch.Tensor, displacement: torch.Tensor, interpolation: Interpolation = ..., fill: list[float] | None = None
) -> torch.Tensor: ...
def equalize_image(image: torch.Tensor) -> torch.Tensor: ...
def equalize_video(video: torch.Tensor) -> torch.Tensor: ...
def erase(
    inpt: torch.Tensor, i: int, j: int, h: int, w: int, v: torch.Tensor, inplace: bool = False
) -> torch.Tensor: ...
def erase_image(
    image: torch.Tensor, i: int, j: int, h: int, w: int, v: torch.Tensor, inplace: bool = False
) -> torch.Tensor: ...
def erase_video(
    video: torch.Tensor, i: int, j: int, h: int, w: int, v: torch.Tensor, inplace: bool = False
) -> torch.Tensor: ...
def five_crop(
    inpt: torch.Tensor, size: list[int]
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]: ...
def five_crop_image(
    image: torch.Tensor, size: list[int]
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]: ...
def five_crop_video(
    video: torch.Tensor, size: list[int]
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]: ...
def gaussian_blur_image(
    image: torch.Tensor, kernel_size: list[int], sigma: list[float] | None = None
) -> torch.Tensor: ...
def gaussian_blur_video(
    video: torch.Tensor, kernel_size: list[int], sigma: list[float] | None = None
) -> torch.Tensor: ...
def gaussian_noise(inpt: torch.Tensor, mean: float = 0.0, sigma: float = 0.1, clip: bool = True) -> torch.Tensor: ...
def gaussian_noise_image(
    image: torch.Tensor, mean: float = 0.0, sigma: float = 0.1, clip: bool = True
) -> torch.Tensor: ...
def gaussian_noise_video(
    video: torch.Tensor, mean: float = 0.0, sigma: float = 0.1, clip: bool = True
) -> torch.Tensor: ...
def get_dimensions(inpt: torch.Tensor) -> list[int]: ...
def get_dimensions_image(image: torch.Tensor) -> list[int]: ...
def get_dimensions_video(video: torch.Tensor) -> list[int]: ...
def get_image_num_channels(inpt: torch.Tensor) -> int: ...
def get_image_size(inpt: torch.Tensor) -> list[int]: ...
def get_num_channels(inpt: torch.Tensor) -> int: ...
def get_num_channels_image(image: torch.Tensor) -> int: ...
def get_num_channels_video(video: torch.Tensor) -> int: ...
def get_num_frames(inpt: torch.Tensor) -> int: ...
def get_num_frames_video(video: torch.Tensor) -> int: ...
def get_size(inpt: torch.Tensor) -> list[int]: ...
def get_size_bounding_boxes(bounding_box: tv_tensors.BoundingBoxes) -> list[int]: ...
def get_size_image(image: torch.Tensor) -> list[int]: ...
def get_size_keypoints(keypoints: tv_tensors.KeyPoints) -> list[int]: ...
def get_size_mask(mask: torch.Tensor) -> list[int]: ...
def get_size_video(video: torch.Tensor) -> list[int]: ...
def grayscale_to_rgb(inpt: torch.Tensor) -> torch.Tensor: ...
def grayscale_to_rgb_image(image: torch.Tensor) -> torch.Tensor: ...
def horizontal_flip_bounding_boxes(
    bounding_boxes: torch.Tensor, format: tv_tensors.BoundingBoxFormat, canvas_size: tuple[int, int]
) -> torch.Tensor: ...
def horizontal_flip_image(image: torch.Tensor) -> torch.Tensor: ...
def horizontal_flip_keypoints(keypoints: torch.Tensor, canvas_size: tuple[int, int]) -> Any: ...
def horizontal_flip_mask(mask: torch.Tensor) -> torch.Tensor: ...
def horizontal_flip_video(video: torch.Tensor) -> torch.Tensor: ...
def invert_image(image: torch.Tensor) -> torch.Tensor: ...
def invert_video(video: torch.Tensor) -> torch.Tensor: ...
def is_pure_tensor(inpt: Any) -> bool: ...
def jpeg(image: torch.Tensor, quality: int) -> torch.Tensor: ...
def jpeg_image(image: torch.Tensor, quality: int) -> torch.Tensor: ...
def jpeg_video(video: torch.Tensor, quality: int) -> torch.Tensor: ...
def normalize_image(
    image: torch.Tensor, mean: list[float], std: list[float], inplace: bool = False
) -> torch.Tensor: ...
def normalize_video(
    video: torch.Tensor, mean: list[float], std: list[float], inplace: bool = False
) -> torch.Tensor: ...
def pad_bounding_boxes(
    bounding_boxes: torch.Tensor,
    format: tv_tensors.BoundingBoxFormat,
    canvas_size: tuple[int, int],
    padding: list[int],
    padding_mode: str = "constant",
    clamping_mode: str | None = "soft",
) -> tuple[torch.Tensor, tuple[int, int]]: ...
def pad_image(
    image: torch.Tensor,
    padding: list[int],
    fill: int | float | list[float] | None = None,
    padding_mode: str = "constant",
) -> torch.Tensor: ...
def pad_keypoints(
    keypoints: torch.Tensor, canvas_size: tuple[int, int], padding: list[int], padding_mode: str = "constant"
) -> Any: ...
def pad_mask(
    mask: torch.Tensor,
    padding: list[int],
    fill: int | float | list[float] | None = None,
    padding_mode: str = "constant",
) -> torch.Tensor: ...
def pad_video(
    video: torch.Tensor,
    padding: list[int],
    fill: int | float | list[float] | None = None,
    padding_mode: str = "constant",
) -> torch.Tensor: ...
def permute_channels(inpt: torch.Tensor, permutation: list[int]) -> torch.Tensor: ...
def permute_channels_image(image: torch.Tensor, permutation: list[int]) -> torch.Tensor: ...
def permute_channels_video(video: torch.Tensor, permutation: list[int]) -> torch.Tensor: ...
def perspective_bounding_boxes(
    bounding_boxes: torch.Tensor,
    format: tv_tensors.BoundingBoxFormat,
    canvas_size: tuple[int, int],
    startpoints: list[list[int]] | None,
    endpoints: list[list[int]] | None,
    coefficients: list[float] | None = None,
    clamping_mode: str | None = "soft",
) -> torch.Tensor: ...
def perspective_image(
    image: torch.Tensor,
    startpoints: list[list[int]] | None,
    endpoints: list[list[int]] | None,
    interpolation: Interpolation = ...,
    fill: list[float] | None = None,
    coefficients: list[float] | None = None,
) -> torch.Tensor: ...
def perspective_keypoints(
    keypoints: torch.Tensor,
    canvas_size: tuple[int, int],
    startpoints: list[list[int]] | None,
    endpoints: list[list[int]] | None,
    coefficients: list[float] | None = None,
) -> Any: ...
def perspective_mask(
    mask: torch.Tensor,
    startpoints: list[list[int]] | None,
    endpoints: list[list[int]] | None,
    fill: list[float] | None = None,
    coefficients: list[float] | None = None,
) -> torch.Tensor: ...
def perspective_video(
    video: torch.Tensor,
    startpoints: list[list[int]] | None,
    endpoints: list[list[int]] | None,
    interpolation: Interpolation = ...,
    fill: list[float] | None = None,
    coefficients: list[float] | None = None,
) -> torch.Tensor: ...
def posterize_image(image: torch.Tensor, bits: int) -> torch.Tensor: ...
def posterize_video(video: torch.Tensor, bits: int) -> torch.Tensor: ...
def resize_bounding_boxes(
    bounding_boxes: torch.Tensor,
    canvas_size: tuple[int, int],
    size: list[int] | None,
    max_size: int | None = None,
    format: tv_tensors.BoundingBoxFormat = ...,
    clamping_mode: str | None = "soft",
) -> tuple[torch.Tensor, tuple[int, int]]: ...
def resize_image(
    image: torch.Tensor,
    size: list[int] | None,
    interpolation: Interpolation = ...,
    max_size: int | None = None,
    antialias: bool | None = True,
) -> torch.Tensor: ...
def resize_keypoints(
    keypoints: torch.Tensor, size: list[int] | None, canvas_size: tuple[int, int], max_size: int | None = None
) -> Any: ...
def resize_mask(
    mask: torch.Tensor, size: list[int] | None, interpolation: Interpolation = ..., max_size: int | None = None
) -> torch.Tensor: ...
def resize_video(
    video: torch.Tensor,
    size: list[int] | None,
    interpolation: Interpolation = ...,
    max_size: int | None = None,
    antialias: bool | None = True,
) -> torch.Tensor: ...
def resized_crop_bounding_boxes(
    bounding_boxes: torch.Tensor,
    format: tv_tensors.BoundingBoxFormat,
    top: int,
    left: int,
    height: int,
    width: int,
    size: list[int],
    clamping_mode: str | None = "soft",
) -> tuple[torch.Tensor, tuple[int, int]]: ...
def resized_crop_image(
    image: torch.Tensor,
    top: int,
    left: int,
    height: int,
    width: int,
    size: list[int],
    interpolation: Interpolation = ...,
    antialias: bool | None = True,
) -> torch.Tensor: ...
def resized_crop_keypoints(
    keypoints: torch.Tensor, top: int, left: int, height: int, width: int, size: list[int]
) -> tuple[torch.Tensor, tuple[int, int]]: ...
def resized_crop_mask(
    mask: torch.Tensor, top: int, left: int, height: int, width: int, size: list[int]
) -> torch.Tensor: ...
def resized_crop_video(
    video: torch.Tensor,
    top: int,
    left: int,
    height: int,
    width: int,
    size: list[int],
    interpolation: Interpolation = ...,
    antialias: bool | None = True,
) -> torch.Tensor: ...
def rgb_to_grayscale_image(image: torch.Tensor, num_output_channels: int = 1) -> torch.Tensor: ...
def rotate_bounding_boxes(
    bounding_boxes: torch.Tensor,
    format: tv_tensors.BoundingBoxFormat,
    canvas_size: tuple[int, int],
    angle: float,
    expand: bool = False,
    center: list[float] | None = None,
    clamping_mode: str | None = "soft",
) -> tuple[torch.Tensor, tuple[int, int]]: ...
def rotate_image(
    image: torch.Tensor,
    angle: float,
    interpolation: Interpolation = ...,
    expand: bool = False,
    center: list[float] | None = None,
    fill: list[float] | None = None,
) -> torch.Tensor: ...
def rotate_keypoints(
    keypoints: torch.Tensor,
    canvas_size: tuple[int, int],
    angle: float,
    expand: bool = False,
    center: list[float] | None = None,
) -> tuple[torch.Tensor, tuple[int, int]]: ...
def rotate_mask(
    mask: torch.Tensor,
    angle: float,
    expand: bool = False,
    center: list[float] | None = None,
    fill: list[float] | None = None,
) -> torch.Tensor: ...
def rotate_video(
    video: torch.Tensor,
    angle: float,
    interpolation: Interpolation = ...,
    expand: bool = False,
    center: list[float] | None = None,
    fill: list[float] | None = None,
) -> torch.Tensor: ...
def sanitize_bounding_boxes(
    bounding_boxes: torch.Tensor,
    format: tv_tensors.BoundingBoxFormat | None = None,
    canvas_size: tuple[int, int] | None = None,
    min_size: float = 1.0,
    min_area: float = 1.0,
) -> tuple[torch.Tensor, torch.Tensor]: ...
def sanitize_keypoints(
    key_points: torch.Tensor, canvas_size: tuple[int, int] | None = None
) -> tuple[torch.Tensor, torch.Tensor]: ...
def solarize_image(image: torch.Tensor, threshold: float) -> torch.Tensor: ...
def solarize_video(video: torch.Tensor, threshold: float) -> torch.Tensor: ...
def ten_crop(
    inpt: torch.Tensor, size: list[int], vertical_flip: bool = False
) -> tuple[
    torch.Tensor,
    torch.Tensor,
    torch.Tensor,
    torch.Tensor,
    torch.Tensor,
    torch.Tensor,
    torch.Tensor,
    torch.Tensor,
    torch.Tensor,
    torch.Tensor,
]: ...
def ten_crop_image(
    image: torch.Tensor, size: list[int], vertical_flip: bool = False
) -> tuple[
    torch.Tensor,
    torch.Tensor,
    torch.Tensor,
    torch.Tensor,
    torch.Tensor,
    torch.Tensor,
    torch.Tensor,
    torch.Tensor,
    torch.Tensor,
    torch.Tensor,
]: ...
def ten_crop_video(
    video: torch.Tensor, size: list[int], vertical_flip: bool = False
) -> tuple[
    torch.Tensor,
    torch.Tensor,
    torch.Tensor,
    torch.Tensor,
    torch.Tensor,
    torch.Tensor,
    torch.Tensor,
    torch.Tensor,
    torch.Tensor,
    torch.Tensor,
]: ...
def to_dtype_image(image: torch.Tensor, dtype: torch.dtype = ..., scale: bool = False) -> torch.Tensor: ...
def to_dtype_video(video: torch.Tensor, dtype: torch.dtype = ..., scale: bool = False) -> torch.Tensor: ...
def to_pil_image(pic: Any, mode: Any = None) -> Any: ...
def to_tensor(inpt: Any) -> torch.Tensor: ...
def uniform_temporal_subsample(inpt: torch.Tensor, num_samples: int) -> torch.Tensor: ...
def uniform_temporal_subsample_video(video: torch.Tensor, num_samples: int) -> torch.Tensor: ...
def vertical_flip_bounding_boxes(
    bounding_boxes: torch.Tensor, format: tv_tensors.BoundingBoxFormat, canvas_size: tuple[int, int]
) -> torch.Tensor: ...
def vertical_flip_image(image: torch.Tensor) -> torch.Tensor: ...
def vertical_flip_keypoints(keypoints: torch.Tensor, canvas_size: tuple[int, int]) -> torch.Tensor: ...
def vertical_flip_mask(mask: torch.Tensor) -> torch.Tensor: ...
def vertical_flip_video(video: torch.Tensor) -> torch.Tensor: ...
