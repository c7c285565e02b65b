"""The deferred image: files, plans, and their rendering on the CPU and the GPU."""

from fastvision.image.deferred import DeferredImage, defer, render_all
from fastvision.image.files import decode_image, decode_mask, open_image, orientation_of, upright
from fastvision.image.formats import phone_format_of

__all__ = [
    "DeferredImage",
    "decode_image",
    "decode_mask",
    "defer",
    "open_image",
    "orientation_of",
    "phone_format_of",
    "render_all",
    "upright",
]
