"""Requests to object storage, through fsspec. Passing faults are retried, lasting ones named."""

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from typing import Any, TypeVar
from urllib.parse import unquote

from tokenloom.core.errors import Error, UsageError, one_line
from tokenloom.core.hashing import checksum
from tokenloom.io import s3_ranges
from tokenloom.io.urls import is_web, scrubbed, secret_for

T = TypeVar("T")

THREADS = 32
_GARBLED_TRIES = 10
_CHUNK = 8 << 20
_EXTRAS = {"s3": "s3fs", "s3a": "s3fs", "gs": "gcsfs", "gcs": "gcsfs"}
_LASTING = (FileNotFoundError, PermissionError, IsADirectoryError, NotImplementedError, ValueError)


class Missing(Error):
    """There is no such object."""


class Garbled(Exception):
    """An answer that is not what was asked for. Asking again may help."""


class _Patience:
    """Waits longer after each fault, until `$TOKENLOOM_RETRY_SECONDS` have gone into waiting."""

    def __init__(self, url: str, action: str) -> None:
        self._what = f"{url}: cannot {action}"
        self._tries, self._waited = 0, 0.0

    def wait(self, error: Exception) -> None:
        """The cause is not chained, since a library's message may quote a secret."""
        self._tries += 1
        found = getattr(error, "strerror", None) or str(error) or type(error).__name__
        found = one_line(scrubbed(found)[:300]).rstrip(".")
        if isinstance(error, FileNotFoundError):
            thing = "bucket" if self._what.endswith("write") else "object"
            raise Missing(f"{self._what}: there is no such {thing}. Check the URL.") from None
        if isinstance(error, _LASTING) or "Credentials" in type(error).__name__:
            raise Error(f"{self._what}: {found}. Check the URL and the credentials.") from None
        hopeless = isinstance(error, Garbled) and self._tries >= _GARBLED_TRIES
        if hopeless or self._waited >= float(os.environ.get("TOKENLOOM_RETRY_SECONDS") or 120):
            raise Error(f"{self._what}: {found}, on each of {self._tries} tries.") from None
        pause = min(0.05 * 2 ** min(self._tries - 1, 10), 15) * (0.5 + os.urandom(1)[0] / 256)
        self._waited += pause
        time.sleep(pause)


def retrying(url: str, action: str, attempt: Callable[[], T]) -> T:
    patience = _Patience(url, action)
    while True:
        try:
            return attempt()
        except (Error, MemoryError):
            raise
        except Exception as error:
            fault = error
        patience.wait(fault)


def connect(url: str) -> tuple[Any, str]:
    """The URL's file system, and its path there."""
    scheme, _, rest = url.partition("://")
    if is_web(url):
        raise UsageError(f"{url}: files on the web can only be read, each by its own URL.")
    system = _file_system(scheme, rest.split("/")[0], secret_for(url).user, os.getpid())
    return system, system._strip_protocol(url)


@cache
def _file_system(scheme: str, host: str, user: str, process: int) -> Any:
    import fsspec

    options: dict[str, Any] = {"use_listings_cache": False, "skip_instance_cache": True}
    if scheme in ("s3", "s3a"):
        own = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
        ours = {"max_pool_connections": 2 * THREADS, "retries": {"total_max_attempts": 1}}
        options["config_kwargs"] = ours | own
        if user:
            options["key"], _, options["secret"] = map(unquote, user.partition(":"))
            user = ""
    try:
        system = fsspec.url_to_fs(f"{scheme}://{f'{user}@' * bool(user)}{host}", **options)[0]
    except (ImportError, ValueError) as error:
        found = scrubbed(str(error)).rstrip(".")
        remedy = f"pip install {_EXTRAS[scheme]}" if scheme in _EXTRAS else found
        raise UsageError(f"{scheme}:// cannot be used here: {remedy}.") from None
    if scheme in ("s3", "s3a"):
        system.retries = 1  # retrying is done here, and for every kind of storage alike
    return system


