"""Which of torchvision's v2 functions we compute ourselves, and for which inputs and arguments.

Masks, boxes, key points and videos always go to torchvision. So do warps and resizes of tensors to the nearest pixel,
where float rounding inside torch decides between two pixels.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision.transforms.v2 import functional as theirs

from fastvision.image import arrays
from fastvision.transforms import autoaugment
from fastvision.transforms import functional as F
from fastvision.transforms._arguments import InterpolationMode, interpolation_mode, pillow_filter
from fastvision.transforms.functional._conversion import is_readable, pixels_in
from fastvision.transforms.functional._geometry import check_resize, resized_size
from fastvision.transforms.functional._warps import projected
from fastvision.transforms.v2._stand_ins import STAND_INS, StandIn

# Takes an L or RGB image, and the rest of the v2 function's arguments. None leaves the call to torchvision.
Kernel = Callable[..., Any]
NEAREST, BILINEAR, BICUBIC = InterpolationMode.NEAREST, InterpolationMode.BILINEAR, InterpolationMode.BICUBIC


def _can_warp(image: Any, interpolation: Any) -> bool:
    return not isinstance(image, StandIn) or interpolation_mode(interpolation) is BILINEAR


def _resize(image: Any, size: Any, interpolation: Any = BILINEAR, max_size: Any = None, antialias: Any = True) -> Any:
    if size is None or not isinstance(image, StandIn):
        return None if size is None else F.resize(image, size, interpolation, max_size, antialias)
    if not antialias or interpolation_mode(interpolation) not in (BILINEAR, BICUBIC):
        return None
    width, height = resized_size(image.width, image.height, check_resize(size, max_size), max_size)
    filter_code = pillow_filter(interpolation)
    return image.resize((width, image.height), filter_code).resize((width, height), filter_code)  # torch's order


def _resized_crop(
    image: Any,
    top: int,
    left: int,
    height: int,
    width: int,
    size: Any,
    interpolation: Any = BILINEAR,
    antialias: Any = True,
) -> Any:
    return _resize(_same_kind(F.crop(image, top, left, height, width), image), size, interpolation, None, antialias)


def _affine(
    image: Any,
    angle: Any,
    translate: Any,
    scale: Any,
    shear: Any,
    interpolation: Any = NEAREST,
    *args: Any,
    **kwargs: Any,
) -> Any:
    if not _can_warp(image, interpolation):
        return None
    return F.affine(image, angle, translate, scale, shear, interpolation, *args, **kwargs)


def _rotate(
    image: Any, angle: Any, interpolation: Any = NEAREST, expand: bool = False, *args: Any, **kwargs: Any
) -> Any:
    if not _can_warp(image, interpolation) or (expand and isinstance(image, StandIn)):
        return None
    return F.rotate(image, angle, interpolation, expand, *args, **kwargs)


def _perspective(
    image: Any,
    startpoints: Any,
    endpoints: Any,
    interpolation: Any = BILINEAR,
    fill: Any = None,
    coefficients: Any = None,
) -> Any:
    if not _can_warp(image, interpolation) or {startpoints is None, endpoints is None} != {coefficients is not None}:
        return None
    if coefficients is None:
        return F.perspective(image, startpoints, endpoints, interpolation, fill)
    return projected(image, Image.Transform.PERSPECTIVE, coefficients, interpolation, fill)


def _elastic(image: Any, displacement: Any, interpolation: Any = BILINEAR, fill: Any = None) -> Any:
    if interpolation_mode(interpolation) is not BILINEAR or not is_readable(displacement):
        return None
    return F.elastic_transform(image, displacement, interpolation, fill)


def named_operation(image: Any, name: str, magnitude: float, interpolation: Any, fill: Any) -> Any:
    """One of AutoAugment's."""
    if name in autoaugment.WARPS and not name.startswith("Translate") and not _can_warp(image, interpolation):
        return None
    return autoaugment._apply_op(image, name, magnitude * (255 if name == "Solarize" else 1), interpolation, fill)


