"""The deferred image: the only part of fastvision that touches pixels."""

from fastvision.image.deferred import DeferredImage, defer, render_all
from fastvision.image.files import decode_image, open_image
from fastvision.image.operations import padded

__all__ = ["DeferredImage", "decode_image", "defer", "open_image", "padded", "render_all"]