def _is_plain(url: str) -> bool:
    """Whether it is reached without TLS, so that nothing vouches for the bytes on the way."""
    if not url.startswith(("s3://", "s3a://")):
        return url.startswith(("http://", "ftp://"))
    return str(connect(url)[0].s3.meta.endpoint_url).startswith("http://")


def call(url: str, action: str, method: str, *arguments: Any, **options: Any) -> Any:
    """A method of the URL's file system, which takes the path first."""

    def attempt() -> Any:
        system, path = connect(url)
        return getattr(system, method)(path, *arguments, **options)

    return retrying(url, action, attempt)


def info(url: str) -> dict[str, Any] | None:
    from tokenloom.io import web

    try:
        if is_web(url):
            return retrying(url, "read", partial(web.info, url))
        return dict(call(url, "read", "info"))
    except Missing:
        return None


def listing(url: str, method: str = "find", **options: Any) -> dict[str, dict[str, Any]]:
    """The files that fsspec's `find` or `glob` gives, by URL."""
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
    """The range, or the whole object. An answer that is short or fails `check` is fetched again."""

    def attempt() -> bytes:
        if is_web(url):
            from tokenloom.io import web

            data = b"".join(web.chunks(url, start, stop))
        else:
            system, path = connect(url)
            data = system.cat_file(path, **({} if stop is None else {"start": start, "end": stop}))
        if stop is not None and len(data) != stop - start:
            raise Garbled(f"got {len(data):,} of the {stop - start:,} bytes at {start:,}")
        if not check(data):
            raise Garbled("its bytes do not match their checksum")
        return data

    return b"" if start == stop else retrying(url, "read", attempt)


def read_range(
    url: str, start: int, stop: int, check: Callable[[Any], bool] = lambda _: True
) -> memoryview:
    """`read`, for those who read much."""
    if url.startswith(("s3://", "s3a://")):
        data = s3_ranges.try_range(*connect(url), start, stop)
        if data is not None and len(data) == stop - start and check(data):
            return data
    return memoryview(read(url, start, stop, check))


def confirmed(reader: Callable[..., T], url: str, start: int, stop: int) -> T:
    """For bytes that have no checksum. TLS vouches for them; without it, two reads must agree."""

    def agrees(data: Any) -> bool:
        again: Any = reader(url, start, stop)
        return checksum(data) == checksum(again)

    plain = start < stop and retrying(url, "read", partial(_is_plain, url))
    return reader(url, start, stop, agrees) if plain else reader(url, start, stop)


def confirmed_chunks(url: str, start: int, stop: int) -> Iterator[bytes]:
    if not is_web(url):
        yield from _ranges(partial(confirmed, read), url, start, stop)
    else:
        yield from _streamed(url, start, stop, twice=_is_plain(url))


def chunks(url: str, start: int, stop: int | None) -> Iterator[bytes]:
    """The range in order. After a fault it goes on from there."""
    if is_web(url) or stop is None:
        return _streamed(url, start, stop)
    return _ranges(read, url, start, stop)


def _ranges(reader: Callable[..., bytes], url: str, start: int, stop: int) -> Iterator[bytes]:
    """The next part is on its way while one is used."""
    ahead: Future[bytes] | None = None
    for low in range(start, stop, _CHUNK):
        earlier, ahead = ahead, threads().submit(reader, url, low, min(low + _CHUNK, stop))
        if earlier:
            yield earlier.result()
    if ahead:
        yield ahead.result()


def _streamed(url: str, start: int, stop: int | None, *, twice: bool = False) -> Iterator[bytes]:
    from tokenloom.io import web

    patience = _Patience(url, "read")
    while start != stop:
        try:
            again = web.chunks(url, start, stop)
            for data in web.chunks(url, start, stop):
                if twice and data != next(again, None):
                    raise Garbled("two reads of it differ")
                start += len(data)
                yield data
            return
        except Exception as error:
            fault = error
        patience.wait(fault)


def threads() -> ThreadPoolExecutor:
    """For requests. A task here must not wait for another."""
    return _threads(os.getpid())


@cache
def _threads(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(THREADS, "tokenloom-request")
