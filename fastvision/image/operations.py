"""Deferred steps for which Pillow's Image has no method. Each returns None for an image that it cannot defer."""

from PIL import Image

from fastvision.image import geometry
from fastvision.image.deferred import DeferredImage, defer
from fastvision.image.plan import Box


def padded(image: Image.Image, borders: Box, mode: str, colour: int | tuple[int, ...]) -> DeferredImage | None:
    if mode != "constant":
        image = defer(image)
    if not isinstance(image, DeferredImage) or not image.plan or min(borders) < 0:
        return None
    if mode != "constant":
        return image.derive(geometry.Extend(image.plan, borders, mode))
    levels = tuple(min(max(level, 0), 255) for level in (colour if isinstance(colour, tuple) else (colour,)))
    return image.derive(geometry.Border(image.plan, borders, levels))
