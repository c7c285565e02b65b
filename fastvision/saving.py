"""Writing a file so that nobody ever sees a part of it."""

import os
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
