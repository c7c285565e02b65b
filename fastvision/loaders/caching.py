"""Keeping a deterministic dataset's samples, in memory that workers share."""

import pickle
from collections.abc import Callable
from typing import Any

import xxhash

from fastvision import randomness
from fastvision.image.arena import Arena
from fastvision.image.arrays import DeferredTensor
from fastvision.loaders.batching import pickling
from fastvision.loaders.generators import global_generators, state_of


class FrozenRandomnessError(ValueError):
    """No bad file, so `on_error` does not cover it."""


class SampleCache:
    """Where the pipeline allows, it keeps 8-bit pixels, a quarter of the floats. When it is full it keeps no more."""

    def __init__(self, arena: Arena, is_foreign: bool, watches_globals: bool) -> None:
        self._arena, self._is_foreign, self._watches_globals = arena, is_foreign, watches_globals
        self._is_full = False

    def get(self, index: Any, load: Callable[[Any], Any]) -> Any:
        key = xxhash.xxh3_128_digest(pickling.dumps(index, is_canonical=True))
        if (stored := self._arena.find(key)) is not None:
            return pickle.loads(stored)
        if self._is_full:
            return load(index)
        before = self._global_states()
        sample = _rendered(load(index))
        content = pickling.dumps(sample, is_canonical=True)
        is_random = randomness.has_drawn() or self._global_states() != before
        # Users' code may have any source of randomness, which only a second result can show.
        if is_random or (self._is_foreign and pickling.dumps(_rendered(load(index)), is_canonical=True) != content):
            raise FrozenRandomnessError(
                f"cache_mb would freeze this dataset's random transforms: sample {index!r} is not the same each time. "
                "Use it for validation only."
            )
        self._is_full = not self._arena.add(key, content)
        return sample

    def _global_states(self) -> bytes:
        return pickle.dumps([state_of(each) for each in global_generators()]) if self._watches_globals else b""


def _rendered(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_rendered, value))
    if type(value) is dict:
        return {key: _rendered(part) for key, part in value.items()}
    return value.held() if type(value) is DeferredTensor else value
