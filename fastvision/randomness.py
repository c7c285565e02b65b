"""Where transforms get their random numbers.

| Where | Source |
| --- | --- |
| A Loader whose pipeline is all ours | A generator for each sample, keyed by its position |
| Anywhere else, with torch loaded | torch's generator, in torchvision's own sequence |
| Outside a Loader, on several ranks | A keyed generator, seeded by torch's and by the rank |
| Without torch | A keyed generator, seeded by `random` |
"""

import functools
import os
import random
import struct
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
from xxhash import xxh3_64_intdigest

from fastvision.frameworks import loaded, require
from fastvision.ranks import current_place

if TYPE_CHECKING:
    import torch

__all__ = ["Generator", "derive_seed", "generator"]  # what users need; the rest is for loaders and trainers


class Generator(random.Random):
    """A `random.Random` that hashes a counter. Seeding the standard one takes longer than many transforms.

    Loader states hold only a seed. So the draws of each transform, and their order, are part of that format.

    Args:
        seed: A number from 0 to 2**64 - 1.
    """

    follows_torchvision = False  # whether transforms must draw in torchvision's order
    draws = 0

    def __init__(self, seed: int) -> None:
        self._key, self.draws = seed.to_bytes(8, "little"), 0

    def getrandbits(self, k: int, /) -> int:
        """A number of `k` random bits, at most 64."""
        self.draws += 1
        return xxh3_64_intdigest(self._key, self.draws) >> (64 - k)

    def random(self) -> float:
        """A uniform number from 0 up to, but not including, 1."""
        self.draws += 1
        return (xxh3_64_intdigest(self._key, self.draws) >> 11) * 2.0**-53

    def up_to(self, highest: int) -> int:
        """A uniform whole number from 0 to `highest`, both included."""
        self.draws += 1
        return xxh3_64_intdigest(self._key, self.draws) * (highest + 1) >> 64

    def chance(self, p: float, inclusive: bool = False) -> bool:
        """True with probability `p`: whether a uniform number is below it or, if `inclusive`, at most it."""
        return self.random() <= p if inclusive else self.random() < p

    def between(self, low: float, high: float) -> float:
        """A uniform number from `low` to `high`."""
        if low > high:
            raise _reversed_range(low, high)
        return low + (high - low) * self.random()

    def log_between(self, low: float, high: float) -> float:
        """A number from `low` to `high` whose logarithm is uniform."""
        if low > high:
            raise _reversed_range(low, high)
        return low * (high / low) ** self.random()

    def choose(self, count: int, weights: Sequence[float] | None) -> int:
        """A number below `count`, with these `weights` or else evenly."""
        return self.choices(range(count), weights)[0]

    def order(self, count: int) -> list[int]:
        """The numbers below `count`, shuffled."""
        return self.sample(range(count), count)

    def for_arrays(self) -> np.random.Generator:
        """A NumPy generator that one draw seeds, for noise."""
        return np.random.Generator(np.random.SFC64(self.getrandbits(64)))


def _reversed_range(low: float, high: float) -> RuntimeError:
    return RuntimeError(f"Cannot draw a number from {low} to {high}. Give each range as (min, max).")


class TorchGenerator(Generator):
    """Makes the very calls to torch, and to `random`, that torchvision makes, on tensors that it reuses.

    Args:
        source: torch's generator to draw from; None for its global one.
        python: What stands for the module `random`; None for the module itself.
    """

    follows_torchvision = True

    def __init__(self, source: "torch.Generator | None" = None, python: random.Random | None = None) -> None:
        self._torch, self.source = require("torch"), source
        self._python: Any = python or random
        self._default_dtype = self._torch.get_default_dtype
        self._whole = self._sampler(self._torch.int64, "random_")
        self._uniforms: dict[Any, Callable[..., Any]] = {}

    def _sampler(self, dtype: Any, method: str) -> Callable[..., Any]:
        """A method that draws into a tensor of one number, and returns it."""
        with self._torch.inference_mode(False):
            sampler = getattr(self._torch.empty(1, dtype=dtype, device="cpu"), method)
        return sampler if self.source is None else functools.partial(sampler, generator=self.source)

    def _uniform(self) -> Callable[..., Any]:
        """For torch's default type, which decides how many bits a draw takes."""
        dtype = self._default_dtype()
        return self._uniforms.get(dtype) or self._uniforms.setdefault(dtype, self._sampler(dtype, "uniform_"))

    def getrandbits(self, k: int, /) -> int:
        """A number of `k` random bits, at most 64."""
        return (self._whole(-(2**63), None).item() + 2**63) >> (64 - k)

    def random(self) -> float:
        """As `torch.rand(1)`."""
        return self._uniform()().item()

    def up_to(self, highest: int) -> int:
        """As `torch.randint(highest + 1)`."""
        return self._whole(highest + 1).item()

    def chance(self, p: float, inclusive: bool = False) -> bool:
        """As `torch.rand(1) < p` or, if `inclusive`, `<= p`."""
        tensor = self._uniform()()
        distance = p - tensor.item()
        if -0.004 < distance < 0.004:  # torch rounds `p` to the tensor's type first, which may be bfloat16
            return bool(tensor <= p if inclusive else tensor < p)
        return distance > 0

    def between(self, low: float, high: float) -> float:
        """As `torch.empty(1).uniform_(low, high)`."""
        if low > high:
            raise _reversed_range(low, high)
        return self._uniform()(low, high).item()

    def log_between(self, low: float, high: float) -> float:
        """As torch's exponential of a uniform number between the logarithms of `low` and `high`."""
        if low > high:
            raise _reversed_range(low, high)
        return self._uniform()(*_logarithms(low, high, self._default_dtype())).exp_().item()

    def choose(self, count: int, weights: Sequence[float] | None) -> int:
        """As `random.choices` picks one of `count` with these `weights`."""
        return self._python.choices(range(count), weights)[0]

    def order(self, count: int) -> list[int]:
        """The numbers below `count`, as `random.shuffle` leaves them."""
        numbers = list(range(count))
        self._python.shuffle(numbers)
        return numbers

    def permutation(self, count: int) -> list[int]:
        """As `torch.randperm(count)`."""
        return self._torch.randperm(count, generator=self.source, device="cpu").tolist()

    def seed_for_others(self) -> int:
        """63 bits to seed another generator with, as `Tensor.random_()` draws them."""
        return self._whole().item()


