"""What the benchmarks share."""

import ctypes
import sys
import time
from pathlib import Path
from typing import Any

from fastvision.tools.bench import files, measuring


def keep_freed_memory() -> None:
    """Otherwise a time depends on what the code before it freed."""
    m_trim_threshold, m_mmap_max = -1, -4
    ctypes.CDLL(None).mallopt(m_mmap_max, 0)
    ctypes.CDLL(None).mallopt(m_trim_threshold, 2**31 - 1)


def read_jpegs(folder: Path, limit: int) -> list[bytes]:
    found = list(filter(files.is_usual_jpeg, files.read_some(str(folder), limit)))
    return found or sys.exit(f"Found no readable JPEG file under {folder}.")


def measure(*arguments: Any) -> dict[str, tuple[float, float]]:
    """Each contender's median in the first epoch and in later ones."""
    rates, skipped = measuring.measure(*arguments)
    if skipped:
        sys.exit(f"Could not run {skipped}. The 'bench' extra installs the peers.")
    return {name: rates[name].medians for name in rates}


def stamp(folder: Path) -> None:
    """Notes the time, for benchmarks.training."""
    with (folder / "stamps").open("a") as file:
        print(time.time(), file=file)
