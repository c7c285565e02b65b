"""Large files that are read in ranges, on disk or at a URL. None is kept open, so forks and pickles are safe."""

import glob
import os
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any

import xxhash

from fastvision.datasets import remote
from fastvision.datasets.cache import Cache
from fastvision.datasets.remote import Options, Version, is_url, shown
from fastvision.image import _native

BLOCK_BYTES = 1 << 20
_KEY_VERSION = 2  # blocks that 0.1 cached were not checked against their file's version
_PROBES, _PROBE_BYTES = 8, 1 << 12
_TAIL_BYTES = 1 << 14  # a tar file ends in up to 11 KiB of zeros
_MAX_HEADER_BYTES = 1 << 24


class ChangedFileError(OSError):
    """A file is no longer the one that the dataset opened."""


class File(ABC):
    """A file that is read in ranges.

    Attributes:
        name: What messages call it.
        size: Its bytes when it was opened.
        key: Its name in the cache, which changes with the content.
    """

    name: str
    size: int
    key: str

    @abstractmethod
    def _read(self, offset: int, size: int) -> bytes: ...

    @abstractmethod
    def _has_changed(self) -> bool: ...

    @abstractmethod
    def confirm_reads(self) -> None:
        """Raises if what was just read may be of another version of the file. For content without a checksum."""

    def read(self, offset: int, size: int) -> bytes:
        """Exactly `size` bytes from `offset`."""
        content = self._read(offset, size) if 0 <= size <= self.size - offset else None
        if content is None or len(content) != size:
            raise self.damage(offset, f"the file ends before the {size} bytes that should start here")
        return content

    def damage(self, offset: int, cause: str) -> OSError:
        """The error for content at `offset` that is wrong, as `cause` says; or that the file has changed."""
        if self._has_changed():
            return self._changed()
        return OSError(f"Cannot read {self.name} at offset {offset}: {cause}. Replace the file.")

    def _changed(self) -> ChangedFileError:
        return ChangedFileError(f"{self.name} has changed since the dataset was opened. Restore it, or open it again.")


class LocalFile(File):
    """The file at `path`."""

    def __init__(self, path: str) -> None:
        status = os.stat(path)
        self.name, self.size, self._path = path, status.st_size, os.fsencode(os.path.abspath(path))
        self._written = status.st_mtime_ns
        self.key = _digest(self._path, self.size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns)

    def _read(self, offset: int, size: int) -> bytes:
        try:
            return _native.read_range(self._path, offset, size)
        except FileNotFoundError:
            raise self._changed() from None

    def _has_changed(self) -> bool:
        # Not by its inode, which some mounts renumber, nor by its ctime, which chmod and a new hard link change.
        try:
            status = os.stat(self._path)
        except FileNotFoundError:
            return True
        return (status.st_size, status.st_mtime_ns) != (self.size, self._written)

    def confirm_reads(self) -> None:
        """Raises if the file has been written since it was opened."""
        if self._has_changed():
            raise self._changed()


