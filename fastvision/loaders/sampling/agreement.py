"""What ranks settle through torch.distributed's store.

No collective is used: one could meet the model's own, and would block a rank 0 that looks at a batch alone.
"""

import logging
import os
import time
from typing import Any

from fastvision.frameworks import require
from fastvision.ranks import RankInfo, place_in_group

_WARN_SECONDS, _GIVE_UP_SECONDS = 120, 1800  # torch's process groups wait as long
_NO_BATCH = 1 << 32  # a vote counts 1, and this much more from a rank that has run out

logger = logging.getLogger("fastvision")


class Ranks:
    """The default process group, as one loader sees it."""

    def __init__(self, store: Any, place: RankInfo, loader_name: str, timeout: float) -> None:
        self._store, self._place, self._timeout = store, place, timeout or _GIVE_UP_SECONDS
        self._prefix = f"fastvision/{loader_name}"
        self._ballot: str | None = None
        self._votes = 0

    @classmethod
    def joined(cls, place: RankInfo, loader_name: str, timeout: float) -> "Ranks | None":
        """None unless `place` is this process's in a group. `loader_name` is the same on all ranks."""
        if place.world_size == 1 or place != place_in_group():
            return None
        distributed = require("torch.distributed")
        store = distributed.distributed_c10d._get_default_store()  # noqa: SLF001  # torch 2.8 has no public way to it
        return cls(store, place, loader_name, timeout)

    def job_id(self) -> bytes:
        """Tells this group from a later one of the same process."""
        return bytes(self._store.compare_set("fastvision/job", "", os.urandom(8).hex()))

    def broadcast(self, text: str) -> str:
        """Rank 0's text. Rank 0 never waits."""
        key = self._next_key("broadcast")
        if self._place.rank == 0:
            self._store.set(key, text)
        return self._awaited(key, "rank 0 to start this loader and share its seed").decode()

    def count_with_batch(self, has_batch: bool) -> int:
        """How many ranks have a batch for the next step."""
        self._ballot = self._ballot or self._next_key("steps")
        self._votes += 1
        key, world_size = f"{self._ballot}/{self._votes}", self._place.world_size
        ended, voters = divmod(self._store.add(key, 1 if has_batch else 1 + _NO_BATCH), _NO_BATCH)
        if voters == world_size:
            self._store.set(f"{key}/result", str(world_size - ended))
            for earlier in (f"{self._ballot}/{self._votes - 1}", f"{self._ballot}/{self._votes - 1}/result"):
                self._store.delete_key(earlier)
        return int(self._awaited(f"{key}/result", "the other ranks to reach the same batch of their streams"))

    def _next_key(self, purpose: str) -> str:
        name = f"{self._prefix}/{purpose}"
        return f"{name}/{self._store.add(f'{name}/count/{self._place.rank}', 1)}"

    def _awaited(self, key: str, awaited: str) -> bytes:
        """Polls, because the store's own wait cannot be interrupted."""
        remedy = "If not every rank reads this loader, pass rank=0, world_size=1."
        began, has_warned = time.monotonic(), False
        while not self._store.check([key]):
            waited = time.monotonic() - began
            if waited > self._timeout:
                raise TimeoutError(f"Rank {self._place.rank} waited {self._timeout} s for {awaited}. {remedy}")
            if waited > _WARN_SECONDS and not has_warned:
                logger.warning("Rank %d is still waiting for %s. %s", self._place.rank, awaited, remedy)
                has_warned = True
            time.sleep(min(waited / 8 + 1e-4, 0.05))
        return bytes(self._store.get(key))
