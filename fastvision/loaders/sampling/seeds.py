"""Where a loader's seed comes from: its arguments, the program's generator, a saved state, or rank 0."""

from itertools import count
from typing import Any, ClassVar

import xxhash

from fastvision import randomness
from fastvision.frameworks import loaded, require

_clock = count()


class Seed:
    """With the epoch, it decides the order and each sample's randomness.

    It is drawn when the loader is made, so that loading leaves the program's generator alone. A program that seeds
    itself only afterwards still decides it, as under DataLoader.
    """

    # Loaders that took their seed from one state of the program's generator: that state, and when each draw did.
    _late: ClassVar[dict[int, dict[int, int]]] = {}

    def __init__(self, seed: int | None, generator: Any) -> None:
        self.is_common = seed is not None  # whether all ranks can be taken to have it
        self.first_epoch = 0  # the one that it was drawn for
        self.agreed_in: bytes | None = None  # the job whose ranks have agreed on it
        self._generator: Any = generator if seed is None else None
        self._left_generator_at: int | None = None
        self._is_settled = seed is not None
        self._is_for_next_pass = False
        if seed is None:
            seed = randomness.global_seed() if generator is None else 0
        self._value = int(seed) % 2**63
        torch = loaded("torch")
        self._made_at, self._program_seed = next(_clock), torch.initial_seed() if torch else None

    def __getstate__(self) -> dict[str, Any]:
        self.settle()  # so that a copy in another process has the same
        return vars(self)

    def settle(self) -> int:
        """The seed, which from now on no longer follows the program's."""
        if not self._is_settled:
            self._is_settled = self._is_for_next_pass = True
            if self._generator is not None:
                self._value = self._consume_generator()
            elif self._was_program_reseeded():
                self._value = self._late_seed()
        return self._value

    def adopt(self, value: int, first_epoch: int) -> None:
        self._value, self.first_epoch = value, first_epoch
        self._is_settled = self._is_for_next_pass = True
        if self._generator is not None:
            self._left_generator_at = _digest(self._generator)

    def begin_pass(self, first_epoch: int, may_change: bool) -> None:
        """Consumes `generator=`. If the program has used or seeded that since the last pass, it decides anew."""
        self.settle()
        if self._generator is not None and not self._is_for_next_pass:
            was_touched = _digest(self._generator) != self._left_generator_at
            drawn = self._consume_generator()
            if was_touched and may_change:
                self._value, self.first_epoch = drawn, first_epoch
        self._is_for_next_pass = False

    def _consume_generator(self) -> int:
        torch = require("torch")
        drawn = torch.empty((), dtype=torch.int64, device=self._generator.device).random_(generator=self._generator)
        self._left_generator_at = _digest(self._generator)
        return int(drawn)

    def _was_program_reseeded(self) -> bool:
        if self._program_seed is None:
            return False
        torch = require("torch")
        just_seeded = torch.Generator().manual_seed(self._program_seed)
        return torch.initial_seed() != self._program_seed or _digest(torch.default_generator) == _digest(just_seeded)

    def _late_seed(self) -> int:
        """From the program's generator without drawing. Loaders that waited side by side still get different ones."""
        state = _digest(require("torch").default_generator)
        earlier = Seed._late.get(state, {})
        others = [drawn for drawn, taken_at in earlier.items() if taken_at > self._made_at]
        Seed._late = {state: earlier | {self._value: next(_clock)}}
        return randomness.derive_seed(state, [*others, self._value].index(self._value))


def _digest(generator: Any) -> int:
    return xxhash.xxh3_64_intdigest(generator.get_state().numpy()) >> 1
