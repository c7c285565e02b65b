"""Giving each sample its own randomness, whichever generators the pipeline draws from."""

import pickle
import random
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, Literal

import numpy as np
import xxhash

from fastvision import randomness
from fastvision.frameworks import loaded, require
from fastvision.loaders import inspection
from fastvision.loaders.generators import PrivateStates, as_generator, reseed, restored, state_of
from fastvision.loaders.reachable import reachable
from fastvision.randomness import derive_seed

# What a dataset may draw from: a sample's keyed generator alone, torch's global one too, or anything.
GeneratorUse = Literal["keyed", "torch", "any"]


class HeldGenerators:
    """The generators that some objects hold. Those in the same state were meant to draw alike, and go on doing so."""

    def __init__(self, generators: Sequence[Any]) -> None:
        self.generators = generators
        self.borrowed = PrivateStates(generators)
        self._states = [xxhash.xxh3_64_intdigest(pickle.dumps(state_of(each))) >> 1 for each in generators]
        self._groups = [self._states.index(state) for state in self._states]

    def seed(self, seed: int) -> None:
        for generator, group in zip(self.generators, self._groups, strict=True):
            reseed(generator, derive_seed(seed, group))

    def seed_from_own_states(self, epoch: int) -> None:
        """Ranks whose generators were alike stay alike, and others stay different."""
        for generator, state in zip(self.generators, self._states, strict=True):
            reseed(generator, derive_seed(state, epoch))


def generators_in(*roots: Any) -> list[tuple[Any, Any]]:
    """Each generator besides the global ones, and the object that holds it."""
    torch = loaded("torch")
    global_ones = [random.random.__self__, np.random.rand.__self__, np.random.get_bit_generator()]  # type: ignore[attr-defined]
    skipped = {id(each) for each in [*global_ones, torch and torch.default_generator]}
    found = []
    for value, holder in reachable(*roots):
        generator = as_generator(value)
        if generator is not None and id(generator) not in skipped:
            skipped.add(id(generator))
            found.append((generator, holder))
    return found


class Seeder:
    """For one worker. `end_batch` puts the generators that the dataset holds back as they were."""

    def __init__(
        self, dataset: Any, use: GeneratorUse, collate_fn: Any, seed_thread: Callable[[int], object] | None = None
    ) -> None:
        """`seed_thread` takes the place of seeding the global generators, for a worker that shares them."""
        self._dataset, self._use, self._collate_fn = dataset, use, collate_fn
        self._seed_globals = seed_thread or randomness.begin_sample_on_globals
        self._seed_torch = seed_thread or (require("torch").default_generator.manual_seed if use == "torch" else None)
        self._has_parts = use == "any" and len(inspection.parts_of(dataset)) > 1
        self._held: dict[int, HeldGenerators] = {}
        self._borrowed: set[int] = set()
        self._loans = ExitStack()

    def begin_sample(self, seed: int, index: Any) -> None:
        if self._use == "any":
            self._seed_globals(seed)
            self._seed_held(inspection.part_with(self._dataset, index) if self._has_parts else self._dataset, seed)
            return
        if self._use == "torch" and self._seed_torch:
            self._seed_torch(seed)
        randomness.begin_sample(seed)

    def begin_batch_read(self, seed: int) -> None:
        self._seed_globals(seed)
        self._seed_held(self._dataset, seed)

    def begin_collation(self, seed: int) -> None:
        if self._collate_fn:
            self._seed_globals(seed)
            self._seed_held(self._collate_fn, seed)

    def end_batch(self) -> None:
        self._loans.close()
        self._borrowed.clear()

    def _seed_held(self, root: Any, seed: int) -> None:
        held = self._held.get(id(root))
        if held is None:
            held = self._held[id(root)] = self._find(root)
        if held.generators:
            if id(root) not in self._borrowed:
                self._borrowed.add(id(root))
                self._loans.enter_context(restored(held.generators))
            held.seed(seed)

    def _find(self, root: Any) -> HeldGenerators:
        self.end_batch()  # so that generators which parts share are seen in their own states
        return HeldGenerators([generator for generator, _ in generators_in(root)])
