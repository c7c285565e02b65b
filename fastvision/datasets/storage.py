"""Large files that are read in ranges, on disk or at a URL. None is kept open, so forks and pickles are safe."""

import glob
import os
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import xxhash

from fastvision.datasets.cache import Cache
from fastvision.frameworks import require
from fastvision.image import _native

T = TypeVar("T")
Options = Mapping[str, Any] | None  # for fsspec

BLOCK_BYTES = 1 << 20
RETRY_WAITS = (0.2, 0.5, 1, 2, 4, 8)
_VERSION_FIELDS = ("ETag", "etag", "generation", "LastModified", "Last-Modified", "last_modified", "mtime")


def is_url(location: str) -> bool:
    return "://" in location


def shown(text: str) -> str:
    """Without the passwords and signatures that a URL may hold."""
    return re.sub(r"(://)(?:[^/\s]*@)?([^?\s]*)(?:\?[^\s'\"]*)?", r"\1\2", text)


class File(ABC):
    name: str  # for messages
    size: int
    key: str  # changes with the content

    @abstractmethod
    def _read(self, offset: int, size: int) -> bytes: ...

    def read(self, offset: int, size: int) -> bytes:
        content = self._read(offset, size) if 0 <= size <= self.size - offset else None
        if content is None or len(content) != size:
            raise self.damage(offset, f"the file ends before the {size} bytes that should start here")
        return content

    def damage(self, offset: int, cause: str) -> OSError:
        return OSError(f"Cannot read {self.name} at offset {offset}: {cause}. Replace the file.")


class LocalFile(File):
    def __init__(self, path: str) -> None:
        status = os.stat(path)
        self.name, self.size, self._path = path, status.st_size, os.fsencode(os.path.abspath(path))
        self.key = _digest(self._path, self.size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns)

    def _read(self, offset: int, size: int) -> bytes:
        return _native.read_range(self._path, offset, size)


class RemoteFile(File):
    """Fetched in blocks while the cache has room for them, and in exact ranges after that."""

    def __init__(self, url: str, options: Options) -> None:
        self.name, self._url, self._options, self._cache = shown(url), url, options, Cache()
        details = _retried(url, options, lambda system, path: system.info(path))
        if details.get("size") is None:
            raise OSError(f"Cannot read {self.name}: the server does not tell its size. Download it first.")
        self.size = details["size"]
        version = [details[field] for field in _VERSION_FIELDS if details.get(field)]
        self.key = _digest(url, self.size, version or os.urandom(8))

    def _read(self, offset: int, size: int) -> bytes:
        parts, end = [], offset + size
        for start in range(offset - offset % BLOCK_BYTES, end, BLOCK_BYTES):
            block = self._block(start)
            if block is None:
                return self._fetch(offset, end)
            parts.append(block[max(offset - start, 0) : end - start])
        return b"".join(parts)

    def _block(self, start: int) -> bytes | None:
        block, end = self._cache.get(self.key, str(start)), min(start + BLOCK_BYTES, self.size)
        if block is None and self._cache.has_room(end - start):
            block = self._fetch(start, end)
            self._cache.put(self.key, str(start), block)
        return block

    def _fetch(self, start: int, end: int) -> bytes:
        def fetch(system: Any, path: str) -> bytes:
            content = system.cat_file(path, start=start, end=end)
            if len(content) not in (end - start, self.size):
                raise OSError(f"{len(content)} bytes came instead of {end - start}")
            return content

        content = _retried(self._url, self._options, fetch)
        if len(content) == end - start:
            return content
        blocks = range(0, self.size, BLOCK_BYTES)
        if not all(self._cache.put(self.key, str(at), content[at : at + BLOCK_BYTES]) for at in blocks):
            raise OSError(
                f"The server of {self.name} sends only whole files, and the cache is full. Download it first."
            )
        return content[start:end]


def _digest(*identity: Any) -> str:
    return xxhash.xxh3_128_hexdigest(repr(identity).encode())


def _retried(url: str, options: Options, action: Callable[[Any, str], T]) -> T:
    waits = list(RETRY_WAITS)
    while True:
        system, path = require("fsspec").url_to_fs(url, **options or {})  # it keeps one for each process and thread
        try:
            return action(system, path)
        except Exception as error:
            # fsspec's HTTP calls any failure to describe a file "not found", with the real one as the cause.
            cause = error.__cause__ if isinstance(error, FileNotFoundError) and error.__cause__ else error
            is_absent = getattr(cause, "status", None) == 404 or isinstance(cause, FileNotFoundError)
            is_absent |= isinstance(error, FileNotFoundError) and not url.startswith("http")
            is_refused = getattr(cause, "status", None) in (400, 401, 403) or isinstance(error, PermissionError)
            if is_absent or is_refused or not waits:
                reason = "it does not exist" if is_absent else f"{type(cause).__name__}: {shown(str(cause))}"
                raise (FileNotFoundError if is_absent else OSError)(f"Cannot read {shown(url)}: {reason}") from None
            time.sleep(waits.pop(0))


def open_file(location: str, options: Options = None) -> File:
    return RemoteFile(location, options) if is_url(location) else LocalFile(location)


def joined(folder: str, name: str) -> str:
    """A URL's query, which may be its signature, stays last."""
    path, mark, query = folder.partition("?") if folder.startswith(("http://", "https://")) else (folder, "", "")
    return f"{path.rstrip('/')}/{name}{mark}{query}"


def matches(location: str, options: Options) -> tuple[list[str], bool]:
    """The files that a path, pattern or folder stands for, and whether it is a folder."""
    if not is_url(location):
        is_folder = os.path.isdir(location)
        if not is_folder and os.path.exists(location):
            return [location], False
        pattern = os.path.join(glob.escape(location), "*") if is_folder else location
        return sorted(filter(os.path.isfile, glob.glob(pattern, recursive=True))), is_folder
    is_folder = location.endswith("/")
    if not is_folder and "*" not in location.partition("?")[0]:
        return [location], False

    def listed(system: Any, path: str) -> list[str]:
        found = system.glob(f"{path.rstrip('/')}/*" if is_folder else path, detail=True)
        return sorted(system.unstrip_protocol(name) for name in found if found[name]["type"] == "file")

    return _retried(location, options, listed), is_folder


class Stream:
    """A file as `tarfile` reads one. Remote files are read ahead, as each request costs more than its bytes."""

    def __init__(self, file: File) -> None:
        self._file, self._ahead = file, BLOCK_BYTES if isinstance(file, RemoteFile) else 4096
        self._position = self._start = 0
        self._buffer = b""

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        self._position = position

    def read(self, size: int) -> bytes:
        start, size = self._position, max(min(size, self._file.size - self._position), 0)
        if size > BLOCK_BYTES * 16:
            raise self._file.damage(start, f"a header claims to be {size} bytes or more")
        if size and not self._start <= start <= self._start + len(self._buffer) - size:
            self._start = start
            self._buffer = self._file.read(start, min(max(size, self._ahead), self._file.size - start))
        self._position += size
        return self._buffer[start - self._start : start - self._start + size]
