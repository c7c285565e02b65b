"""The steps that one rank takes in each epoch."""

import copy
import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Literal, NamedTuple

from fastvision.loaders.inspection import length_of
from fastvision.loaders.options import SamplingOptions
from fastvision.loaders.sampling import order, sampler_states, samplers, sharding
from fastvision.loaders.sampling.agreement import Ranks
from fastvision.loaders.sampling.progress import Point, Progress
from fastvision.loaders.sampling.sharding import ALONE, Sharding
from fastvision.randomness import derive_seed
from fastvision.ranks import RankInfo

Deal = Literal["samples", "parts", "batches"]

_ORDER, _SAMPLES = range(2)  # uses of an epoch's seed
_COMMON_SEED = 0  # for what must be the same on ranks that cannot agree


class Epoch(NamedTuple):
    """What one pass is to load."""

    start: Point
    sharding: Sharding
    seed: int  # of its samples
    steps: Iterator[order.Step]  # none for a stream
    ranks: Ranks | None


@dataclass(frozen=True)
class Schedule:
    """`trainer_place` and `deal` are set in the view of a trainer; see `Loader.for_rank`."""

    options: SamplingOptions
    progress: Progress
    trainer_place: RankInfo | None = None
    deal: Deal = "samples"

    def for_rank(self, place: RankInfo, deal: Deal) -> "Schedule":
        options = self.options
        if deal != "samples" and place.world_size > 1 and sharding.has_own_part(options):
            if deal == "parts":
                raise ValueError(
                    "Each batch is divided among the ranks: leave out shards_itself and DistributedSampler"
                )
            deal = "samples"
        if deal != "samples" and options.is_iterable:
            deal = "samples"
        elif deal == "batches":
            sharding.decide(options, place)  # raises for a sampler that may have divided the samples already
        self.progress.seed.settle()
        return Schedule(options, self.progress, place, deal)

    def detached(self) -> "Schedule":
        """A copy whose passes use up no epoch of this one."""
        self._meet_ranks(0)  # now, as a copy's agreement would not count for the original
        progress = copy.copy(self.progress)
        progress.seed, progress.link = copy.deepcopy(progress.seed), copy.copy(progress.link)
        return replace(self, progress=progress)

    def with_all_samples(self) -> "Schedule":
        return replace(self, options=replace(self.options, drop_last=False))

    def preview(self) -> Iterator[order.Step]:
        """The steps of the next pass."""
        return self.detached().begin(0).steps

    def sharding(self) -> Sharding:
        """Decided late, as a loader is usually made before its process joins a job."""
        if self.deal != "samples":
            return Sharding(ALONE, ALONE)
        return sharding.decide(self.options, self.trainer_place)

    def dealt_among(self) -> RankInfo:
        """For lengths, which must not raise: until sharding is settled they are DataLoader's."""
        return ALONE if sharding.doubt(self.options, self.trainer_place) else self.sharding().dealt

    def sample_count(self) -> int:
        """On this rank."""
        rank, world_size = self.dealt_among()
        source = self.options.dataset if self.options.sampler is None else self.options.sampler
        return len(range(rank, len(source), world_size))  # type: ignore[arg-type]

    def step_count(self) -> int:
        options, place = self.options, self.dealt_among()
        draws = self._draw_count()
        if options.batch_size is not None:
            steps = order.step_count(draws, options.batch_size, place.world_size, options.drop_last)
        elif not options.is_batched and self._needs_all():
            steps = len(range(place.rank, draws, place.world_size))
        elif self._drops_last() or not options.is_batched:
            steps = draws // place.world_size
        else:
            steps = math.ceil(draws / place.world_size)
        if self.deal == "batches" and self.trainer_place:
            return len(range(self.trainer_place.rank, steps, self.trainer_place.world_size))
        return steps

    def is_sized(self) -> bool:
        source = self.options.index_source
        return length_of(self.options.dataset if source is None else source) is not None

    def begin(self, timeout: float) -> Epoch:
        """Uses up an epoch."""
        shards, seed = self.sharding(), self.progress.seed
        self._check_enough(shards.dealt.world_size)
        ranks = self._meet_ranks(timeout)
        saved = self.progress.begin_pass(is_alone=self._sharing().world_size == 1)
        sampler_states.restore(self.options, saved.sampler_state)
        is_common = bool(shards.dealt.world_size == 1 or ranks or self.trainer_place or seed.is_common)
        start = self._start(saved, shards, is_common)
        self.progress.note_start(start)
        number = start.epoch - seed.first_epoch
        if self.options.is_iterable:
            stream_seed = derive_seed(seed.settle() if is_common else _COMMON_SEED, number, _SAMPLES)
            return Epoch(start, shards, stream_seed, iter(()), ranks)
        # Positions count a rank's own samples if they came divided, so there the rank has to tell them apart.
        sample_seed = derive_seed(seed.settle(), number, _SAMPLES, shards.job.rank - shards.dealt.rank)
        has_moved = start.position > 0 and saved.world_size != shards.job.world_size and not self.options.drop_last
        draws = self._draws(start, number, shards, is_common)
        steps = self._dealt(draws, start.position, shards.dealt, has_moved or self._needs_all())
        return Epoch(start, shards, sample_seed, self._trainers_share(steps), ranks)

    def _start(self, saved: Point, shards: Sharding, is_common: bool) -> Point:
        """The point to start from, in the terms of these ranks."""
        world_size, position = shards.job.world_size, saved.position
        if position and saved.world_size not in (None, world_size) and sharding.has_own_part(self.options):
            if not samplers.is_distributed(self.options.index_source):
                raise ValueError(
                    f"The state is from the middle of an epoch on {saved.world_size} ranks, each with its own part of "
                    f"the samples. Resume on as many, or start the epoch afresh with set_epoch({saved.epoch}, 0)."
                )
            position = position * (saved.world_size or 1) // world_size
        generator = samplers.generator_of(self.options.index_source)
        is_ours_to_shuffle = self.options.shuffle or (samplers.is_random(self.options.index_source) and not generator)
        shuffled_shards = shards.dealt.world_size if is_ours_to_shuffle and not is_common else None
        return saved._replace(
            position=position,
            world_size=world_size,
            shuffled_shards=saved.shuffled_shards if position and saved.world_size else shuffled_shards,
            sampler_state=sampler_states.save(self.options),
            seeds_each_sample=(self.options.is_iterable and position and saved.seeds_each_sample) or None,
        )

    def _draws(self, start: Point, number: int, shards: Sharding, is_common: bool) -> Iterable[Any]:
        options, source = self.options, self.options.index_source
        own_seed = derive_seed(self.progress.seed.settle(), number, _ORDER)
        is_own = not start.shuffled_shards and (is_common or options.shuffle or samplers.is_random(source))
        seed = own_seed if is_own else derive_seed(_COMMON_SEED, number, _ORDER)
        draws: Iterable[Any]
        if source is None:
            draws = order.shuffled(len(options.dataset), seed) if options.shuffle else range(len(options.dataset))
        elif shards.is_already_divided or samplers.is_sequential(source) or samplers.generator_of(source):
            draws = source  # which may rely on how the program seeded each rank
        elif samplers.is_random(source):
            draws = samplers.seeded_draws(source, seed, samplers.DRAWS_FOR_A_SEED)
        else:
            draws = samplers.seeded_draws(source, seed, options.batch_size or 1)
        return order.shuffled_within_shards(draws, own_seed, start.shuffled_shards) if start.shuffled_shards else draws

    def _dealt(self, draws: Iterable[Any], start: int, place: RankInfo, needs_all: bool) -> Iterator[order.Step]:
        options = self.options
        if options.batch_sampler is not None:
            return order.deal_batches(draws, start, place, self._drops_last())
        if options.batch_size is not None:
            return order.SampleDealer(draws, start, options.batch_size, place, options.drop_last, needs_all)
        # Without batches nothing can be joined or empty, so some ranks take a step less.
        steps = order.deal_batches(([draw] for draw in draws), start, place, drop_last=not needs_all)
        return (step for step in steps if not step.is_empty)

    def _trainers_share(self, steps: Iterator[order.Step]) -> Iterator[order.Step]:
        place = self.trainer_place
        if place and self.deal == "parts":
            return (order.part_of(step, place) for step in steps)
        return islice(steps, place.rank, None, place.world_size) if place and self.deal == "batches" else steps

    def _sharing(self) -> RankInfo:
        """Among the ranks that read this loader."""
        return self.sharding().job if self.deal == "samples" else self.trainer_place or ALONE

    def _meet_ranks(self, timeout: float) -> Ranks | None:
        """Takes rank 0's seed, and the states of its sampler's generators, once in a job."""
        ranks, seed = Ranks.joined(self._sharing(), self.options.origin, timeout), self.progress.seed
        if ranks and not self.sharding().is_already_divided and seed.agreed_in != (job := ranks.job_id()):
            samples = sharding.samples_digest(self.options)
            own = json.dumps([samples, seed.settle(), seed.first_epoch, sampler_states.save(self.options)])
            their_samples, value, first_epoch, sampler_state = json.loads(ranks.broadcast(own))
            if their_samples != samples:
                raise ValueError(
                    "The loader divides its samples among the ranks, but this rank has other ones than rank 0. Give "
                    "all ranks the same dataset and split, or pass shards_itself=True if each has its own part."
                )
            seed.adopt(value, first_epoch)
            seed.agreed_in = job
            sampler_states.restore(self.options, sampler_state)
        return ranks

    def _needs_all(self) -> bool:
        return not self.options.shuffle and not self.options.drop_last

    def _drops_last(self) -> bool:
        return bool(self.options.drop_last or getattr(self.options.batch_sampler, "drop_last", False))

    def _draw_count(self) -> int:
        source = self.options.index_source
        return len(self.options.dataset if source is None else source)  # type: ignore[arg-type]

    def _check_enough(self, world_size: int) -> None:
        options = self.options
        if world_size == 1 or options.is_iterable or options.batch_sampler is not None or not self.is_sized():
            return
        needed = world_size * ((options.batch_size or 1) if options.drop_last else 1)
        if self._draw_count() < needed:
            remedy = "fewer processes, a smaller batch or drop_last=False" if options.drop_last else "fewer processes"
            raise ValueError(
                f"{self._draw_count()} samples are too few for {world_size} ranks, which need {needed}. Use {remedy}."
            )
