"""Keeping a deterministic dataset's samples, in memory that workers share."""

import pickle
import random
from typing import Any

import numpy as np
import xxhash

from fastvision import randomness
from fastvision.frameworks import loaded
from fastvision.image.arena import Arena
from fastvision.loaders import pickling, pipeline


class Cached:
    """Where the pipeline allows, it keeps 8-bit pixels, a quarter of the floats. When it is full it keeps no more."""

    def __init__(self, dataset: Any, arena: Arena, owns_globals: bool) -> None:
        self._arena, self._owns_globals = arena, owns_globals
        # Samples from before a change of transform are not found again.
        names = "transform", "target_transform", "transforms"
        steps = [getattr(part, name, None) for part in pipeline.parts_of(dataset) for name in names]
        self._version = xxhash.xxh3_64_intdigest(repr(steps).encode())
        self._dataset, self._ending = pipeline.without_ending(dataset)

    def __getitem__(self, index: Any) -> Any:
        key = xxhash.xxh3_128_digest(
            pickle.dumps(index.__index__() if hasattr(index, "__index__") else index), self._version
        )
        stored = self._arena.find(key)
        if stored is None:
            before = self._random_state()
            sample = self._dataset[index]
            if self._random_state() != before:
                raise ValueError("cache_mb would freeze this dataset's random transforms. Use it for validation only.")
            self._arena.add(key, pickling.dumps(sample))
        else:
            sample = pickle.loads(stored)
        return (self._ending(sample[0]), *sample[1:]) if self._ending else sample

    def _random_state(self) -> tuple[Any, ...]:
        draws = randomness.generator().draws, randomness.generator().has_seeded_torch
        if not self._owns_globals:
            return draws
        torch = loaded("torch")
        numpy_state: Any = np.random.get_state()
        return draws, random.getstate(), numpy_state[2], torch and torch.get_rng_state().numpy().tobytes()
