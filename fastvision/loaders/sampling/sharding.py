"""Whether the loader divides its samples among the ranks. It does so only where it knows, or was told."""

from typing import NamedTuple

import numpy as np
import xxhash

from fastvision.loaders.inspection import is_torchs, length_of
from fastvision.loaders.options import SamplingOptions
from fastvision.loaders.sampling import samplers
from fastvision.ranks import RankInfo, current_place

ALONE = RankInfo(0, 1)

_CHOICES = """Say what you mean, with one of these arguments of Loader:
  shards_itself=False             every rank has the same samples: divide them among the ranks
  rank={rank}, world_size={world_size:<13}the same, with the ranks named
  shards_itself=True              this rank already has only its own part: do not divide it again
  rank=0, world_size=1            load everything in this process, as for evaluation on one rank"""


class Sharding(NamedTuple):
    job: RankInfo  # among the ranks
    dealt: RankInfo  # among those that the loader divides its samples for

    @property
    def is_already_divided(self) -> bool:
        return self.dealt.world_size < self.job.world_size


def has_own_part(options: SamplingOptions) -> bool:
    """Whether the dataset or sampler is known to give this rank's samples only."""
    return bool(options.shards_itself) or samplers.is_distributed(options.index_source)


def samples_digest(options: SamplingOptions) -> list[int]:
    """Differs between ranks that visibly have different samples."""
    dataset, sampler = options.dataset, samplers.innermost(options.index_source)
    chosen = [each.indices for each in (dataset, sampler) if is_torchs(each, "Subset", "SubsetRandomSampler")]
    return [length_of(dataset) or 0, *(xxhash.xxh3_64_intdigest(np.asarray(each).tobytes()) for each in chosen)]


def decide(options: SamplingOptions, trainer_place: RankInfo | None) -> Sharding:
    """`trainer_place` is that of a trainer which reads the loader on all its ranks."""
    job = options.place or trainer_place or current_place()
    if job.world_size == 1 or has_own_part(options):
        return Sharding(job, ALONE)
    if reason := doubt(options, trainer_place):
        choices = _CHOICES.format(rank=job.rank, world_size=job.world_size)
        raise ValueError(f"This process is one of {job.world_size} ranks, and {reason}. {choices}")
    return Sharding(job, job)


def doubt(options: SamplingOptions, trainer_place: RankInfo | None) -> str | None:
    """Why only the user would know whether the samples are to be divided among several ranks."""
    source = options.index_source
    is_stated = options.place or options.shards_itself is not None
    if is_stated or options.shuffle or samplers.is_random(source) or samplers.is_distributed(source):
        return None
    if options.is_iterable:
        return f"the iterable dataset {type(options.dataset).__name__} may or may not divide itself among them"
    if source is not None and not samplers.is_sequential(source):
        return f"the sampler {type(samplers.innermost(source)).__name__} may or may not divide itself among them"
    return None if trainer_place else "an unshuffled loader may be running on all of them or on one alone"
