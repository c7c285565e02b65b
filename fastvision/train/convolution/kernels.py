"""A convolution and its weights' gradient: a step of tiles is transformed, and multiplied with each panel in turn.

The work is divided into ranges of tiles times ranges of panels. How many of each decides the order of the gradient's
sums, and which thread takes which does not, so results repeat.
"""

from typing import Any

from numba import float32, intp, types

from fastvision.image.kernels.allocation import empty
from fastvision.image.kernels.common import Floats, round_up
from fastvision.image.kernels.compiling import helper, inlined, kernel
from fastvision.train.convolution import transforms
from fastvision.train.convolution.blocks import COLUMNS, ROWS, multiply_block
from fastvision.train.convolution.team import Team, run_parts
from fastvision.train.convolution.transforms import LANES, POSITIONS, plane_size

Division = tuple[int, int]  # the numbers of ranges of tiles and of panels

_IMAGES = float32[:, :, :, ::1]
_WEIGHTS = float32[:, :, :, :]
_PAIR = types.UniTuple(intp, 2)
_MAX_KEPT_PAIRS = 256 * 256  # of channels. More transformed weights would not stay in the cache from step to step.


@inlined
def tile_count(count: int, height: int, width: int) -> int:
    """For `count` outputs of `height` x `width`."""
    return count * ((height + 1) // 2) * ((width + 1) // 2)


@inlined
def _share(part: int, division: Division, outputs: Floats) -> Any:
    """The part's tiles and panels: the first, and the one after the last."""
    count, height, width, channels = outputs.shape
    tiles, panels = tile_count(count, height, width), channels // COLUMNS
    row, column = part // division[1], part % division[1]
    own_tiles = tiles * row // division[0], tiles * (row + 1) // division[0]
    return own_tiles, (panels * column // division[1], panels * (column + 1) // division[1])


@inlined
def _stepping(channels: int, tiles: Any, panels: Any) -> tuple[int, bool]:
    """The tiles in a step, a multiple of ROWS; and whether each panel's planes are kept from step to step."""
    is_small = channels * (panels[1] - panels[0]) * COLUMNS <= _MAX_KEPT_PAIRS
    step = 64 if is_small else 512
    return min(step, round_up(tiles[1] - tiles[0], ROWS)), is_small and tiles[1] - tiles[0] > step


@helper
def _convolve_part(
    part: int, division: Division, images: Floats, weights: Floats, bias: Floats, padding: int, outputs: Floats
) -> None:
    channels = images.shape[3]
    tiles, panels = _share(part, division, outputs)
    step, keeps = _stepping(channels, tiles, panels)
    input_plane, sum_plane = plane_size(step * channels), plane_size(step * COLUMNS)
    weight_plane = plane_size(channels * COLUMNS)
    inputs, sums = empty(POSITIONS * input_plane, float32), empty(POSITIONS * sum_plane, float32)
    kept_weights = empty((panels[1] - panels[0] if keeps else 1, POSITIONS * weight_plane), float32)
    for first in range(tiles[0], tiles[1], step):
        count = min(step, tiles[1] - first)
        rows = round_up(count, ROWS)
        transforms.transform_inputs(images, outputs, padding, first, rows, inputs)
        strides, depth = (LANES, rows * LANES, 1), (channels // LANES, LANES)
        for panel in range(panels[0], panels[1]):
            factors = kept_weights[panel - panels[0] if keeps else 0]
            if first == tiles[0] or not keeps:
                transforms.transform_weights(weights, panel, factors)
            for at in range(POSITIONS):
                for row in range(0, rows, ROWS):
                    starts = at * input_plane + row * LANES, at * weight_plane, at * sum_plane + row * COLUMNS
                    multiply_block(inputs, factors, sums, starts, strides, depth, False)
            transforms.write_outputs(sums, bias, panel, first, count, outputs)


@helper
def _gradient_part(
    part: int, division: Division, images: Floats, gradients: Floats, padding: int, results: Floats
) -> None:
    channels, result = images.shape[3], results[part // division[1] * gradients.shape[3] :]
    tiles, panels = _share(part, division, gradients)
    step, keeps = _stepping(channels, tiles, panels)
    input_plane, factor_plane = plane_size(step * channels), plane_size(step * COLUMNS)
    sum_plane = plane_size(channels * COLUMNS)
    inputs, factors = empty(POSITIONS * input_plane, float32), empty(POSITIONS * factor_plane, float32)
    kept_sums = empty((panels[1] - panels[0] if keeps else 1, POSITIONS * sum_plane), float32)
    for first in range(tiles[0], tiles[1], step):
        count, is_later = min(step, tiles[1] - first), first > tiles[0]
        transforms.transform_inputs(images, gradients, padding, first, count, inputs)
        for panel in range(panels[0], panels[1]):
            sums = kept_sums[panel - panels[0] if keeps else 0]
            transforms.transform_gradients(gradients, panel, first, count, factors)
            for at in range(POSITIONS):
                for row in range(0, channels, ROWS):
                    left = at * input_plane + (row - row % LANES) * count + row % LANES
                    starts = left, at * factor_plane, at * sum_plane + row * COLUMNS
                    multiply_block(inputs, factors, sums, starts, (1, 0, LANES), (1, count), is_later and keeps)
            if first + count == tiles[1] or not keeps:
                transforms.write_weights(sums, panel, result, is_later and not keeps)


@kernel(_PAIR, _PAIR, _IMAGES, _WEIGHTS, float32[::1], intp, _IMAGES)
def convolve(
    team: Team, division: Division, images: Floats, weights: Floats, bias: Floats, padding: int, outputs: Floats
) -> None:
    """Convolves.

    Args:
        team: The threads.
        division: No range may be empty.
        images: The input.
        weights: Output channels x input channels x 3 x 3.
        bias: One for each output channel.
        padding: The zeros on each side of the input.
        outputs: Gets the result.
    """
    arguments = division, images, weights, bias, padding, outputs
    if not run_parts(team, division[0] * division[1], _convolve_part, arguments):
        raise MemoryError("No memory for a convolution. Use smaller batches.")


@kernel(_PAIR, _PAIR, _IMAGES, _IMAGES, intp, _WEIGHTS)
def weight_gradient(
    team: Team, division: Division, images: Floats, gradients: Floats, padding: int, results: Floats
) -> None:
    """The gradient of a convolution's weights, in one term for each range of tiles.

    Args:
        team: As for `convolve`.
        division: Likewise.
        images: The convolution's input.
        gradients: Those of its output.
        padding: The zeros on each side of the input.
        results: Gets the terms, which are shaped like the weights, one after the other.
    """
    arguments = division, images, gradients, padding, results
    if not run_parts(team, division[0] * division[1], _gradient_part, arguments):
        raise MemoryError("No memory for a convolution's gradient. Use smaller batches.")
