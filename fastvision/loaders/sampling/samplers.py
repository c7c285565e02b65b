"""Users' samplers: what is known of torch's own, and how any other is read. A subclass may do anything."""

from collections.abc import Iterable, Iterator
from itertools import count, islice
from typing import Any

from fastvision.loaders.generators import PrivateStates, global_generators
from fastvision.loaders.inspection import is_torchs
from fastvision.randomness import derive_seed, seed_globals

DRAWS_FOR_A_SEED = 1024  # stored states rely on it


def innermost(sampler: Any) -> Any:
    """The sampler inside torch's BatchSampler, or else the sampler itself."""
    return innermost(sampler.sampler) if is_torchs(sampler, "BatchSampler") else sampler


def is_random(sampler: Any) -> bool:
    return is_torchs(innermost(sampler), "RandomSampler", "SubsetRandomSampler", "WeightedRandomSampler")


def is_sequential(sampler: Any) -> bool:
    return is_torchs(innermost(sampler), "SequentialSampler")


def is_distributed(sampler: Any) -> bool:
    return is_torchs(innermost(sampler), "DistributedSampler")


def generator_of(sampler: Any) -> Any:
    """The torch.Generator of one of torch's samplers, if it was given one."""
    return innermost(sampler).generator if is_random(sampler) else None


def seeded_draws(sampler: Iterable[Any], seed: int, at_a_time: int) -> Iterator[Any]:
    """The sampler's sequence with the global generators seeded, so that it is the same on every rank and on resuming.

    It is read `at_a_time`, as a sampler may be endless, or depend on what the program does with earlier batches.
    """
    borrowed = PrivateStates(global_generators())
    with borrowed:
        seed_globals(seed)
        draws = iter(sampler)
    for part in count():
        for done in range(0, DRAWS_FOR_A_SEED, at_a_time):
            wanted = min(at_a_time, DRAWS_FOR_A_SEED - done)
            with borrowed:
                if not done:
                    seed_globals(derive_seed(seed, part))
                # Batch samplers often yield one list again and again.
                drawn = [list(draw) if isinstance(draw, list) else draw for draw in islice(draws, wanted)]
            yield from drawn
            if len(drawn) < wanted:
                return
