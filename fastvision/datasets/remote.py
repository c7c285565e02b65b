"""Requests to a store that fsspec reaches, with retries, and with the version of the file that answered."""

import re
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from fastvision.frameworks import require

T = TypeVar("T")
Options = Mapping[str, Any] | None  # for fsspec

RETRY_WAITS = (0.2, 0.5, 1, 2, 4, 8)
_TAG_FIELDS = ("ETag", "etag", "generation", "blob_id")
_DATE_FIELDS = ("Last-Modified", "LastModified", "last_modified", "mtime", "modify", "created")


class Version(NamedTuple):
    """What a store says of a file. Any field may be None.

    Args:
        size: Its bytes.
        tag: Its ETag or the like, which changes with the content.
        date: When it was written.
    """

    size: int | None = None
    tag: str | None = None
    date: str | None = None

    def contradicts(self, other: "Version") -> bool:
        """Whether `other` is certainly another file's. Tags overrule dates, which a copy or a mirror changes."""
        if self.size is not None and other.size is not None and self.size != other.size:
            return True
        if self.tag and other.tag:
            return self.tag != other.tag
        return bool(self.date and other.date) and self.date != other.date


def is_url(location: str) -> bool:
    """Whether a location is a URL, which fsspec opens.

    Args:
        location: A path or a URL.
    """
    return "://" in location


def is_http(location: str) -> bool:
    """Whether `location` is an HTTP or HTTPS URL."""
    return location.startswith(("http://", "https://"))


def shown(text: str) -> str:
    """Text that is safe to print: without the passwords and signatures that URLs may hold.

    Args:
        text: A path, a URL, or a message with URLs in it.
    """
    return re.sub(r"(://)(?:[^/\s]*@)?([^?\s]*)(?:\?[^\s'\"]*)?", r"\1\2", text)


def retried(url: str, options: Options, action: Callable[[Any, str], T]) -> T:
    """Calls `action` with the file system and path of `url`, opened with `options`, until it succeeds or is refused."""
    waits = list(RETRY_WAITS)
    while True:
        system, path = require("fsspec").url_to_fs(url, **options or {})  # it keeps one for each process and thread
        try:
            return action(system, path)
        except Exception as error:
            # fsspec's HTTP calls any failure to describe a file "not found", with the real one as the cause.
            cause = error.__cause__ if isinstance(error, FileNotFoundError) and error.__cause__ else error
            is_absent = getattr(cause, "status", None) == 404 or isinstance(cause, FileNotFoundError)
            is_absent |= isinstance(error, FileNotFoundError) and not is_http(url)
            is_refused = getattr(cause, "status", None) in (400, 401, 403) or isinstance(error, PermissionError)
            if is_absent or is_refused or not waits:
                reason = "it does not exist" if is_absent else f"{type(cause).__name__}: {shown(str(cause))}"
                raise (FileNotFoundError if is_absent else OSError)(f"Cannot read {shown(url)}: {reason}") from None
            time.sleep(waits.pop(0))


def version_of(system: Any, path: str) -> Version:
    """What the fsspec `system` says of `path` now."""
    system.invalidate_cache(path)
    details = system.info(path)
    return _version(details.get("size"), details)


def _version(size: int | None, details: Mapping[str, Any]) -> Version:
    tag, date = (
        next((str(details[field]) for field in fields if details.get(field)), None)
        for fields in (_TAG_FIELDS, _DATE_FIELDS)
    )
    return Version(size, tag and tag.removeprefix("W/"), date)


def http_range(system: Any, url: str, start: int, end: int) -> tuple[bytes, Version]:
    """The bytes of `url` from `start` to `end`, or all if the server has no ranges, and the version that they are of.

    It uses the session of fsspec's `system`, whose own `cat_file` drops the response's headers.
    """

    async def get() -> tuple[bytes, Version]:
        own_headers = {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
        arguments = system.kwargs | {"headers": {**system.kwargs.get("headers", {}), **own_headers}}
        session = await system.set_session()
        async with session.get(system.encode_url(url), **arguments) as response:
            if response.status == 416:  # the range is past the end, so the file has shrunk
                return b"", Version(size=-1)
            response.raise_for_status()
            total = response.headers.get("Content-Range", "").rpartition("/")[2]
            size = int(total) if total.isdecimal() else None
            if response.status == 200 and "Content-Encoding" not in response.headers and size is None:
                size = response.content_length
            return await response.read(), _version(size, response.headers)

    return require("fsspec.asyn").sync(system.loop, get)
