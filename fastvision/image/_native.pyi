from mmap import mmap

CUT_ADDRESS: int  # of `cut` in csrc/cut.h

def probe(data: bytes, /) -> tuple[tuple[int, int], tuple[int, int, int, bytes] | None] | None:
    """A tidy grey or three-component JPEG's size and `Layout`, the latter if it can be cut. None for any other file."""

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
