"""Telling passing faults of a request from lasting ones, and waiting for the former to pass."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from tokenloom.core.errors import Error, one_line
from tokenloom.core.redaction import redact

T = TypeVar("T")

_FIRST_PAUSE = 0.05
_BAD_RESPONSE_TRIES = 10
_PERMANENT = (PermissionError, IsADirectoryError, NotImplementedError, ValueError)


class Missing(Error):
    """There is no such object."""


class BadResponse(Exception):
    """A response has the wrong length or the wrong bytes. Asking again may help."""


class Backoff:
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
        status, headers = _response_of(error)
        if status in (401, 403) or _is_permanent(error):
            raise Error(f"{self._what}: {found}. Check the URL and the credentials.") from None
        left = float(os.environ.get("TOKENLOOM_RETRY_SECONDS") or 120) - self._waited
        hopeless = isinstance(error, BadResponse) and self._tries >= _BAD_RESPONSE_TRIES
        if hopeless or left <= 0:
            raise Error(f"{self._what}: {found}, on each of {self._tries} tries.") from None
        if (asked := _retry_after(headers)) > left:
            raise Error(
                f"{self._what}: {found}, and the server asks for a wait of {asked:,.0f} s. "
                "Try again later, or raise $TOKENLOOM_RETRY_SECONDS."
            ) from None
        pause = min(_FIRST_PAUSE * 2 ** min(self._tries - 1, 10), 15) * (
            0.5 + os.urandom(1)[0] / 256
        )
        pause = max(pause, asked)
        self._waited += pause
        time.sleep(pause)


def retrying(url: str, action: str, attempt: Callable[[], T]) -> T:
    """Call `attempt` until it succeeds. A fault that lasts becomes an `Error` that names `url`."""
    backoff = Backoff(url, action)
    while True:
        try:
            return attempt()
        except (Error, MemoryError):
            raise
        except Exception as error:
            fault = error
        backoff.wait(fault)


def _is_permanent(error: Exception) -> bool:
    is_gcs_403 = str(error).startswith("Forbidden: ")  # gcsfs raises a plain OSError
    return is_gcs_403 or isinstance(error, _PERMANENT) or "Credentials" in type(error).__name__


def _response_of(error: Exception) -> tuple[object, dict[str, str]]:
    """Return the HTTP status and the lower-cased headers behind an error, where it has them."""
    response: Any = getattr(error, "response", None)
    if response is None:  # s3fs wraps botocore's errors. Those of urllib are responses themselves.
        response = getattr(error.__cause__, "response", error)
    if isinstance(response, dict):  # botocore, whose 403 for a skewed clock or a limit can pass
        return None, response.get("ResponseMetadata", {}).get("HTTPHeaders", {})
    status = getattr(response, "status_code", None) or getattr(response, "code", None)
    headers = getattr(response, "headers", None) or {}
    return status, {name.lower(): value for name, value in headers.items()}


def _retry_after(headers: dict[str, str]) -> float:
    """Return the seconds that `Retry-After` asks for. A date is read on the server's own clock."""
    from email.utils import mktime_tz, parsedate_tz

    value = headers.get("retry-after", "").strip()
    if value.isdecimal():
        return float(value)
    with suppress(ValueError, OverflowError):
        if until := parsedate_tz(value):
            now = parsedate_tz(headers.get("date", ""))
            return mktime_tz(until) - (mktime_tz(now) if now else time.time())
    return 0.0
