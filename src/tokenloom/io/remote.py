"""Requests to object storage, through fsspec. Transient faults are retried."""

import fnmatch
import os
import re
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from typing import Any, Literal

from tokenloom.core.errors import Error, UsageError
from tokenloom.core.hashing import checksum
from tokenloom.core.threads import thread_map
from tokenloom.io import file_systems, s3_ranges, web
from tokenloom.io.file_systems import Entry
from tokenloom.io.file_systems import connect as connect
from tokenloom.io.globs import is_glob
from tokenloom.io.retries import Backoff, BadResponse
from tokenloom.io.retries import Missing as Missing
from tokenloom.io.retries import retrying as retrying
from tokenloom.io.urls import is_web

THREADS = 32
_POOLS = {"request": THREADS, "sums": THREADS, "ahead": 16}
"""Threads by purpose. Requests for blocks are large: more at once would only cost fresh memory."""
_CHUNK = 8 << 20
_FIRST_CHUNK = 1 << 16


def _lacks_tls(url: str) -> bool:
    if not url.startswith(("s3://", "s3a://")):
        return url.startswith(("http://", "ftp://"))
    return str(connect(url)[0].s3.meta.endpoint_url).startswith("http://")


def call(url: str, action: str, method: str, *arguments: object, **options: object) -> Any:
    """Call a method of the URL's file system on its path, with retries."""

    def attempt() -> Any:
        system, path = connect(url)
        return getattr(system, method)(path, *arguments, **options)

    return retrying(url, action, attempt)


def info(url: str) -> Entry | None:
    try:
        return retrying(url, "read", partial(web.info if is_web(url) else file_systems.info, url))
    except Missing:
        return None


def listing(
    url: str, method: Literal["find", "glob"] = "find", *, maxdepth: int | None = None
) -> dict[str, Entry]:
    """Return the files below a folder, or those that match a glob, by URL: all, or an error."""
    if method == "find":
        return _matches(url.rstrip("/"), ["**"], maxdepth)
    parts = url.split("/")
    if any("**" in part and part != "**" for part in parts):
        raise UsageError(f"{url}: ** must stand alone between slashes. Correct the pattern.")
    first = next((at for at in range(3, len(parts)) if is_glob(parts[at])), len(parts) - 1)
    return _matches("/".join(parts[:first]), parts[first:], None)


def _matches(root: str, parts: list[str], maxdepth: int | None) -> dict[str, Entry]:
    """Walk down from `root` a level at a time, into the folders that the pattern can reach."""
    from fsspec.utils import glob_translate

    pattern, found = re.compile(glob_translate("/".join(parts))), {}
    folders, depth = [root], 0
    while folders and depth != maxdepth:
        part = "**" if "**" in parts[: depth + 1] else parts[depth]
        depth += 1
        is_last = part != "**" and depth == len(parts)
        list_folder = partial(
            _entries,
            root=root,
            deep=part == "**" and maxdepth is None and file_systems.lists_deeply(root),
            prefix=re.split(r"[*?\[]", part)[0] if is_last else "",
        )
        # Only the clients of object storage are known to take requests from several threads.
        at_once = THREADS if file_systems.lists_deeply(root) else 1
        level, folders = thread_map(list_folder, folders, at_once), []
        for url, entry in (item for entries in level for item in entries.items()):
            if entry["type"] == "file" and pattern.match(url[len(root) + 1 :]):
                found[url] = entry
            is_reached = not is_last and fnmatch.fnmatchcase(url.rpartition("/")[2], part)
            if entry["type"] == "directory" and is_reached:
                folders.append(url)
    return dict(sorted(found.items()))


def _entries(folder: str, *, root: str, deep: bool, prefix: str) -> dict[str, Entry]:
    attempt = partial(file_systems.entries, folder, deep=deep, prefix=prefix)
    try:
        return {f"{folder}/{name}": e for name, e in retrying(folder, "list", attempt).items()}
    except Missing:
        if folder == root:
            return {}
        raise Error(f"{folder}: cannot list: it was there a moment ago. Try again.") from None


def read(
    url: str,
    start: int = 0,
    stop: int | None = None,
    check: Callable[[bytes], bool] = lambda _: True,
) -> bytes:
    """Read a range, or the whole object. A response that is short or fails `check` is retried."""

    def attempt() -> bytes:
        if is_web(url):
            data = web.read(url, start, stop)
        elif file_systems.scheme_of(url) in file_systems.S3:
            data = s3_ranges.read(url, start, stop)
        else:
            data = file_systems.read(url, start, stop)
        if stop is not None and len(data) != stop - start:
            file_systems.refuse_encoded(url)
            raise BadResponse(f"got {len(data):,} of the {stop - start:,} bytes at {start:,}")
        if not check(data):
            raise BadResponse("its bytes do not match their checksum")
        return data

    return b"" if start == stop else retrying(url, "read", attempt)


def confirmed(
    reader: Callable[..., bytes], url: str, start: int = 0, stop: int | None = None
) -> bytes:
    """Read bytes that have no checksum: once under TLS, and otherwise until two reads agree."""

    def agrees(data: bytes) -> bool:
        return checksum(data) == checksum(reader(url, start, stop))

    twice = start != stop and retrying(url, "read", partial(_lacks_tls, url))
    return reader(url, start, stop, agrees) if twice else reader(url, start, stop)


def confirmed_chunks(url: str, start: int, stop: int) -> Iterator[bytes]:
    if is_web(url):
        return stream(url, start, stop, twice=_lacks_tls(url))
    return _ranges(partial(confirmed, read), url, start, stop)


def chunks(url: str, start: int, stop: int) -> Iterator[bytes]:
    """Yield a range in order, resuming after a fault. The caller must check the bytes."""
    return stream(url, start, stop) if is_web(url) else _ranges(read, url, start, stop)


def _ranges(reader: Callable[..., bytes], url: str, start: int, stop: int) -> Iterator[bytes]:
    """Yield a range in chunks, fetching the next while the caller uses the current one.

    The first chunk of a long range is small, and nothing is fetched ahead of it, since many callers
    want only a file's first bytes.
    """
    if stop - start > 4 * _FIRST_CHUNK:
        yield reader(url, start, start + _FIRST_CHUNK)
        start += _FIRST_CHUNK
    ahead: Future[bytes] | None = None
    for low in range(start, stop, _CHUNK):
        earlier, ahead = ahead, threads().submit(reader, url, low, min(low + _CHUNK, stop))
        if earlier:
            yield earlier.result()
    if ahead:
        yield ahead.result()


def stream(
    url: str, start: int = 0, stop: int | None = None, *, twice: bool = False, name: str = ""
) -> Iterator[bytes]:
    """Yield `web.chunks`, resuming after a fault. With `twice`, two reads must agree."""
    backoff = Backoff(url, "read")
    while start != stop:
        try:
            again = web.chunks(url, start, stop)
            for data in web.chunks(url, start, stop, name):
                if twice and data != next(again, None):
                    raise BadResponse("two reads of it differ")
                start += len(data)
                yield data
                backoff = Backoff(url, "read")  # the budget is for one fault, not for a whole file
            return
        except Error:
            raise
        except Exception as error:
            fault = error
        backoff.wait(fault)


def threads(purpose: str = "request") -> ThreadPoolExecutor:
    """Return a pool for requests. A task that waited for a task of its own pool could deadlock."""
    return _threads(os.getpid(), purpose)


@cache
def _threads(process: int, purpose: str) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_POOLS[purpose], f"tokenloom-{purpose}")
