"""Each step of a plan as a `node` of csrc/schedule.h: its kind, source, width, height and channels, then its own."""

import struct
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from fastvision.image import _native, colour, geometry
from fastvision.image.arrays import DeferredTensor
from fastvision.image.gpu.staging import Region, Staging
from fastvision.image.jpeg import Jpeg
from fastvision.image.kernels import blur, remap, warp
from fastvision.image.kernels.common import Pixels
from fastvision.image.plan import Step, Whole

_JPEG, _PIXELS, _CROP, _MIRROR, _UPSIDE_DOWN, _SWAP_AXES, _RESIZE, _BORDER, _EXTEND = range(9)
_LOOK_UP, _ADJUST, _EQUALIZE, _AUTOCONTRAST, _SHARPEN, _BLUR, _BOX_BLUR = range(9, 16)
_WARP, _REMAP, _OUTPUT, _KEPT = range(16, 20)

_PADDING_MODES = {"edge": 0, "reflect": 1, "symmetric": 2}
_UNCHANGED = np.zeros(3, np.float32).tobytes(), np.ones(3, np.float32).tobytes()


def _layout(own: str) -> struct.Struct:
    fields = f"=5i4x{own}"
    return struct.Struct(f"{fields}{_native.NODE_BYTES - struct.calcsize(fields)}x")


_FILE = _layout("2qq2q2q")  # the scheduler's part, then the regions of the file and of its name
_bare = _layout("").pack
_with_region = _layout("2q").pack
_with_corner = _layout("2i").pack
_with_filter = _layout("5i").pack
_with_border = _layout("3iI").pack
_with_amount = _layout("d2i").pack
_with_weights = _layout("2q2q").pack
_with_box = _layout("2i2Ii").pack
_with_matrix = _layout("8d3iI").pack
_with_places = _layout("2qI").pack
_with_conversion = _layout("2q2i12s12s").pack
_erasure = struct.Struct("=4iq3i4x").pack

# Adds the nodes of a step, given the number of its source's node.
Lower: TypeAlias = Callable[[Any, int, Staging], None]


def file_node(file: Jpeg, index: bytes, key: bytes, staging: Staging) -> bytes | None:
    """For a `file`, which it adds to `staging` with its `index` and `key`; None if the kernels cannot take it."""
    places = staging.put_jpeg(file.data, file.name.encode("utf-8", "surrogatepass"), index, key)
    return _FILE.pack(_JPEG, 0, file.width, file.height, 3, *places) if places else None


def file_regions(node: bytes) -> tuple[Region, Region] | None:
    """Those of the file and of its name, if `node` is a JPEG's."""
    kind, *_, file_at, file_size, name_at, name_size = _FILE.unpack(node)
    return ((file_at, file_size), (name_at, name_size)) if kind == _JPEG else None


def pixels_node(pixels: Pixels, staging: Staging) -> bytes:
    """For `pixels` from the CPU, which it adds to `staging`."""
    height, width, channels = pixels.shape
    return _with_region(_PIXELS, 0, width, height, channels, *staging.put_array(pixels))


def kept_node(pixels: Pixels, at: int) -> bytes:
    """For `pixels` that the device holds already, `at` so many bytes into the kept images."""
    height, width, channels = pixels.shape
    return _with_region(_KEPT, 0, width, height, channels, at, pixels.size)


def output_node(image: DeferredTensor, source: int, field: int, staging: Staging) -> bytes:
    """For the conversion of `image`, from node `source` to tensor `field`. It adds erased boxes to `staging`."""
    plan, statistics = image.plan, image.statistics
    erasures_at, size = _staged_erasures(image, staging) if image.erased else (0, 0)
    mean, std = (statistics[0].tobytes(), statistics[1].tobytes()) if statistics else _UNCHANGED
    return _with_conversion(
        _OUTPUT, source, plan.width, plan.height, plan.channels, erasures_at, size, field, image.multiplies, mean, std
    )


def _staged_erasures(image: DeferredTensor, staging: Staging) -> Region:
    erasures = b""
    for box in image.erased:
        channels, height, width = box.values.shape
        steps = height * width if channels > 1 else 0, width if height > 1 else 0, width > 1
        erasures += _erasure(box.left, box.top, box.width, box.height, staging.put_array(box.values)[0], *steps)
    return staging.put(erasures)


def _word(levels: bytes, channels: int) -> int:
    return int.from_bytes(levels[:1] * 3 if channels == 1 else levels, "little")


def _crop(step: geometry.Crop, source: int, staging: Staging) -> None:
    staging.nodes.append(_with_corner(_CROP, source, step.width, step.height, step.channels, step.left, step.top))


