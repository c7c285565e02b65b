"""Writing a file so that nobody ever sees a part of it."""

import fcntl
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_UNFINISHED = re.compile(r"\..*\.[0-9a-f]{12}\.unfinished", re.DOTALL)
_ATTEMPTS = 3
_ABANDONED_SECONDS = 3600  # where there are no locks to ask


__all__ = ["locked", "remove_leftovers", "write_whole"]


def write_whole(path: Path, content: bytes | memoryview, durable: bool = False, *, tidy: bool = True) -> None:
    """Writes a file beside `path`, and then renames it.

    Args:
        path: The file to make or replace.
        content: All its bytes.
        durable: Whether it must also survive a power cut.
        tidy: Whether to first remove what killed writes left in the folder, which takes a listing of it.
    """
    if tidy:
        remove_leftovers(path.parent)
    for attempt in range(1, _ATTEMPTS + 1):
        unfinished = path.with_name(f".{path.name[:50]}.{os.urandom(6).hex()}.unfinished")
        try:
            with unfinished.open("wb") as file:
                with suppress(OSError):  # some network file systems have no locks
                    fcntl.flock(file, fcntl.LOCK_EX)
                file.write(content)
                file.flush()
                if durable:
                    os.fsync(file.fileno())
            unfinished.replace(path)
            return
        except OSError as error:
            # Another writer may have tidied it away in a moment when it was not locked.
            if attempt == _ATTEMPTS or not isinstance(error, FileNotFoundError):
                raise OSError(error.errno, error.strerror, str(path)) from None  # a full disk's error names no file
        finally:
            unfinished.unlink(missing_ok=True)


def remove_leftovers(folder: Path) -> None:
    """Removes the unfinished files of `write_whole` calls that were killed. A living writer holds a lock on its own.

    Args:
        folder: Where to look. Its subfolders are left alone.
    """
    with suppress(OSError):
        for name in filter(_UNFINISHED.fullmatch, os.listdir(folder)):
            with suppress(OSError), (folder / name).open("r+b") as file:
                if _is_abandoned(file.fileno()):
                    (folder / name).unlink()


def _is_abandoned(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        return time.time() - os.fstat(descriptor).st_mtime > _ABANDONED_SECONDS
    return True


@contextmanager
def locked(folder: Path, content: str) -> Iterator[int]:
    """Holds a folder for one writer, and yields its descriptor.

    Args:
        folder: An existing folder.
        content: What is being written there, for the error that a second writer gets.
    """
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