@functools.lru_cache(maxsize=64)
def _logarithms(low: float, high: float, default_dtype: object) -> list[float]:
    return require("torch").tensor((low, high), device="cpu").log().tolist()


class _Thread(threading.local):
    keyed: Generator | None = None  # the current sample's
    is_in_loader = False  # then the seeds already tell the ranks apart
    own_python: random.Random | None = None  # these two stand in for the global generators
    own_torch: TorchGenerator | None = None
    own_seed = 0
    on_global_torch: TorchGenerator | None = None  # made once for each thread


_thread = _Thread()


def derive_seed(*numbers: int) -> int:
    """Mixes `numbers` into 63 bits. A sum would not do: seed 1 in epoch 0 must differ from seed 0 in epoch 1."""
    return xxh3_64_intdigest(struct.pack(f"<{len(numbers)}q", *numbers)) >> 1


def begin_sample(seed: int) -> None:
    """From now on this thread's v1 transforms draw from a keyed generator, and touch no global one.

    Args:
        seed: The sample's key.
    """
    _thread.keyed = Generator(seed)
    if _thread.own_python:
        _thread.own_python = _thread.own_torch = None


def begin_sample_on_globals(seed: int) -> None:
    """Seeds the global generators, and makes transforms draw from them as in a program of one process.

    Users' code may then rewind them to repeat a draw, also with a transform of torchvision's.

    Args:
        seed: The sample's key.
    """
    _thread.keyed = _thread.own_python = _thread.own_torch = None
    _thread.is_in_loader = True
    seed_globals(seed)


def begin_sample_on_own_generators(seed: int) -> "torch.Generator | None":
    """Like `begin_sample_on_globals`, with the same draws, but from generators that only this thread has.

    Args:
        seed: The sample's key.

    Returns:
        The generator that stands for torch's global one; None if torch is not loaded.
    """
    _thread.keyed, _thread.is_in_loader = None, True
    if _thread.own_python is None:
        _thread.own_python = random.Random()
    _thread.own_python.seed(seed)
    _thread.own_seed = seed
    source = torch_generator().source if loaded("torch") else None
    return None if source is None else source.manual_seed(seed)


def has_drawn() -> bool:
    """Whether the current sample has drawn from its keyed generator."""
    return _thread.keyed is not None and _thread.keyed.draws > 0


def seed_globals(seed: int) -> None:
    """Seeds the generators of `random`, `numpy.random` and, if it is loaded, torch on the CPU.

    Args:
        seed: A number from 0 to 2**63 - 1.
    """
    random.seed(seed)
    np.random.seed(seed & 0xFFFFFFFF)
    if torch := loaded("torch"):
        torch.default_generator.manual_seed(seed)


@contextmanager
def borrowed_globals(seed: int) -> Iterator[None]:
    """Seeds the global generators, and afterwards puts their states back.

    Args:
        seed: As for `seed_globals`.
    """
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
    """For a thread that is borrowed to load samples: afterwards its transforms draw from where they did before."""
    before = _thread.keyed, _thread.is_in_loader, _thread.own_python, _thread.own_torch
    try:
        yield
    finally:
        _thread.keyed, _thread.is_in_loader, _thread.own_python, _thread.own_torch = before


def global_seed() -> int:
    """One draw of 63 bits from the program's own generator: torch's if it is loaded, and `random` if not."""
    return torch_generator().seed_for_others() if loaded("torch") else (_thread.own_python or random).getrandbits(63)


def torch_generator() -> TorchGenerator:
    """Draws from torch's global generator, or from the one that stands for it in this thread. v2 always uses it."""
    if _thread.own_python is None:
        if _thread.on_global_torch is None:
            _thread.on_global_torch = TorchGenerator()
        return _thread.on_global_torch
    if _thread.own_torch is None:
        source = require("torch").Generator().manual_seed(_thread.own_seed)  # torch may be imported in mid-sample
        _thread.own_torch = TorchGenerator(source, _thread.own_python)
    return _thread.own_torch


@functools.lru_cache(maxsize=1)
def _rank_mask(process_group: int) -> int:
    """0 in a job of one process. Looking the rank up takes longer than a flip, so it is kept until it may change."""
    place = current_place()
    return derive_seed(place.rank) if place.world_size > 1 else 0


os.register_at_fork(after_in_child=_rank_mask.cache_clear)


def generator() -> Generator:
    """The generator for one transform's draws. Ask again for each image."""
    thread = _thread
    if thread.keyed is not None:
        return thread.keyed
    if not thread.is_in_loader:  # ranks usually share one `manual_seed`, and would repeat each other's augmentations
        members = getattr(sys.modules.get("torch.distributed.distributed_c10d"), "GroupMember", None)
        if mask := _rank_mask(id(members and members.WORLD)):
            return Generator(global_seed() ^ mask)
    if thread.own_python is None and thread.on_global_torch is not None:
        return thread.on_global_torch
    return torch_generator() if loaded("torch") else Generator(global_seed())
