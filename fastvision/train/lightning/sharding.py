"""Exact samplers for a user's DataLoader.

Rank 0 draws an epoch's order from the user's own sampler, as one process would, and each rank takes every nth sample
of it. Lightning's samplers would instead repeat samples, and shuffle all loaders alike.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, Literal

import torch
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, SequentialSampler

from fastvision.train.lightning.collectives import Collectives

Purpose = Literal["training", "evaluation", "prediction"]
Batch = Sequence[Any]


def deal_samples(order: Sequence[Any], batch_size: int, world_size: int, drop_last: bool) -> list[list[Batch]]:
    """Each rank's batches. A rank that is one sample short of a last batch takes one from the batch before it."""
    if drop_last:
        order = order[: len(order) - len(order) % (batch_size * world_size)]
    shares = [order[rank::world_size] for rank in range(world_size)]
    dealt = [[share[start : start + batch_size] for start in range(0, len(share), batch_size)] for share in shares]
    return [_split(batches, len(dealt[0])) for batches in dealt]


def deal_batches(batches: Sequence[Batch], world_size: int) -> list[list[Batch]]:
    """Each rank's batches, whole."""
    return [list(batches[rank::world_size]) for rank in range(world_size)]


def _split(batches: list[Batch], count: int) -> list[Batch]:
    if len(batches) < count and batches and len(batches[-1]) > 1:
        return [*batches[:-1], batches[-1][:-1], batches[-1][-1:]]
    return batches


class ExactBatches:
    """The batch sampler of one rank.

    Args:
        loader: The user's DataLoader.
        purpose: In training all ranks take the same number of steps. In prediction batches stay whole.
        rank: This process's number.
        world_size: The number of processes.
    """

    def __init__(self, loader: DataLoader, purpose: Purpose, rank: int, world_size: int) -> None:
        self._purpose, self._rank, self._world_size = purpose, rank, world_size
        own = loader.batch_sampler
        self._has_own_batches = own is not None and type(own) is not BatchSampler
        self._source: Any = own if self._has_own_batches else getattr(own, "sampler", loader.sampler)
        self.batch_size = getattr(own, "batch_size", None)
        self.drop_last = getattr(own, "drop_last", False) and purpose != "prediction"
        self.sampler = ExactSampler(self, loader.sampler if own is None else getattr(own, "sampler", own))
        self.sampler.rank, self.sampler.num_replicas = rank, world_size
        self.weights: list[float] = []  # for each batch, its size over the mean of all ranks' at that step
        self.sizes: list[int] = []
        self._batches: list[Batch] | None = None

    def __len__(self) -> int:
        if self._batches is not None:
            return len(self._batches)
        return len(self._dealt(self._drawn_here() if self._has_own_batches else range(len(self._source)))[0])

    def __iter__(self) -> Iterator[list[Any]]:
        for batch in self._dealt(self._drawn_here())[0] if self._batches is None else self._batches:
            yield list(batch)

    def draw(self, collectives: Collectives) -> None:
        """Settles the next epoch. All ranks call it together."""
        if type(self._source) is SequentialSampler:
            order = range(len(self._source))
        else:
            own = list(self._source)  # on every rank, to keep a sampler's own state the same
            order = collectives.broadcast(own)
            is_unknown = self._has_own_batches and not hasattr(self._source, "sampler")
            if is_unknown and self._batches is None and collectives.on_any_rank(order != own)[0]:
                raise ValueError(
                    f"The batch sampler {type(self._source).__name__} gives each rank other batches. If it divides "
                    "the data itself, pass use_distributed_sampler=False; if not, seed it alike on all ranks."
                )
        self._batches, self.weights = self._dealt(order)
        self.sizes = list(map(len, self._batches))

    def _drawn_here(self) -> list[Any]:
        """For a look at the loader before its first epoch, perhaps by one rank alone."""
        with torch.random.fork_rng([]):
            return list(self._source)

    def _dealt(self, order: Sequence[Any]) -> tuple[list[Batch], list[float]]:
        size, world_size = self.batch_size or 1, self._world_size
        if self._has_own_batches:
            dealt = deal_batches(order, world_size)
        elif self._purpose == "prediction":
            dealt = deal_batches([order[start : start + size] for start in range(0, len(order), size)], world_size)
        else:
            dealt = deal_samples(order, size, world_size, self.drop_last)
        own, steps = dealt[self._rank], len(dealt[0])
        totals = [sum(len(batches[step]) for batches in dealt if step < len(batches)) for step in range(steps)]
        weights = [len(batch) * world_size / total for batch, total in zip(own, totals, strict=False)]
        # DDP needs every rank in every update, and a rank without any batch would skip the hooks that others wait in.
        needed = {"training": steps, "evaluation": min(steps, 1), "prediction": 0}[self._purpose]
        if len(own) < needed:
            return [*own, dealt[0][0]], [*weights, 0.0]
        return own, weights


class ExactSampler(DistributedSampler):
    """The samples of an `ExactBatches`. Other attributes are those of the user's sampler.

    Args:
        batches: What it shows.
        original: The user's sampler.
    """

    def __init__(self, batches: ExactBatches, original: Iterable[Any]) -> None:
        self.batches, self.original, self.epoch = batches, original, 0

    def __getattr__(self, name: str) -> Any:
        if name == "original":  # while it is being unpickled
            raise AttributeError(name)
        return getattr(self.original, name)

    def __len__(self) -> int:
        return sum(map(len, self.batches))

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(self.batches)

    def set_epoch(self, epoch: int) -> None:
        """Passes the epoch on to the user's sampler."""
        self.epoch = epoch
        if hasattr(self.original, "set_epoch"):
            self.original.set_epoch(epoch)
