"""The built-in sample on which a GPU is checked before its first batch."""

import io
import os

import numpy as np
from PIL import Image

from fastvision.image import colour, filters
from fastvision.image.arrays import DeferredTensor
from fastvision.image.files import decode_image
from fastvision.image.geometry import Crop, Resize
from fastvision.image.kernels import blur
from fastvision.image.kernels.colour import CONTRAST, HUE
from fastvision.image.kernels.common import PILLOW, TENSOR_V2, Pixels
from fastvision.image.plan import Plan, Whole

_BOX, _SIZE = (5, 3, 60, 44), (40, 30)


def _file() -> bytes:
    """Of several chunks, so that its survey has a chain to mend. The comment makes it one that has no index yet."""
    x, y, channel = np.meshgrid(np.arange(64), np.arange(48), np.arange(3))
    pixels = (x * (3 + channel) + y * y // (1 + channel) + x * y % 7 * 9).astype(np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=75, subsampling="4:2:0", comment=os.urandom(16))
    return file.getvalue()


def first_view() -> Pixels:
    """What Pillow makes of the first of `views`."""
    return np.asarray(Image.open(io.BytesIO(_file())).crop(_BOX).resize(_SIZE, Image.Resampling.BICUBIC))


def views() -> list[DeferredTensor]:
    """A crop and a resize as bytes; and, as floats, that with steps of each kind of arithmetic."""
    source = decode_image(_file()).plan
    assert source
    resized: Plan = Resize(Crop(source, _BOX), _SIZE, Image.Resampling.BICUBIC.value)
    turned = filters.projection(resized, _SIZE, (0.9, 0.3, -2, -0.3, 0.9, 6), Image.Resampling.BILINEAR, None)
    assert turned
    weights = np.array([0.4, 0.2, 0.1], np.float32)
    jittered = colour.Adjust(colour.Adjust(turned, (CONTRAST, 1.3), 3, TENSOR_V2), (HUE, 0.1), 3, PILLOW)
    augmented = colour.Equalize(Whole(jittered, blur.blur, weights, weights))
    return [
        DeferredTensor(resized, is_tensor=False, dtype=np.dtype(np.uint8)),
        DeferredTensor(augmented, is_tensor=True, dtype=np.dtype(np.float32), statistics=(weights, weights)),
    ]
