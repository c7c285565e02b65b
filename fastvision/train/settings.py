"""What a launched process gets in its environment, and what it takes over from the caller's program."""

import logging
import os
import sys
from collections.abc import Callable, Sequence

from PIL import Image, ImageFile

from fastvision import cores, machine
from fastvision.cores import Share
from fastvision.frameworks import loaded, require

_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


# Every step frees and allocates the same activations, and returning them to the system costs a fault for each page.
# jemalloc and tcmalloc measured no faster than glibc with these.
_ALLOCATOR = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 40),
    "MALLOC_ARENA_MAX": "1",
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}


def environment(rank: int, shares: Sequence[Share], on_gpu: bool = False) -> dict[str, str]:
    share = shares[rank]
    yielding = {"TF_ENABLE_ONEDNN_OPTS": "1", **_ALLOCATOR}  # to what the user has set
    fixed = {
        **dict.fromkeys(("RANK", "LOCAL_RANK", "ROLE_RANK"), rank),
        **dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE"), len(shares)),
        "GROUP_RANK": 0,
        **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"), share.model_threads),
        "TF_NUM_INTEROP_THREADS": 1,
        **dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), _LOOPBACK),
        cores.LOADER_THREADS_VARIABLE: share.threads if on_gpu else share.loader_threads_beside_model,
    }
    inherited = {name: value for name, value in os.environ.items() if name not in machine.OPENMP_BINDING_VARIABLES}
    return yielding | inherited | {name: str(value) for name, value in fixed.items()}


def program_state() -> Callable[[], None]:
    """A function that repeats the global settings that a script makes at its top, as the script is not run again."""
    truncated, max_pixels = ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS
    loggers = logging.root.manager.loggerDict.items()
    levels = {name: logger.level for name, logger in loggers if isinstance(logger, logging.Logger) and logger.level}
    torch = loaded("torch")
    for_torch = torch and (
        torch.get_default_dtype(),
        torch.get_float32_matmul_precision(),
        (torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()),
        (torch.backends.cudnn.benchmark, torch.backends.cudnn.deterministic),
    )

    def repeat() -> None:
        for name, level in levels.items():
            logging.getLogger(name).setLevel(level)
        ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS = truncated, max_pixels
        if for_torch:
            torch, (dtype, precision, (is_deterministic, only_warns), cudnn) = require("torch"), for_torch
            torch.set_default_dtype(dtype)
            torch.set_float32_matmul_precision(precision)
            torch.backends.cudnn.benchmark, torch.backends.cudnn.deterministic = cudnn
            if is_deterministic:
                torch.use_deterministic_algorithms(True, warn_only=only_warns)

    return repeat