def _without_parameters(kind: int) -> Lower:
    def lower(step: Step, source: int, staging: Staging) -> None:
        staging.nodes.append(_bare(kind, source, step.width, step.height, step.channels))

    return lower


def _resize(step: geometry.Resize, source: int, staging: Staging) -> None:
    across, down = step.weight_bits
    staging.nodes.append(
        _with_filter(
            _RESIZE, source, step.width, step.height, step.channels,
            step.filter_code, step.is_mirrored, step.down_first, across, down,
        )
    )  # fmt: skip


def _border(step: geometry.Border, source: int, staging: Staging) -> None:
    # Any corner beyond these leaves the image outside the canvas, as they do.
    left = min(max(step.left, -step.source.width), step.width)
    top = min(max(step.top, -step.source.height), step.height)
    fill = _word(bytes(step.colour), step.channels)
    staging.nodes.append(_with_border(_BORDER, source, step.width, step.height, step.channels, left, top, 0, fill))


def _extend(step: geometry.Extend, source: int, staging: Staging) -> None:
    how = *step.borders[:2], _PADDING_MODES[step.mode], 0
    staging.nodes.append(_with_border(_EXTEND, source, step.width, step.height, step.channels, *how))


def _look_up(step: colour.LookUp, source: int, staging: Staging) -> None:
    table = staging.put(step.table.tobytes())
    staging.nodes.append(_with_region(_LOOK_UP, source, step.width, step.height, step.channels, *table))


def _adjust(step: colour.Adjust, source: int, staging: Staging) -> None:
    nodes, adjustments = staging.nodes, step.adjustments
    if not adjustments:  # only the number of channels changes
        nodes.append(_with_corner(_CROP, source, step.width, step.height, step.channels, 0, 0))
    for at in range(0, len(adjustments), 2):
        how = adjustments[at + 1], adjustments[at], step.maths
        nodes.append(_with_amount(_ADJUST, source, step.width, step.height, step.channels, *how))
        source = len(nodes) - 1


def _autocontrast(step: colour.Autocontrast, source: int, staging: Staging) -> None:
    staging.nodes.append(_with_amount(_AUTOCONTRAST, source, step.width, step.height, step.channels, 0, 0, step.maths))


def _sharpen(step: Whole, source: int, staging: Staging) -> None:
    factor, maths = step.arguments
    staging.nodes.append(_with_amount(_SHARPEN, source, step.width, step.height, step.channels, factor, 0, maths))


def _blur(step: Whole, source: int, staging: Staging) -> None:
    across, down = step.arguments
    weights = *staging.put(across.tobytes()), *staging.put(down.tobytes())
    staging.nodes.append(_with_weights(_BLUR, source, step.width, step.height, step.channels, *weights))


def _box_blur(step: Whole, source: int, staging: Staging) -> None:
    across, down, passes = step.arguments
    for is_down, weights in enumerate((across.tolist(), down.tolist())):
        how = len(weights) - 1, is_down, weights[0], weights[-1], passes
        staging.nodes.append(_with_box(_BOX_BLUR, source, step.width, step.height, step.channels, *how))
        source = len(staging.nodes) - 1


def _project(step: Whole, source: int, staging: Staging) -> None:
    matrix, is_affine, _, _, filter_code, fill, edge = step.arguments
    how = *matrix, is_affine, filter_code, edge, _word(fill.to_bytes(4, "little"), step.channels)
    staging.nodes.append(_with_matrix(_WARP, source, step.width, step.height, step.channels, *how))


def _remap(step: Whole, source: int, staging: Staging) -> None:
    places, fill = step.arguments
    how = *staging.put_array(places), _word(fill.to_bytes(4, "little"), step.channels)
    staging.nodes.append(_with_places(_REMAP, source, step.width, step.height, step.channels, *how))


# By a step's exact type or, for a `Whole`, by its function. Any other step is rendered by the CPU.
LOWERINGS: dict[object, Lower] = {
    geometry.Crop: _crop,
    geometry.Mirror: _without_parameters(_MIRROR),
    geometry.UpsideDown: _without_parameters(_UPSIDE_DOWN),
    geometry.SwapAxes: _without_parameters(_SWAP_AXES),
    geometry.Resize: _resize,
    geometry.Border: _border,
    geometry.Extend: _extend,
    colour.LookUp: _look_up,
    colour.Adjust: _adjust,
    colour.Equalize: _without_parameters(_EQUALIZE),
    colour.Autocontrast: _autocontrast,
    blur.sharpen: _sharpen,
    blur.blur: _blur,
    blur.box_blur: _box_blur,
    warp.project: _project,
    remap.remap: _remap,
}
