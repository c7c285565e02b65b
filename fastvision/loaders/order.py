"""Which samples a rank loads at each step of an epoch.

All ranks walk the same sequence of draws and deal it out like cards, so N ranks see what one process would see at N
times the batch size. A draw's position in that sequence keys its randomness, and says where to resume.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from fastvision.ranks import Place


class Step(NamedTuple):
    """One rank's batch."""

    indices: Sequence[Any]
    positions: Sequence[int]
    end: int  # the position after this step of all ranks
    is_empty: bool = False  # then its one sample only shows what a batch looks like


def split(step: Step, place: Place) -> Step:
    """A rank's part of a step, when the batch size is the global one."""
    own = slice(place.rank, None, place.world_size) if place.rank < len(step.indices) else slice(1)
    return Step(step.indices[own], step.positions[own], step.end, place.rank >= len(step.indices))


def shuffled(count: int, seed: int) -> Iterator[int]:
    order = np.random.default_rng(seed).permutation(count)
    for start in range(0, count, 4096):
        yield from order[start : start + 4096].tolist()


def step_count(count: int, batch_size: int, world_size: int, drop_last: bool) -> int:
    steps, left_over = divmod(count, batch_size * world_size)
    return steps + (not drop_last and left_over > 0 and (left_over >= world_size or (batch_size > 1 and steps > 0)))


def deal_samples(
    draws: Iterable[Any], start: int, batch_size: int, place: Place, drop_last: bool, needs_all: bool
) -> Iterator[Step]:
    """Gives every rank the same number of non-empty batches, and no sample to two of them.

    If fewer samples than ranks are left over, the last step borrows from the one before it. A batch size of 1 has
    none to lend: then the left-over samples join the last batches if `needs_all`, and are dropped otherwise.
    """
    rank, world_size = place
    full = batch_size * world_size
    remaining = islice(draws, start, None)
    current = list(islice(remaining, full))
    while len(current) >= (full if drop_last else world_size):
        following = list(islice(remaining, full))
        if not drop_last and 0 < len(following) < world_size:
            if batch_size > 1:
                kept = len(current) + len(following) - world_size
                current, following = current[:kept], current[kept:] + following
            elif needs_all:
                current, following = current + following, []
        end = start + len(current)
        yield Step(current[rank::world_size], range(start + rank, end, world_size), end)
        current, start = following, end


def deal_batches(batches: Iterable[Iterable[Any]], start: int, place: Place, drop_last: bool) -> Iterator[Step]:
    """Deals a batch sampler's batches whole. Too few for a last step are split to go round, unless `drop_last`."""
    rank, world_size = place
    remaining = (batch for batch in _positioned(batches) if batch.end > start)
    current = list(islice(remaining, world_size))
    while current:
        following = list(islice(remaining, world_size))
        if not drop_last and len(following) < world_size and (len(current) + len(following)) % world_size:
            last = _split(current + following, 2 * world_size if following else world_size)
            current, following = last[:world_size], last[world_size:]
        if len(current) < world_size:
            return
        yield current[rank]._replace(end=current[-1].end)
        current = following


def _positioned(batches: Iterable[Iterable[Any]]) -> Iterator[Step]:
    start = 0
    for indices in filter(None, map(list, batches)):
        yield Step(indices, range(start, start + len(indices)), start + len(indices))
        start += len(indices)


def _split(batches: list[Step], count: int) -> list[Step]:
    """Halves the largest batch, the last of equals, until there are `count` or only single samples."""
    while len(batches) < count:
        at = max(range(len(batches)), key=lambda number: (len(batches[number].indices), number))
        indices, positions, end, _ = batches[at]
        half = len(indices) // 2
        if not half:
            break
        batches[at : at + 1] = (
            Step(indices[:half], positions[:half], positions[half]),
            Step(indices[half:], positions[half:], end),
        )
    return batches
