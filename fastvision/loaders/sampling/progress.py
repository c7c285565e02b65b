"""How far a loader has got, and the state that says so."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from fastvision.loaders.inspection import length_of
from fastvision.loaders.options import SamplingOptions
from fastvision.loaders.sampling import sampler_states
from fastvision.loaders.sampling.epochs import EpochLink
from fastvision.loaders.sampling.seeds import Seed

_STATE_VERSION = 2


class Point(NamedTuple):
    """A place in an epoch, with what it takes to find that place again. None means unknown, or of no concern."""

    epoch: int
    position: int = 0  # samples over all ranks; a rank's own if they came divided; batches of a divided stream
    world_size: int | None = None
    shuffled_shards: int | None = None  # for how many ranks the order was `shuffled_within_shards`
    sampler_state: str | None = None  # of the sampler's own generators as the epoch began
    readers: int | None = None  # workers among which a stream divided itself
    seeds_each_sample: bool | None = None  # of a stream, as it was read for states of version 1


class Progress:
    """Shared by a loader and its views."""

    def __init__(self, options: SamplingOptions, seed: Seed) -> None:
        self.seed, self.link = seed, EpochLink(options)
        self.delivered = self.upcoming = self._start = Point(0)
        self.batch_weight = 1.0
        self.batch_indices: list[Any] = []
        self._options = options
        self._is_epoch_stated = self._follows_a_look = False
        self._deliveries = 0  # in the latest pass

    def set_epoch(self, epoch: int, position: int | None = None) -> None:
        """The next pass is this epoch. If it already is, it still starts where a loaded state put it."""
        if epoch != self.upcoming.epoch or position is not None:
            self.delivered = self.upcoming = Point(int(epoch), position or 0)
        self._is_epoch_stated = True

    def begin_pass(self, is_alone: bool) -> Point:
        """Where the pass starts."""
        # One rank often looks at a first batch alone. That must not put it an epoch ahead of the others.
        was_a_look = self._deliveries == 1 and self.delivered.epoch == self._start.epoch
        if was_a_look and not (is_alone or self._follows_a_look or self._is_epoch_stated):
            self.upcoming = self._start
        self._deliveries, self._follows_a_look = 0, was_a_look
        if (epoch := self.link.set_by_user()) is not None:
            self.set_epoch(epoch)
        elif self.link.moves_on and self.link.epoch != self.upcoming.epoch:
            self.link.set(self.upcoming.epoch)
        self.link.take_note()
        start = self._start = self.delivered = self.upcoming
        self.seed.begin_pass(0 if self._is_epoch_stated else start.epoch, may_change=is_alone)
        self.upcoming, self._is_epoch_stated = Point(start.epoch + 1), False
        return start

    def state_dict(self) -> dict[str, Any]:
        state = {
            "version": _STATE_VERSION,
            "seed": self.seed.settle(),
            "seed_epoch": self.seed.first_epoch,
            "seed_is_common": self.seed.is_common or self.seed.agreed_in is not None,
            "length": self._length(),
            "source_epoch": self.link.known_epoch,
        }
        point = self.delivered
        if point.sampler_state is None:  # the epoch has not begun
            point = point._replace(sampler_state=sampler_states.save(self._options))
        return {key: value for key, value in (state | point._asdict()).items() if value is not None}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state.get("version") == 1:
            state = _from_version_1(state)
        if state.get("version") != _STATE_VERSION:
            raise ValueError(f"{state!r} is not from Loader.state_dict(), or is from a newer fastvision")
        point = Point(**{name: state.get(name) for name in Point._fields})  # type: ignore[arg-type]
        length = self._length()
        if length is not None and state.get("length", length) != length:
            raise ValueError(
                f"The state is of a dataset with {state['length']} samples, but this one has {length}, so its order "
                f"differs. Restore the dataset, or start an epoch afresh with set_epoch({point.epoch})."
            )
        self.seed.adopt(state["seed"], state["seed_epoch"])
        self.seed.is_common = state["seed_is_common"] or point.world_size == 1
        if not point.position:  # now, as the sampler's `set_epoch` may seed its generators again
            sampler_states.restore(self._options, point.sampler_state)
            point = point._replace(sampler_state=None)
        if self.link.moves_on:
            self.link.set(point.epoch)
        elif point.position and "source_epoch" in state:
            self.link.set(state["source_epoch"])
        self.link.take_note()
        self.delivered = self.upcoming = point
        self._is_epoch_stated = True

    def note_start(self, start: Point) -> None:
        """What `begin_pass` gave, completed. A pass that was only a look is repeated from it."""
        self._start = self.delivered = start

    def note_delivery(self, start: Point, position: int) -> None:
        self.delivered = start._replace(position=position)
        self._deliveries += 1

    def end_pass(self, start: Point) -> None:
        self.delivered = Point(start.epoch + 1, world_size=start.world_size)

    def _length(self) -> int | None:
        """Ranks that each have their own part may differ in it, and one state serves them all."""
        options = self._options
        has_own_dataset = options.shards_itself and options.index_source is None
        return None if has_own_dataset else length_of(options.dataset)


def _from_version_1(state: Mapping[str, Any]) -> dict[str, Any]:
    additions = {"seed_epoch": 0, "seed_is_common": True, "source_epoch": state["epoch"], "seeds_each_sample": True}
    return {**state, **additions, "version": _STATE_VERSION}
