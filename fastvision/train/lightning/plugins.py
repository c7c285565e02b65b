"""Lightning's plugins for a rank's place in its job, and for saving checkpoints."""

import io
import os
from pathlib import Path
from typing import Any

import torch

from fastvision import ranks
from fastvision.saving import write_whole


class RankEnvironment:
    """The cluster environment of ranks that we, `fastvision run`, torchrun or srun start. They have already met.

    Args:
        world_size: Their number, which the caller's trainer reports between actions too.
    """

    creates_processes_externally = True

    def __init__(self, world_size: int) -> None:
        super().__init__()
        self._size = world_size

    def world_size(self) -> int:
        """The number of ranks."""
        return self._size

    def global_rank(self) -> int:
        """This process's number among all."""
        return ranks.current_place().rank

    def local_rank(self) -> int:
        """This process's number on its machine."""
        return ranks.local_place().rank if self._size > 1 else 0

    def node_rank(self) -> int:
        """This machine's number."""
        return int(os.environ.get("GROUP_RANK") or os.environ.get("SLURM_NODEID") or os.environ.get("NODE_RANK") or 0)

    def teardown(self) -> None:
        """Leaves WORLD_SIZE, which Lightning's would delete."""


class WholeCheckpoints:
    """Saves checkpoints atomically. Lightning writes to the temporary folder and copies, which a kill can cut short."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        """Writes `checkpoint` to `path`. A URL, or `storage_options`, go Lightning's way."""
        if "://" in str(path) or storage_options is not None:
            super().save_checkpoint(checkpoint, path, storage_options)  # type: ignore[misc]
            return
        content = io.BytesIO()
        torch.save(checkpoint, content)
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        write_whole(Path(path), content.getbuffer(), durable=True)
