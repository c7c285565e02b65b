"""Which of torchvision's v2 functions we compute ourselves, and for which inputs and arguments.

Masks, boxes, key points and videos always go to torchvision. So do most warps and resizes of tensors to the nearest
pixel, where float rounding inside torch decides between two pixels, and any argument that we would refuse.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision.transforms.v2 import functional as theirs

from fastvision.image import arrays
from fastvision.image.arrays import DeferredTensor
from fastvision.transforms import functional as F
from fastvision.transforms._arguments import InterpolationMode, borders
from fastvision.transforms._operations import WARPS, apply_operation
from fastvision.transforms.functional._conversion import is_readable, plan_in
from fastvision.transforms.functional._warps import projected
from fastvision.transforms.v2 import _nearest
from fastvision.transforms.v2._interpolation import for_torchvision, own_mode
from fastvision.transforms.v2._stand_ins import STAND_INS, StandIn

# Takes an L or RGB image, and the rest of the v2 function's arguments. None leaves the call to torchvision.
Kernel = Callable[..., Any]
NEAREST, BILINEAR, BICUBIC = InterpolationMode.NEAREST, InterpolationMode.BILINEAR, InterpolationMode.BICUBIC

_REFUSALS = (TypeError, ValueError, LookupError, RuntimeError)


def _can_warp(image: Any, mode: InterpolationMode) -> bool:
    return mode is BILINEAR or not isinstance(image, StandIn)


def _can_resize(image: Any, mode: InterpolationMode, antialias: Any) -> bool:
    if not isinstance(image, StandIn):
        return True
    return antialias is True and (mode is BICUBIC or (mode is BILINEAR and resizes_in_integers()))


@functools.cache
def resizes_in_integers() -> bool:
    """Whether torchvision resizes uint8 bilinearly as our kernels can. On some CPUs some versions go through floats."""
    levels = (torch.arange(3 * 16 * 16, device="cpu") ** 2 % 251).to(torch.uint8).view(1, 3, 16, 16)
    in_integers = torch.nn.functional.interpolate(levels, (7, 9), mode="bilinear", antialias=True)
    return theirs.resize(levels, [7, 9], antialias=True).equal(in_integers)


def _resize(image: Any, size: Any, interpolation: Any = BILINEAR, max_size: Any = None, antialias: Any = True) -> Any:
    mode = own_mode(interpolation)
    if size is None or not _can_resize(image, mode, antialias):
        return None
    return F.resize(image, size, mode, max_size, antialias)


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
    mode = own_mode(interpolation)
    if not (type(top) is type(left) is type(height) is type(width) is int and height > 0 and width > 0):
        return None
    is_inside = 0 <= top <= image.height - height and 0 <= left <= image.width - width
    if is_inside and _can_resize(image, mode, antialias):
        return F.resized_crop(image, top, left, height, width, size, mode, antialias)
    cropped = _same_kind(F.crop(image, top, left, height, width), image)
    if _can_resize(image, mode, antialias):
        return F.resize(cropped, size, mode, None, antialias)
    if type(image.plan) is arrays.Planes:
        return None
    resized = theirs.resize(cropped.deferred().result(), size, for_torchvision(mode), None, antialias)
    return arrays.image_over(arrays.interleaved(resized.numpy()), type(image))  # at least only the box was decoded


def _pad(image: Any, padding: Any, fill: Any = None, padding_mode: str = "constant") -> Any:
    left, top, right, bottom = borders(padding, padding_mode)
    reflects_twice = max(left, right) >= image.width or max(top, bottom) >= image.height
    if isinstance(image, StandIn) and padding_mode != "constant" and (reflects_twice or isinstance(fill, list | tuple)):
        return None
    return F.pad(image, padding, fill, padding_mode)


def _affine(
    image: Any,
    angle: Any,
    translate: Any,
    scale: Any,
    shear: Any,
    interpolation: Any = NEAREST,
    fill: Any = None,
    center: Any = None,
) -> Any:
    mode = own_mode(interpolation)
    return F.affine(image, angle, translate, scale, shear, mode, fill, center) if _can_warp(image, mode) else None


def _rotate(
    image: Any, angle: Any, interpolation: Any = NEAREST, expand: bool = False, center: Any = None, fill: Any = None
) -> Any:
    mode = own_mode(interpolation)
    if not _can_warp(image, mode) or (expand and isinstance(image, StandIn)):
        return None
    return F.rotate(image, angle, mode, expand, center, fill)


def _perspective(
    image: Any,
    startpoints: Any,
    endpoints: Any,
    interpolation: Any = BILINEAR,
    fill: Any = None,
    coefficients: Any = None,
) -> Any:
    mode = own_mode(interpolation)
    if not _can_warp(image, mode) or isinstance(fill, np.generic):
        return None
    if coefficients is None:
        return F.perspective(image, startpoints, endpoints, mode, fill)
    if startpoints is not None or endpoints is not None or len(coefficients) != 8:
        return None
    return projected(image, Image.Transform.PERSPECTIVE, coefficients, mode, fill)


def _elastic(image: Any, displacement: Any, interpolation: Any = BILINEAR, fill: Any = None) -> Any:
    if own_mode(interpolation) is not BILINEAR or not (torch.is_tensor(displacement) and is_readable(displacement)):
        return None
    return F.elastic_transform(image, displacement, BILINEAR, fill)


def _within(function: Kernel, lowest: float, highest: float) -> Kernel:
    """For a function of one amount, whose range torchvision checks for tensors only."""

    def kernel(image: Any, *args: Any, **kwargs: Any) -> Any:
        (amount,) = *args, *kwargs.values()
        is_allowed = not isinstance(image, StandIn) or lowest <= amount <= highest
        return function(image, amount) if is_allowed else None

    return kernel


def _posterize(image: Any, bits: Any) -> Any:
    return F.posterize(image, bits) if isinstance(bits, int) else None


def named_operation(image: Any, name: str, magnitude: float, interpolation: Any, fill: Any) -> Any:
    """The kernel for one of AutoAugment's operations on an `image`.

    Args:
        image: As for every kernel here.
        name: The operation's.
        magnitude: In v2's unit.
        interpolation: For the warps.
        fill: For the warps.
    """
    mode = own_mode(interpolation)
    if name in WARPS and not _can_warp(image, mode):
        if mode is not NEAREST:
            return None
        if not name.startswith("Translate"):  # those move whole pixels
            return _nearest.warped(image, name, magnitude, fill)
    return apply_operation(image, name, 255 * magnitude if name == "Solarize" else magnitude, mode, fill)


_COSTLY: dict[Any, Kernel] = {
    theirs.adjust_brightness: _within(F.adjust_brightness, 0, np.inf),
    theirs.adjust_contrast: _within(F.adjust_contrast, 0, np.inf),
    theirs.adjust_saturation: _within(F.adjust_saturation, 0, np.inf),
    theirs.adjust_sharpness: _within(F.adjust_sharpness, 0, np.inf),
    theirs.solarize: _within(F.solarize, -np.inf, 255),
    theirs.adjust_gamma: F.adjust_gamma,
    theirs.adjust_hue: F.adjust_hue,
    theirs.autocontrast: F.autocontrast,
    theirs.equalize: F.equalize,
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
    theirs.pad: _pad,
    theirs.horizontal_flip: F.hflip,
    theirs.vertical_flip: F.vflip,
    theirs.invert: F.invert,
    theirs.posterize: _posterize,
}


def _to_dtype(tensor: Any, dtype: Any = torch.float32, scale: bool = False) -> Any:
    plan = plan_in(tensor) if dtype is torch.float32 and scale else None
    return None if plan is None else DeferredTensor(plan, multiplies=True).result()


def _normalize(tensor: Any, mean: Any, std: Any, inplace: bool = False) -> Any:
    is_plain = tensor.dtype is torch.float32 and tensor.ndim == 3 and tensor.is_contiguous()
    return F.normalize(tensor, mean, std) if is_plain and not inplace else None


def _blur_floats(tensor: Any, kernel_size: Any, sigma: Any = None) -> Any:
    if tensor.dtype is not torch.float32 or tensor.ndim < 3 or not tensor.numel() or not is_readable(tensor):
        return None
    planes = tensor.numpy().reshape(-1, *tensor.shape[-2:])
    blurred = np.stack([F.gaussian_blur(plane, kernel_size, sigma) for plane in planes])
    return torch.from_numpy(blurred).view(tensor.shape)


# These take a plain tensor.
_ON_TENSORS: dict[Any, Kernel] = {
    theirs.to_dtype: _to_dtype,
    theirs.normalize: _normalize,
    theirs.gaussian_blur: _blur_floats,
}
ACCELERATED = {*_COSTLY, *_CHEAP, *_ON_TENSORS}


def _same_kind(result: Any, image: Any) -> Any:
    """Pillow's own code returns ordinary images."""
    return type(image).of(result) if isinstance(image, StandIn) and type(result) is not type(image) else result


