from mmap import mmap

KERNEL_SYMBOLS: dict[str, int]  # the addresses of the functions that kernels call
NODE_BYTES: int
STAGING_OVERHEAD: int  # what `stage_jpeg` needs beside the file and its index
TASK_BYTES: int

def probe(data: bytes, /) -> tuple[tuple[int, int], tuple[int, int, int, bytes] | None, bool] | None:
    """A tidy grey or three-component JPEG's size, its `Layout` if it can be cut, and whether that is a progressive one.

    None for any other file.
    """

def build_index(data: bytes, /) -> bytes | None:
    """The seek index, or None unless the file can be cut and walks cleanly to its end."""

def read_file(path: str, /) -> bytes:
    """Refuses 2 GiB or more."""

def read_range(path: bytes, offset: int, size: int, /) -> bytes:
    """Fewer bytes if the file ends sooner."""

def arena_find(memory: mmap, key: bytes, /) -> bytes | None: ...
def arena_add(memory: mmap, key: bytes, value: bytes, /) -> bool:
    """False if the arena is full."""

def arena_used(memory: mmap, /) -> int: ...
def stage_jpeg(memory: memoryview, at: int, data: bytes, index: bytes, /) -> tuple[int, int, int] | None:
    """Puts a file where the GPU's kernels can read it. Without an index, they will survey it.

    Returns the bytes taken, where among them the file is, and the size of the index that a survey will find.
    None if the kernels cannot decode the file, or cannot survey it.
    """

def measure(memory: memoryview, start: int, nodes_at: int, end: int, /) -> tuple[int, int]:
    """The tasks, and the bytes of working memory, that a staged sample needs."""

def schedule(
    memory: memoryview, samples: bytes, table_at: int, tasks: int, flags_at: int, found_at: int, work_at: int, /
) -> bytes:
    """Writes the samples' tasks, and returns their launches. See csrc/schedule.h."""

def run_as_loops(kernel: int, blocks: int, argument: bytes, /) -> None:
    """Does on the CPU what a launch does on a GPU. Raises IndexError if the kernel left its memory."""
