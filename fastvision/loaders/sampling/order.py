"""Which samples a rank loads at each step of an epoch.

All ranks walk the same sequence of draws and deal it out like cards, so N ranks see what one process would see at N
times the batch size. A draw's position in that sequence keys its randomness, and says where to resume.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from fastvision.ranks import RankInfo


class Step(NamedTuple):
    """One rank's batch."""

    indices: Sequence[Any]
    positions: Sequence[int]
    end: int  # the position after this step of all ranks
    is_empty: bool = False  # then its one sample only shows what a batch looks like

    def emptied(self) -> "Step":
        return Step(self.indices[:1], self.positions[:1], self.end, is_empty=True)


def part_of(step: Step, place: RankInfo) -> Step:
    """A rank's slice of a step, when the batch size is the global one."""
    rank, world_size = place
    size = len(step.indices)
    own = slice(size * rank // world_size, size * (rank + 1) // world_size)
    return Step(step.indices[own], step.positions[own], step.end) if own.start < own.stop else step.emptied()


def shuffled(count: int, seed: int) -> Iterator[int]:
    order = np.random.default_rng(seed).permutation(count)
    for start in range(0, count, 4096):
        yield from order[start : start + 4096].tolist()


def shuffled_within_shards(draws: Iterable[Any], seed: int, world_size: int) -> list[Any]:
    """Another order in which each rank is dealt the same draws, so ranks that disagree on `seed` stay disjoint."""
    order, generator = list(draws), np.random.default_rng(seed)
    end = max(len(order) - 2 * world_size, 0)  # the last two steps may be dealt anew
    for rank in range(world_size):
        shard = order[rank:end:world_size]
        generator.shuffle(shard)
        order[rank:end:world_size] = shard
    return order


def step_count(count: int, batch_size: int, world_size: int, drop_last: bool) -> int:
    """How many steps a `SampleDealer` gives."""
    steps, left_over = divmod(count, batch_size * world_size)
    is_enough = left_over >= world_size or (batch_size > 1 and steps > 0)
    return steps + (left_over > 0 and is_enough and not drop_last)


class SampleDealer(Iterator[Step]):
    """Gives every rank the same number of batches, and no sample to two of them.

    If fewer samples than ranks are left over, the last step borrows from the one before it. A batch size of 1 has none
    to lend: then the left-over samples join the last batches if `needs_all`, and are dropped otherwise. Only where
    there is no step before do some ranks get an empty batch.

    It is a class because a generator would end with the first error of a stream.
    """

    def __init__(
        self, draws: Iterable[Any], start: int, batch_size: int, place: RankInfo, drop_last: bool, needs_all: bool
    ) -> None:
        self._draws, self._position = iter(draws), start
        self._batch_size, self._place, self._drop_last, self._needs_all = batch_size, place, drop_last, needs_all
        self._waiting: list[Any] = []
        self._has_ended = False
        next(islice(self._draws, start, start), None)

    def __next__(self) -> Step:
        rank, world_size = self._place
        size = self._step_size()
        if not size:
            raise StopIteration
        current, self._waiting = self._waiting[:size], self._waiting[size:]
        start, end = self._position, self._position + size
        self._position = end
        if rank >= size:
            return Step(current, range(start, end), end).emptied()
        return Step(current[rank::world_size], range(start + rank, end, world_size), end)

    def _step_size(self) -> int:
        world_size = self._place.world_size
        full = self._batch_size * world_size
        self._draw(full if world_size == 1 or self._drop_last else full + world_size)
        available = len(self._waiting)
        if available < full:
            return 0 if self._drop_last or (available < world_size and not self._needs_all) else available
        if not 0 < available - full < world_size:
            return full
        if self._batch_size > 1:
            return available - world_size
        return available if self._needs_all else full

    def _draw(self, wanted: int) -> None:
        if not self._has_ended:
            self._waiting += list(islice(self._draws, wanted - len(self._waiting)))
            self._has_ended = len(self._waiting) < wanted


def deal_batches(batches: Iterable[Iterable[Any]], start: int, place: RankInfo, drop_last: bool) -> Iterator[Step]:
    """Deals a batch sampler's batches whole. Too few for a last step are split to go round, unless `drop_last`."""
    rank, world_size = place
    remaining = _positioned(batches, start)
    if world_size == 1:
        yield from remaining
        return
    current = list(islice(remaining, world_size))
    while current:
        following = list(islice(remaining, world_size))
        if not drop_last and len(following) < world_size and (len(current) + len(following)) % world_size:
            last = _halved(current + following, 2 * world_size if following else world_size)
            current, following = last[:world_size], last[world_size:]
        if drop_last and len(current) < world_size:
            return
        own = current[rank] if rank < len(current) else current[0].emptied()
        yield own._replace(end=current[-1].end)
        current = following


def _positioned(batches: Iterable[Iterable[Any]], start: int) -> Iterator[Step]:
    """The batches from a position on, which may lie inside one."""
    end = 0
    for batch in batches:
        indices = list(batch)
        first, end = max(end, start), end + len(indices)
        if first < end:
            yield Step(indices[first - end :], range(first, end), end)


def _halved(batches: list[Step], count: int) -> list[Step]:
    """Halves the largest batch, the last of equals, until there are `count` or only single samples."""
    while len(batches) < count:
        largest = max(range(len(batches)), key=lambda number: (len(batches[number].indices), number))
        indices, positions, end, _ = batches[largest]
        half = len(indices) // 2
        if not half:
            break
        batches[largest : largest + 1] = (
            Step(indices[:half], positions[:half], positions[half]),
            Step(indices[half:], positions[half:], end),
        )
    return batches
