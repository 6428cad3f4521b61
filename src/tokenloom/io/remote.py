"""Requests to object storage, through fsspec. Transient faults are retried."""

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from typing import Any, TypeVar
from urllib.parse import unquote

from tokenloom.core.errors import Error, UsageError, one_line
from tokenloom.core.hashing import checksum
from tokenloom.core.redaction import redact, secret_for
from tokenloom.io import s3_ranges, web
from tokenloom.io.urls import is_web

T = TypeVar("T")
B = TypeVar("B", bytes, memoryview)

THREADS = 32
_BAD_RESPONSE_TRIES = 10
_CHUNK = 8 << 20
_PACKAGES = {"s3": "s3fs", "s3a": "s3fs", "gs": "gcsfs", "gcs": "gcsfs"}
_PERMANENT = (PermissionError, IsADirectoryError, NotImplementedError, ValueError)


class Missing(Error):
    """There is no such object."""


class BadResponse(Exception):
    """A response has the wrong length or the wrong bytes. Asking again may help."""


class _Backoff:
    """Waits longer after each fault, until `$TOKENLOOM_RETRY_SECONDS` have gone into waiting."""

    def __init__(self, url: str, action: str) -> None:
        self._what = f"{url}: cannot {action}"
        self._tries, self._waited = 0, 0.0

    def wait(self, error: Exception) -> None:
        """Sleep before a retry, or raise. The cause is not chained, as it may quote a secret."""
        self._tries += 1
        found = getattr(error, "strerror", None) or str(error) or type(error).__name__
        found = one_line(redact(found, from_library=True)[:300]).rstrip(".")
        if isinstance(error, FileNotFoundError):
            thing = "bucket" if self._what.endswith("write") else "object"
            raise Missing(f"{self._what}: there is no such {thing}. Check the URL.") from None
        if isinstance(error, _PERMANENT) or "Credentials" in type(error).__name__:
            raise Error(f"{self._what}: {found}. Check the URL and the credentials.") from None
        hopeless = isinstance(error, BadResponse) and self._tries >= _BAD_RESPONSE_TRIES
        if hopeless or self._waited >= float(os.environ.get("TOKENLOOM_RETRY_SECONDS") or 120):
            raise Error(f"{self._what}: {found}, on each of {self._tries} tries.") from None
        pause = min(0.05 * 2 ** min(self._tries - 1, 10), 15) * (0.5 + os.urandom(1)[0] / 256)
        self._waited += pause
        time.sleep(pause)


def retrying(url: str, action: str, attempt: Callable[[], T]) -> T:
    backoff = _Backoff(url, action)
    while True:
        try:
            return attempt()
        except (Error, MemoryError):
            raise
        except Exception as error:
            fault = error
        backoff.wait(fault)


def connect(url: str) -> tuple[Any, str]:
    """Return the URL's fsspec file system, and the path within it."""
    scheme, _, rest = url.partition("://")
    if is_web(url):
        raise UsageError(f"{url}: files on the web can only be read, each by its own URL.")
    system = _file_system(scheme, rest.split("/")[0], secret_for(url).login, os.getpid())
    return system, system._strip_protocol(url)


@cache
def _file_system(scheme: str, host: str, login: str, process: int) -> Any:
    import fsspec

    options: dict[str, Any] = {"use_listings_cache": False, "skip_instance_cache": True}
    if scheme in ("s3", "s3a"):
        own = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
        ours = {"max_pool_connections": 2 * THREADS, "retries": {"total_max_attempts": 1}}
        options["config_kwargs"] = ours | own
        if login:
            options["key"], _, options["secret"] = map(unquote, login.partition(":"))
            login = ""
    root = f"{scheme}://{login}@{host}" if login else f"{scheme}://{host}"
    try:
        system = fsspec.url_to_fs(root, **options)[0]
    except (ImportError, ValueError) as error:
        found = redact(str(error), from_library=True).rstrip(".")
        remedy = f"pip install {_PACKAGES[scheme]}" if scheme in _PACKAGES else found
        raise UsageError(f"{scheme}:// cannot be used here: {remedy}.") from None
    if scheme in ("s3", "s3a"):
        system.retries = 1  # `retrying` does the retries, alike for every kind of storage
    return system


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


def info(url: str) -> dict[str, Any] | None:
    try:
        if is_web(url):
            return retrying(url, "read", partial(web.info, url))
        return dict(call(url, "read", "info"))
    except Missing:
        return None


def listing(url: str, method: str = "find", **options: object) -> dict[str, dict[str, Any]]:
    """Return the files that fsspec's `find` or `glob` lists, by URL."""
    try:
        found = call(url, "list", method, detail=True, **options)
    except Missing:
        return {}
    start = url.removesuffix(connect(url)[1])
    start = f"{url.partition('://')[0]}://" if start == url else start
    return {start + path: entry for path, entry in found.items() if entry["type"] == "file"}


def read(
    url: str,
    start: int = 0,
    stop: int | None = None,
    check: Callable[[bytes], bool] = lambda _: True,
) -> bytes:
    """Read a range, or the whole object. A response that is short or fails `check` is retried."""

    def attempt() -> bytes:
        if is_web(url):
            data = b"".join(web.chunks(url, start, stop))
        else:
            system, path = connect(url)
            data = system.cat_file(path, **({} if stop is None else {"start": start, "end": stop}))
        if stop is not None and len(data) != stop - start:
            raise BadResponse(f"got {len(data):,} of the {stop - start:,} bytes at {start:,}")
        if not check(data):
            raise BadResponse("its bytes do not match their checksum")
        return data

    return b"" if start == stop else retrying(url, "read", attempt)


def read_range(
    url: str, start: int, stop: int, check: Callable[[bytes | memoryview], bool] = lambda _: True
) -> memoryview:
    """Read as `read` does, but through the S3 fast path where that applies."""
    if url.startswith(("s3://", "s3a://")):
        data = s3_ranges.try_range(*connect(url), start, stop)
        if data is not None and len(data) == stop - start and check(data):
            return data
    return memoryview(read(url, start, stop, check))


def confirmed(reader: Callable[..., B], url: str, start: int = 0, stop: int | None = None) -> B:
    """Read bytes that have no checksum: once under TLS, and otherwise until two reads agree."""

    def agrees(data: B) -> bool:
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
    """Yield a range in chunks, fetching the next while the caller uses the current one."""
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
    backoff = _Backoff(url, "read")
    while start != stop:
        try:
            again = web.chunks(url, start, stop)
            for data in web.chunks(url, start, stop, name):
                if twice and data != next(again, None):
                    raise BadResponse("two reads of it differ")
                start += len(data)
                yield data
            return
        except Error:
            raise
        except Exception as error:
            fault = error
        backoff.wait(fault)


def threads() -> ThreadPoolExecutor:
    """Return the pool for requests. A task that waited for another task could deadlock it."""
    return _threads(os.getpid())


@cache
def _threads(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(THREADS, "tokenloom-request")
