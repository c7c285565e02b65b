"""Raw memory for arrays."""

import os
import tempfile
from typing import IO

import numpy as np

_ALIGNMENT = 64  # lets TensorFlow use an array without copying it


def anonymous_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("fastvision-batch"), "r+b", buffering=0)
    return tempfile.TemporaryFile()


def aligned_bytes(size: int) -> memoryview:
    block = np.empty(size + _ALIGNMENT, np.uint8)
    start = -block.ctypes.data % _ALIGNMENT
    return block[start : start + size].data
