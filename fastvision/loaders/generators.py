"""Borrowing the program's random generators, so that it does not notice."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from fastvision.frameworks import loaded


def global_generators() -> list[Any]:
    torch = loaded("torch")
    return [random, np.random, torch.default_generator] if torch else [random, np.random]


def as_generator(value: Any) -> Any:
    """What has the state, if the value is one of Python's, NumPy's or torch's generators on the CPU. Otherwise None."""
    kind = type(value)
    if issubclass(kind, np.random.Generator):
        return value.bit_generator
    if issubclass(kind, np.random.RandomState):
        return value if value.get_state(legacy=False)["bit_generator"] == "MT19937" else None
    if issubclass(kind, random.Random):
        return None if issubclass(kind, random.SystemRandom) else value
    torch = loaded("torch")
    return value if torch and kind is torch.Generator and value.device.type == "cpu" else None


def state_of(generator: Any) -> Any:
    """Of one of Python's, NumPy's or torch's generators. Equal states pickle alike."""
    if isinstance(generator, np.random.BitGenerator):
        return generator.state
    if generator is random or isinstance(generator, random.Random):
        return generator.getstate()
    if generator is np.random or isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.get_state().numpy()


def set_state(generator: Any, state: Any) -> None:
    """Takes what `state_of` gave, also with lists for its arrays and tuples."""
    if isinstance(generator, np.random.BitGenerator):
        generator.state = state
    elif generator is random or isinstance(generator, random.Random):
        version, words, next_gauss = state
        generator.setstate((version, tuple(words), next_gauss))
    elif generator is np.random or isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        generator.set_state(loaded("torch").from_numpy(np.asarray(state, np.uint8)))


def reseed(generator: Any, seed: int) -> None:
    if isinstance(generator, np.random.BitGenerator):
        generator.state = type(generator)(seed).state
    elif isinstance(generator, random.Random):
        generator.seed(seed)
    elif isinstance(generator, np.random.RandomState):
        generator.seed(seed & 0xFFFFFFFF)
    else:
        generator.manual_seed(seed)


@contextmanager
def restored(generators: Sequence[Any]) -> Iterator[None]:
    """Afterwards the generators are as they were."""
    states = [state_of(generator) for generator in generators]
    try:
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            set_state(generator, state)


class PrivateStates:
    """Inside `with`, the generators go on from where the last `with` left them. Outside, they are as they were."""

    def __init__(self, generators: Sequence[Any]) -> None:
        self._generators = generators
        self._put_aside: list[Any] | None = None

    def __enter__(self) -> None:
        self._swap()

    def __exit__(self, *_: object) -> None:
        self._swap()

    def _swap(self) -> None:
        current = [state_of(generator) for generator in self._generators]
        for generator, state in zip(self._generators, self._put_aside or (), strict=False):
            set_state(generator, state)
        self._put_aside = current
