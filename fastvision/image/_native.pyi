from mmap import mmap

def probe(data: bytes, /) -> tuple[tuple[int, int], bool] | None:
    """A tidy grey or three-component JPEG's size, and whether its kind can be cut. None for any other file."""

def build_index(data: bytes, /) -> bytes | None:
    """The seek index, or None unless the file can be cut and walks cleanly to its end."""

def cut(data: bytes, index: bytes, box: tuple[int, int, int, int], /) -> tuple[bytes, int, int] | None:
    """A JPEG that covers `box`, with its left and top in the original. None if the file cannot be cut."""

def arena_find(memory: mmap, key: bytes, /) -> bytes | None: ...
def arena_add(memory: mmap, key: bytes, value: bytes, /) -> bool:
    """False if the arena is full."""

def arena_used(memory: mmap, /) -> int: ...
