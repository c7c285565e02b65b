"""Where transforms get their random numbers.

In a Loader each sample has a generator of its own. Elsewhere the numbers follow `torch.manual_seed` and DataLoader's
worker seeds if torch is loaded, and `random.seed` if not.
"""

import functools
import os
import random
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import xxhash

from fastvision.frameworks import loaded
from fastvision.ranks import current_place


class Generator(random.Random):
    """Hashes a counter. Seeding the standard generator takes 5 us, longer than many transforms."""

    has_seeded_torch = False

    def __init__(self, seed: int) -> None:
        self.first_seed, self._key, self.draws = seed, seed.to_bytes(8, "little"), 0

    def getrandbits(self, k: int, /) -> int:
        """At most 64."""
        self.draws += 1
        return xxhash.xxh3_64_intdigest(self._key, self.draws) >> (64 - k)

    def random(self) -> float:
        self.draws += 1
        return (xxhash.xxh3_64_intdigest(self._key, self.draws) >> 11) * 2.0**-53

    def up_to(self, highest: int) -> int:
        """Uniform from 0 to `highest`, both included."""
        return self.getrandbits(64) * (highest + 1) >> 64

    def for_arrays(self) -> np.random.Generator:
        return np.random.Generator(np.random.SFC64(self.getrandbits(64)))


class _Current(threading.local):
    sample: Generator | None = None
    has_seeded_globals = False  # for a sample, so that they already tell the ranks apart
    slot: Any = None  # one number, which torch draws into through `tensor`
    tensor: Any = None


_current = _Current()


def derive_seed(*numbers: int) -> int:
    """63 well-mixed bits. A sum would not do: seed 1 in epoch 0 must differ from seed 0 in epoch 1."""
    return xxhash.xxh3_64_intdigest(struct.pack(f"<{len(numbers)}q", *numbers)) >> 1


def begin_sample(seed: int) -> None:
    """From now on this thread draws from a generator with this seed."""
    _current.sample, _current.has_seeded_globals = Generator(seed), False


def begin_sample_on_globals(seed: int) -> None:
    """Seeds the global generators, and transforms draw from them: users' code may rewind them to repeat a draw."""
    _current.sample, _current.has_seeded_globals = None, True
    seed_globals(seed)


def seed_globals(seed: int) -> None:
    """Seeds the generators of `random`, `numpy.random` and, if it is loaded, torch on the CPU."""
    random.seed(seed)
    np.random.seed(seed & 0xFFFFFFFF)
    if torch := loaded("torch"):
        torch.default_generator.manual_seed(seed)


@contextmanager
def borrowed_globals(seed: int) -> Iterator[None]:
    """Seeds the global generators, and afterwards puts their states back."""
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


@contextmanager
def samples() -> Iterator[None]:
    """For a thread that is borrowed to load samples."""
    before = _current.sample, _current.has_seeded_globals
    try:
        yield
    finally:
        _current.sample, _current.has_seeded_globals = before


def global_seed() -> int:
    """One draw from the program's own generator."""
    torch = loaded("torch")
    if not torch:
        return random.getrandbits(63)
    if _current.slot is None:
        _current.slot = np.zeros(1, np.int64)
        with torch.inference_mode(False):
            _current.tensor = torch.from_numpy(_current.slot)
    _current.tensor.random_()
    return _current.slot.item()


@functools.lru_cache(maxsize=1)
def _rank_mask(pid: int, process_group: object) -> int:
    """The arguments say when the rank may have changed; looking it up takes longer than a flip."""
    return derive_seed(current_place().rank)


def generator() -> Generator:
    """The generator for one transform's draws."""
    if sample := _current.sample:
        return sample
    if _current.has_seeded_globals:
        return Generator(global_seed())
    # The rank is mixed in because ranks usually share one `manual_seed`, and would repeat each other's augmentations.
    seed, distributed = global_seed(), loaded("torch.distributed.distributed_c10d")
    return Generator(seed ^ _rank_mask(os.getpid(), distributed and id(distributed.GroupMember.WORLD)))