def _on_8_bit_tensor(kernel: Kernel, tensor: Any, *args: Any, **kwargs: Any) -> Any:
    single = tensor[0] if tensor.ndim == 4 and len(tensor) == 1 else tensor
    plan = plan_in(single)
    image = None if plan is None else kernel(StandIn(plan), *args, **kwargs)
    if image is None:
        return None
    stand_in = StandIn.of(image)
    result = stand_in.planar_tensor() if single.is_contiguous() else stand_in.deferred().result()
    return result if single is tensor else result[None]


def run(kernel: Kernel | None, on_tensors: Kernel | None, stock: Kernel, inpt: Any, *args: Any, **kwargs: Any) -> Any:
    """Computes one function by the first of three ways that takes the input and the arguments.

    Args:
        kernel: For L and RGB images, and for stand-ins.
        on_tensors: For plain tensors.
        stock: torchvision's way, whose verdict on a bad argument stands.
        inpt: Any input of a v2 function.
    """
    try:
        if isinstance(inpt, Image.Image):
            if kernel and inpt.mode in ("L", "RGB") and 0 not in inpt.size:
                result = kernel(inpt, *args, **kwargs)
                if result is not None and 0 not in result.size:
                    return _same_kind(result, inpt)
        elif on_tensors and (kind := STAND_INS.get(type(inpt))):
            result = on_tensors(inpt if kind is StandIn else inpt.as_subclass(torch.Tensor), *args, **kwargs)
            if result is not None:
                return kind.typed(result)
    except _REFUSALS:
        pass
    return stock(inpt.deferred().result() if isinstance(inpt, StandIn) else inpt, *args, **kwargs)


def for_tensors(kernel: Kernel | None, otherwise: Kernel | None = None) -> Kernel:
    """A kernel for plain tensors: `kernel` for 8-bit ones, through a stand-in, and `otherwise` for the rest."""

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


def call(functional: Any, stock: Kernel, inpt: Any, *args: Any, **kwargs: Any) -> Any:
    """`functional(inpt, ...)`, by our kernels if they take it, and else by `stock`, torchvision's way to it."""
    kernel, on_tensors = _KERNELS.get(functional, (None, None))
    return run(kernel, on_tensors, stock, inpt, *args, **kwargs)