class RemoteFile(File):
    """The file at `url`, opened with fsspec's `options`.

    It is fetched in blocks while the cache has room for them, and in exact ranges after that.
    """

    def __init__(self, url: str, options: Options) -> None:
        self.name, self._url, self._options, self._cache = shown(url), url, options, Cache()
        self._version = remote.retried(url, options, remote.version_of)
        if self._version.size is None:
            raise OSError(f"Cannot read {self.name}: the server does not tell its size. Download it first.")
        self.size = self._version.size
        # A signature differs in each run, so the query is left out. But a query may also choose the file, and then,
        # without a tag, only the content can tell.
        is_identified = self._version.tag or (self._version.date and "?" not in url)
        self._fingerprint = None if is_identified else self._sampled_content()
        self.key = _digest(self.name, self.size, self._version.tag or self._version.date, self._fingerprint)

    def _sampled_content(self) -> str:
        step = self.size // _PROBES
        ranges = [(0, self.size)] if self.size else []
        if step > _TAIL_BYTES:
            ranges = [(number * step, number * step + _PROBE_BYTES) for number in range(_PROBES)]
            ranges.append((self.size - _TAIL_BYTES, self.size))
        digest = xxhash.xxh3_128()
        for start, end in ranges:
            content = self._request(start, end)
            digest.update(content)
            if len(content) == self.size:
                break
        return digest.hexdigest()

    def _has_changed(self) -> bool:
        with suppress(FileNotFoundError, ChangedFileError):
            if not self._version.contradicts(remote.retried(self._url, self._options, remote.version_of)):
                return self._fingerprint is not None and self._fingerprint != self._sampled_content()
        return True

    def confirm_reads(self) -> None:
        """Nothing is left to do: each request is checked as it is answered."""

    def damage(self, offset: int, cause: str) -> OSError:
        """The error for content at `offset` that is wrong, as `cause` says; or that the file has changed."""
        if self._fingerprint is not None:  # the store could not vouch for the cached blocks
            self._cache.forget(self.key)
        return super().damage(offset, cause)

    def _read(self, offset: int, size: int) -> bytes:
        parts: list[bytes] = []
        end = offset + size
        for start in range(offset - offset % BLOCK_BYTES, end, BLOCK_BYTES):
            block, first = self._block(start), max(offset, start)
            if block is None:
                return b"".join([*parts, self._fetch(first, end)])
            parts.append(block[first - start : end - start])
        return b"".join(parts)

    def _block(self, start: int) -> bytes | None:
        block, end = self._cache.get(self.key, str(start)), min(start + BLOCK_BYTES, self.size)
        if block is None and self._cache.has_room_for_block(end - start):
            block = self._fetch(start, end)
            self._cache.put(self.key, str(start), block)
        return block

    def _fetch(self, start: int, end: int) -> bytes:
        content = self._request(start, end) if start < end else b""
        if len(content) == end - start:
            return content
        blocks = range(0, self.size, BLOCK_BYTES)
        if not all(self._cache.put(self.key, str(at), content[at : at + BLOCK_BYTES]) for at in blocks):
            raise OSError(
                f"The server of {self.name} sends only whole files, and the cache is full. Download it first."
            )
        return content[start:end]

    def _request(self, start: int, end: int) -> bytes:
        """The range or, from a server without ranges, the whole file; but only of the version that was opened."""

        def request(system: Any, path: str) -> bytes | None:
            version: Version
            if remote.is_http(self._url):
                content, version = remote.http_range(system, path, start, end)
            else:
                content = system.cat_file(path, start=start, end=end)
                version = remote.version_of(system, path)  # afterwards, so that no change can come between
            if self._version.contradicts(version):
                return None
            if len(content) not in (end - start, self.size):
                raise OSError(f"{len(content)} bytes came instead of {end - start}")
            return content

        content = remote.retried(self._url, self._options, request)
        if content is None:
            raise self._changed()
        return content


def _digest(*identity: object) -> str:
    return xxhash.xxh3_128_hexdigest(repr((_KEY_VERSION, identity)).encode())


def open_file(location: str, options: Options = None) -> File:
    """The file at the path or URL `location`. `options` are for fsspec."""
    return RemoteFile(location, options) if is_url(location) else LocalFile(location)


def joined(folder: str, name: str) -> str:
    """The location of `name` in `folder`. A URL's query, which may be its signature, stays last."""
    path, mark, query = folder.partition("?") if remote.is_http(folder) else (folder, "", "")
    return f"{path.rstrip('/')}/{name}{mark}{query}"


def matches(location: str, options: Options) -> tuple[list[str], bool]:
    """The files that the path, pattern or folder `location` stands for, and whether it is a folder.

    `options` are for fsspec.
    """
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

    return remote.retried(location, options, listed), is_folder


class Stream:
    """A `file` as `tarfile` reads one. It reads a little ahead, as a scan needs what follows a header."""

    def __init__(self, file: File) -> None:
        self._file, self._ahead = file, 8192 if isinstance(file, RemoteFile) else 4096
        self._position = self._start = 0
        self._buffer = b""

    def tell(self) -> int:
        """The position."""
        return self._position

    def seek(self, position: int) -> None:
        """Goes to `position`, counted from the start."""
        self._position = position

    def read(self, size: int) -> bytes:
        """The next `size` bytes, or fewer at the end."""
        start, size = self._position, max(min(size, self._file.size - self._position), 0)
        if size > _MAX_HEADER_BYTES:
            raise self._file.damage(start, f"a header claims to be {size} bytes or more")
        if size and not self._start <= start <= self._start + len(self._buffer) - size:
            self._start = start
            self._buffer = self._file.read(start, min(max(size, self._ahead), self._file.size - start))
        self._position += size
        return self._buffer[start - self._start : start - self._start + size]
