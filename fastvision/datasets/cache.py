"""A bounded folder for parts of remote files, and for the tables of shards. Processes share it.

When it is full it stops admitting, because evicting thrashes on shuffled epochs. Room is made only when a dataset is
opened, at the cost of files that no dataset has opened for a day.
"""

import fcntl
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import xxhash

from fastvision.checks import megabytes
from fastvision.saving import write_whole

FOLDER_VARIABLE, SIZE_VARIABLE = "FASTVISION_CACHE_DIR", "FASTVISION_CACHE_MB"
_DEFAULT_SIZE = 10 << 30
_IDLE_SECONDS = 24 * 3600
_SUM_BYTES = 8


class Cache:
    """Its methods never raise OSError: without a usable folder, nothing is cached."""

    def __init__(self) -> None:
        default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "fastvision")
        self._folder = Path(os.path.expanduser(os.environ.get(FOLDER_VARIABLE) or default), "shards-1").absolute()
        self._limit = megabytes(SIZE_VARIABLE, _DEFAULT_SIZE)

    def get(self, file: str, part: str) -> bytes | None:
        with suppress(OSError):
            stored = (self._folder / file / part).read_bytes()
            content = stored[_SUM_BYTES:]
            return content if xxhash.xxh3_64_digest(content) == stored[:_SUM_BYTES] else None
        return None

    def has_room(self, size: int) -> bool:
        with suppress(OSError), self._ledger() as ledger:
            return _used(ledger) + size + _SUM_BYTES <= self._limit
        return False

    def put(self, file: str, part: str, content: bytes) -> bool:
        path, stored = self._folder / file / part, xxhash.xxh3_64_digest(content) + content
        with suppress(OSError), self._ledger() as ledger:
            used = _used(ledger) + (0 if path.exists() else len(stored))
            if used <= self._limit:
                _record(ledger, used)
                path.parent.mkdir(exist_ok=True)
                write_whole(path, stored)
                return True
        return False

    def make_room(self, files: dict[str, int]) -> None:
        """For these files, with their sizes."""
        with suppress(OSError), self._ledger() as ledger:
            sizes = {held: sum(part.stat().st_size for part in held.iterdir()) for held in self._folder.glob("*/")}
            others = {held: size for held, size in sizes.items() if held.name not in files}
            for held in sizes.keys() - others.keys():
                held.touch()
            for held in sorted(others, key=os.path.getmtime):
                is_idle = time.time() - held.stat().st_mtime > _IDLE_SECONDS
                if is_idle and sum(others.values()) + sum(files.values()) > self._limit:
                    shutil.rmtree(held)
                    del others[held], sizes[held]
            _record(ledger, sum(sizes.values()))

    @contextmanager
    def _ledger(self) -> Iterator[IO[str]]:
        """The locked file that holds the number of bytes in use."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # the data may be private
        with (self._folder / "used").open("a+") as ledger:
            fcntl.flock(ledger, fcntl.LOCK_EX)
            try:
                yield ledger
            finally:
                ledger.flush()
                fcntl.flock(ledger, fcntl.LOCK_UN)  # closing would not do, if a child was forked meanwhile


def _used(ledger: IO[str]) -> int:
    ledger.seek(0)
    text = ledger.read()
    return int(text) if text.isdecimal() else 0


def _record(ledger: IO[str], used: int) -> None:
    ledger.truncate(0)
    ledger.write(str(used))
