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

import xxhash

from fastvision.checks import megabytes
from fastvision.saving import remove_leftovers, write_whole

FOLDER_VARIABLE, SIZE_VARIABLE = "FASTVISION_CACHE_DIR", "FASTVISION_CACHE_MB"
_DEFAULT_SIZE = 10 << 30
_TABLE_SHARE = 1 / 32  # which blocks leave free, as a table that is not kept costs a scan in every run
_IDLE_SECONDS = 24 * 3600
_PAUSE_SECONDS = 60  # after a failed write
_SUM_BYTES = 8
_LEDGER_DIGITS = 20  # a fixed width, so that a full disk cannot refuse the new number

_paused_until: dict[Path, float] = {}


class Cache:
    """Parts of files, each under its file's key and its own name, with a checksum.

    Its methods never raise OSError: without a usable folder, nothing is cached.
    """

    def __init__(self) -> None:
        default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "fastvision")
        self._folder = Path(os.path.expanduser(os.environ.get(FOLDER_VARIABLE) or default), "shards-1").absolute()
        self._limit = megabytes(SIZE_VARIABLE, _DEFAULT_SIZE)

    def get(self, file: str, part: str) -> bytes | None:
        """The `part` of the `file`, unless it is absent or damaged."""
        with suppress(OSError):
            stored = (self._folder / file / part).read_bytes()
            content = stored[_SUM_BYTES:]
            return content if xxhash.xxh3_64_digest(content) == stored[:_SUM_BYTES] else None
        return None

    def has_room_for_block(self, size: int) -> bool:
        """Whether a block of `size` bytes would be kept. One that would not is not worth fetching whole."""
        if time.monotonic() < _paused_until.get(self._folder, 0):
            return False
        with suppress(OSError), self._ledger() as ledger:
            is_within_limit = _used(ledger) + size + _SUM_BYTES <= self._limit * (1 - _TABLE_SHARE)
            return is_within_limit and shutil.disk_usage(self._folder).free > 2 * size
        return False

    def put(self, file: str, part: str, content: bytes) -> bool:
        """Keeps `content` as the `part` of the `file`, and says whether there was room."""
        path, stored = self._folder / file / part, xxhash.xxh3_64_digest(content) + content
        try:
            with self._ledger() as ledger:
                used = _used(ledger) + (0 if path.exists() else len(stored))
                if used > self._limit:
                    return False
                path.parent.mkdir(exist_ok=True)
                write_whole(path, stored, tidy=False)
                _record(ledger, used)
        except OSError:  # such as a quota, which the disk's free space does not show
            _paused_until[self._folder] = time.monotonic() + _PAUSE_SECONDS
            return False
        return True

    def tidy(self, file: str) -> None:
        """Removes what killed writes left of the `file`."""
        remove_leftovers(self._folder / file)

    def forget(self, file: str) -> None:
        """Removes every part of the `file`."""
        with suppress(OSError), self._ledger() as ledger:
            size = _size_of(self._folder / file)
            shutil.rmtree(self._folder / file)
            _record(ledger, max(_used(ledger) - size, 0))

    def make_room(self, files: dict[str, int]) -> None:
        """Drops idle files until there is room for `files`, which gives each key's size."""
        with suppress(OSError), self._ledger() as ledger:
            last_opened = {held: held.stat().st_mtime for held in self._folder.glob("*/")}
            for held in last_opened:
                remove_leftovers(held)
            sizes = {held: _size_of(held) for held in last_opened}
            others = [held for held in sizes if held.name not in files]
            for held in sizes.keys() - others:
                held.touch()
            needed = sum(sizes[held] for held in others) + sum(files.values())
            for held in sorted(others, key=last_opened.__getitem__):
                if needed > self._limit and time.time() - last_opened[held] > _IDLE_SECONDS:
                    shutil.rmtree(held)
                    needed -= sizes.pop(held)
            _record(ledger, sum(sizes.values()))

    @contextmanager
    def _ledger(self) -> Iterator[int]:
        """The locked file that holds the number of bytes in use."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # the data may be private
        ledger = os.open(self._folder / "used", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(ledger, fcntl.LOCK_EX)
            yield ledger
        finally:
            with suppress(OSError):
                fcntl.flock(ledger, fcntl.LOCK_UN)  # closing would not do, if a child was forked meanwhile
            os.close(ledger)


def _size_of(folder: Path) -> int:
    return sum(part.stat().st_size for part in folder.iterdir())


def _used(ledger: int) -> int:
    digits = os.pread(ledger, _LEDGER_DIGITS, 0)
    return int(digits) if digits.isdigit() else 0


def _record(ledger: int, used: int) -> None:
    os.pwrite(ledger, str(used).zfill(_LEDGER_DIGITS).encode(), 0)
