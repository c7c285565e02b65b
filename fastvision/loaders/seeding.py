"""Seeding code that draws from the global generators, without the program noticing."""

from collections.abc import Iterable, Iterator
from itertools import count, islice
from typing import Any

from fastvision.randomness import borrowed_globals, derive_seed


def seeded_draws(sampler: Iterable[Any], seed: int) -> Iterator[Any]:
    """The sampler's sequence, the same on every rank and on resuming. Read in parts, as a sampler may be endless."""
    with borrowed_globals(seed):
        draws = iter(sampler)
    for part in count():
        with borrowed_globals(derive_seed(seed, part)):
            # Batch samplers often yield one list again and again.
            drawn = [list(draw) if isinstance(draw, list) else draw for draw in islice(draws, 1024)]
        if not drawn:
            return
        yield from drawn
