"""Lightning's plugins for a rank's place in its job, and for saving checkpoints."""

import io
import os
from pathlib import Path
from typing import Any

import torch

from fastvision import ranks
from fastvision.frameworks import require
from fastvision.saving import write_whole


class Launched:
    """The cluster environment of a process that `fit`, `fastvision run`, torchrun or srun has started."""

    package: str
    creates_processes_externally = True

    def _from_slurm(self, name: str) -> Any:
        return getattr(require(f"{self.package}.plugins.environments").SLURMEnvironment(auto_requeue=False), name)

    @property
    def main_address(self) -> str:
        return os.environ.get("MASTER_ADDR") or self._from_slurm("main_address")

    @property
    def main_port(self) -> int:
        return int(os.environ.get("MASTER_PORT") or self._from_slurm("main_port"))

    def world_size(self) -> int:
        return ranks.current_place().world_size

    def global_rank(self) -> int:
        return ranks.current_place().rank

    def local_rank(self) -> int:
        return ranks.local_place().rank

    def node_rank(self) -> int:
        return int(os.environ.get("GROUP_RANK") or os.environ.get("SLURM_NODEID") or 0)

    def teardown(self) -> None:
        """Its base would delete WORLD_SIZE."""


class WholeCheckpoints:
    """Lightning writes to the temporary folder and then copies, which a kill can leave half done."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if "://" in str(path) or storage_options is not None:
            return super().save_checkpoint(checkpoint, path, storage_options)  # type: ignore[misc]
        torch.save(checkpoint, content := io.BytesIO())
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        write_whole(Path(path), content.getbuffer(), durable=True)
        return None
