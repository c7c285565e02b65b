"""The deferred image: the only part of fastvision that touches pixels."""

from fastvision.image.deferred import DeferredImage, defer, render_all
from fastvision.image.files import decode_image, open_image

__all__ = ["DeferredImage", "decode_image", "defer", "open_image", "render_all"]
