"""Seeding code that draws from the global generators, without the program noticing."""

import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count, islice
from typing import Any

import numpy as np

from fastvision.frameworks import loaded
from fastvision.randomness import begin_sample, derive_seed


def seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed & 0xFFFFFFFF)
    if torch := loaded("torch"):
        torch.default_generator.manual_seed(seed)


def seed_sample_and_globals(seed: int) -> None:
    begin_sample(seed)
    seed_globals(seed)


@contextmanager
def borrowed_globals(seed: int) -> Iterator[None]:
    torch = loaded("torch")
    python_state, numpy_state, torch_state = random.getstate(), np.random.get_state(), torch and torch.get_rng_state()
    seed_globals(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        if torch:
            torch.set_rng_state(torch_state)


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