_SAME_NAME = "adjust_brightness adjust_contrast adjust_gamma adjust_hue adjust_saturation adjust_sharpness autocontrast"
_COSTLY: dict[Any, Kernel] = {
    **{getattr(theirs, name): getattr(F, name) for name in _SAME_NAME.split()},
    theirs.equalize: F.equalize,
    theirs.solarize: F.solarize,
    theirs.rgb_to_grayscale: F.rgb_to_grayscale,
    theirs.gaussian_blur: F.gaussian_blur,
    theirs.resize: _resize,
    theirs.resized_crop: _resized_crop,
    theirs.affine: _affine,
    theirs.rotate: _rotate,
    theirs.perspective: _perspective,
    theirs.elastic: _elastic,
}
# On a tensor, torchvision does these as fast. On an image they keep it deferred.
_CHEAP: dict[Any, Kernel] = {
    theirs.crop: F.crop,
    theirs.center_crop: F.center_crop,
    theirs.pad: F.pad,
    theirs.horizontal_flip: F.hflip,
    theirs.vertical_flip: F.vflip,
    theirs.invert: F.invert,
    theirs.posterize: F.posterize,
}


def _to_dtype(tensor: Any, dtype: Any = torch.float32, scale: bool = False) -> Any:
    pixels = pixels_in(tensor) if dtype is torch.float32 and scale else None
    return None if pixels is None else torch.from_numpy(arrays.float_planes(pixels))


def _normalize(tensor: Any, mean: Any, std: Any, inplace: bool = False) -> Any:
    is_plain = tensor.dtype is torch.float32 and tensor.ndim == 3 and tensor.is_contiguous()
    return F.normalize(tensor, mean, std) if is_plain and not inplace else None


def _blur_floats(tensor: Any, kernel_size: Any, sigma: Any = None) -> Any:
    if tensor.dtype is not torch.float32 or tensor.ndim < 3 or not tensor.numel() or not is_readable(tensor):
        return None
    planes = tensor.numpy().reshape(-1, *tensor.shape[-2:])
    return torch.from_numpy(np.stack([F.gaussian_blur(plane, kernel_size, sigma) for plane in planes])).view(
        tensor.shape
    )


# These take a plain tensor.
_ON_TENSORS: dict[Any, Kernel] = {
    theirs.to_dtype: _to_dtype,
    theirs.normalize: _normalize,
    theirs.gaussian_blur: _blur_floats,
}
ACCELERATED = {*_COSTLY, *_CHEAP, *_ON_TENSORS}


def _same_kind(result: Any, image: Any) -> Any:
    """Pillow's own code returns ordinary images."""
    return type(image).of(result) if isinstance(image, StandIn) else result


def _on_8_bit_tensor(kernel: Kernel, tensor: Any, *args: Any, **kwargs: Any) -> Any:
    single = tensor[0] if tensor.ndim == 4 and len(tensor) == 1 else tensor
    pixels = pixels_in(single)
    image = None if pixels is None else kernel(arrays.image_over(pixels, StandIn), *args, **kwargs)
    if image is None:
        return None
    result = StandIn.of(image).tensor(planar=single.is_contiguous())
    return result if single is tensor else result[None]


def run(
    kernel: Kernel | None, on_tensors: Kernel | None, fallback: Kernel, inpt: Any, *args: Any, **kwargs: Any
) -> Any:
    """`kernel` if it takes the input, else `fallback`. `on_tensors` is the kernel's version for plain tensors."""
    if isinstance(inpt, Image.Image):
        is_ours = inpt.mode in ("L", "RGB") and 0 not in inpt.size
        result = kernel(inpt, *args, **kwargs) if kernel and is_ours else None
        if result is not None:
            return _same_kind(result, inpt)
        if isinstance(inpt, StandIn):
            inpt = inpt.tensor()
    if on_tensors and (kind := STAND_INS.get(type(inpt))):
        result = on_tensors(inpt if kind is StandIn else inpt.as_subclass(torch.Tensor), *args, **kwargs)
        if result is not None:
            return kind.typed(result)
    return fallback(inpt, *args, **kwargs)


def for_tensors(kernel: Kernel | None, otherwise: Kernel | None = None) -> Kernel:
    def on_tensors(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        if kernel and tensor.dtype is torch.uint8:
            return _on_8_bit_tensor(kernel, tensor, *args, **kwargs)
        return otherwise and otherwise(tensor, *args, **kwargs)

    return on_tensors


_KERNELS = {
    functional: (
        _COSTLY.get(functional) or _CHEAP.get(functional),
        None if functional in _CHEAP else for_tensors(_COSTLY.get(functional), _ON_TENSORS.get(functional)),
    )
    for functional in ACCELERATED
}


def call(functional: Any, fallback: Kernel, inpt: Any, *args: Any, **kwargs: Any) -> Any:
    """`functional(inpt, ...)`. `fallback` is torchvision's way to it."""
    kernel, on_tensors = _KERNELS.get(functional, (None, None))
    return run(kernel, on_tensors, fallback, inpt, *args, **kwargs)
