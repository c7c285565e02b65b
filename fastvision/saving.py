"""Writing a file so that nobody ever sees a part of it."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def write_whole(path: Path, content: bytes | memoryview, durable: bool = False) -> None:
    """`durable` also survives a power cut."""
    unfinished = path.with_name(f".{path.name}.{os.urandom(6).hex()}.unfinished")
    try:
        with unfinished.open("wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


@contextmanager
def locked(folder: Path, content: str) -> Iterator[int]:
    """Holds the folder for one writer, and yields its descriptor."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FileExistsError(f"Another process is writing a {content} to {folder}. Choose another path.") from None
        except OSError:
            pass  # some network file systems have no locks
        yield descriptor
    finally:
        os.close(descriptor)
