"""The order of samples over epochs and ranks, and how far a loader has got in it."""

import copy
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from fastvision import randomness
from fastvision.loaders import order
from fastvision.loaders.seeding import seeded_draws
from fastvision.randomness import derive_seed
from fastvision.ranks import Place, current_place

_ORDER, _SAMPLES = range(2)  # uses of an epoch's seed


class Progress(NamedTuple):
    epoch: int
    position: int = 0


class Pass(NamedTuple):
    epoch: int
    sample_seed: int
    steps: Iterator[order.Step]


class Schedule:
    """A loader's `sampler`, which is where Lightning and DistributedSampler's users call `set_epoch`."""

    is_split = False
    _nth = Place(0, 1)

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None,
        shuffle: bool,
        sampler: Iterable[Any] | None,
        drop_last: bool,
        seed: int | None,
        place: Place | None,
        shards_itself: bool = False,
    ) -> None:
        """`sampler` yields batches if `batch_size` is None."""
        self._dataset, self._batch_size, self._shuffle, self._drop_last = dataset, batch_size, shuffle, drop_last
        self.sampler, self._place, self._shards_itself = sampler, place, shards_itself
        self._seed = randomness.global_seed() if seed is None else seed
        self._drawn_in = os.getpid() if seed is None else None
        self._next = self.delivered = Progress(0)
        self.indices: list[Any] = []
        self.weight = 1.0  # the latest batch's size, over the mean of all ranks' at that step
        self._cut: Callable[[Iterator[order.Step]], Iterator[order.Step]] = iter
        self._sampler_epoch = getattr(self._inner_sampler, "epoch", None)

    @property
    def place(self) -> Place:
        """Looked up late, as a loader is usually made before its process joins a job."""
        return self._place or current_place()

    @property
    def seed(self) -> int:
        # Ranks must agree. A seed drawn by the process that started them came to all with the loader, but one that
        # each rank drew for itself may differ.
        return 0 if self._drawn_in == os.getpid() and self.place.world_size > 1 else self._seed

    @property
    def _inner_sampler(self) -> Any:
        """The one that has the epoch: a batch sampler usually wraps it."""
        return self.sampler if hasattr(self.sampler, "set_epoch") else getattr(self.sampler, "sampler", self.sampler)

    @property
    def _dealt_among(self) -> Place:
        shards_itself = any(hasattr(sampler, "num_replicas") for sampler in (self.sampler, self._inner_sampler))
        return Place(0, 1) if shards_itself or self._shards_itself else self.place

    def set_epoch(self, epoch: int) -> None:
        """The next pass is this epoch. If it already is, it still starts where `resume` put it."""
        if epoch != self._next.epoch:
            self._next = self.delivered = Progress(int(epoch))

    def resume(self, seed: int, progress: Progress) -> None:
        self._seed, self._drawn_in = seed, None
        self._next = self.delivered = progress

    def __len__(self) -> int:
        """Samples on this rank, for code that asks a DataLoader's sampler for that."""
        place = self._dealt_among
        return len(range(place.rank, self._draw_count(), place.world_size))

    def _draw_count(self) -> int:
        return len(self._dataset if self.sampler is None else self.sampler)  # type: ignore[arg-type]

    def step_count(self) -> int:
        return len(range(self._nth.rank, self._dealt_steps(), self._nth.world_size))

    def _dealt_steps(self) -> int:
        world_size = self._dealt_among.world_size
        if self._batch_size:
            return order.step_count(self._draw_count(), self._batch_size, world_size, self._drop_last)
        steps, left_over = divmod(self._draw_count(), world_size)
        return steps + (left_over > 0 and not self._drop_last)

    def note_delivery(self, epoch: int, step: order.Step) -> None:
        dealt = step.end - self.delivered.position
        self.weight = len(step.indices) * self._dealt_among.world_size / dealt if dealt > 0 else 1.0
        self.delivered, self.indices = Progress(epoch, step.end), list(step.indices)

    def _as_one_process(self, cut: Callable[[Iterator[order.Step]], Iterator[order.Step]]) -> "Schedule":
        other = copy.copy(self)
        other._seed, other._drawn_in, other._place, other._cut = self.seed, None, Place(0, 1), cut
        return other

    def split_for(self, place: Place) -> "Schedule":
        """One process's batches, of which the rank gets its part. That may be empty."""
        other = self._as_one_process(partial(map, partial(order.split, place=place)))
        other.is_split = True
        return other

    def every_nth_for(self, place: Place) -> "Schedule":
        """One process's batches, dealt whole. The ranks may get different numbers of them."""
        other = self._as_one_process(lambda steps: islice(steps, place.rank, None, place.world_size))
        other._nth = place
        return other

    def _advance(self) -> Progress:
        progress = self.delivered = self._next
        self._next = Progress(progress.epoch + 1)
        return progress

    def begin_stream(self) -> tuple[int, int, int]:
        """For an iterable dataset: the epoch, the position to start from, and a seed."""
        epoch, start = self._advance()
        return epoch, start, derive_seed(self.seed, epoch, _SAMPLES)

    def begin_pass(self) -> Pass:
        self._follow_sampler_epoch()
        epoch, start = self._advance()
        place = self._dealt_among
        # A sampler that shards itself counts positions on each rank, so the rank has to tell their samples apart.
        sample_seed = derive_seed(self.seed, epoch, _SAMPLES, self.place.rank - place.rank)
        draws = self._draws(epoch)
        if self._batch_size is None:
            return Pass(epoch, sample_seed, self._cut(order.deal_batches(draws, start, place, self._drop_last)))
        self._check_enough(self._batch_size, place.world_size)
        steps = order.deal_samples(draws, start, self._batch_size, place, self._drop_last, not self._shuffle)
        return Pass(epoch, sample_seed, self._cut(steps))

    def _follow_sampler_epoch(self) -> None:
        """Users who hold their sampler call its `set_epoch`, not ours."""
        theirs = getattr(self._inner_sampler, "epoch", None)
        if isinstance(theirs, int) and theirs != self._sampler_epoch and hasattr(self._inner_sampler, "set_epoch"):
            self.set_epoch(theirs)

    def _draws(self, epoch: int) -> Iterable[Any]:
        seed = derive_seed(self.seed, epoch, _ORDER)
        if self.sampler is None:
            return order.shuffled(len(self._dataset), seed) if self._shuffle else range(len(self._dataset))
        if hasattr(self._inner_sampler, "set_epoch"):
            self._inner_sampler.set_epoch(epoch)
            self._sampler_epoch = getattr(self._inner_sampler, "epoch", None)
        return seeded_draws(self.sampler, seed)

    def _check_enough(self, batch_size: int, world_size: int) -> None:
        if world_size == 1 or (self.sampler is not None and not hasattr(self.sampler, "__len__")):
            return
        needed = world_size * (batch_size if self._drop_last else 1)
        if self._draw_count() < needed:
            remedy = "fewer processes, a smaller batch or drop_last=False" if self._drop_last else "fewer processes"
            raise ValueError(
                f"{self._draw_count()} samples are too few for {world_size} ranks, which need {needed}. Use {remedy}."
            )
