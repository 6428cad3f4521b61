"""Reading S3 objects as files on the web, by URLs that s3fs signs, for far less CPU time.

Where that fails, s3fs reads them itself: it supports every setting, and gives the better error.
"""

import time
from functools import lru_cache, partial
from typing import Any

from tokenloom.io import file_systems, web

_RENEW_SECONDS = 300  # botocore renews temporary credentials at least ten minutes before expiry
_VALID_SECONDS = 3600
_MAX_FAILURES = 8


def read(url: str, start: int, stop: int | None) -> bytes:
    """Read a range, or the whole object, in one attempt."""
    system, path = file_systems.connect(url)
    signer = _signer(system, system.s3, int(time.time() // _RENEW_SECONDS))
    if signer.failures < _MAX_FAILURES and not system.config_kwargs.get("proxies"):
        try:
            data = web.read(signer.sign(path), start, stop)
        except Exception as error:
            if getattr(error, "code", None) in (429, 503):  # the server wants fewer requests
                raise
        else:
            signer.failures = 0
            return data
    data = file_systems.read(url, start, stop)
    signer.failures += 1
    return data


class _Signer:
    def __init__(self, system: Any) -> None:
        self.sign = lru_cache(1024)(partial(system.sign, expiration=_VALID_SECONDS))
        self.failures = 0
        """How many reads in a row only s3fs could do."""


@lru_cache(64)
def _signer(system: Any, client: Any, period: int) -> _Signer:
    """Return the signer of a period. `client` is in the key, since file systems compare equal."""
    client.meta.events.register_first("choose-signer.s3", _version_4, unique_id=__name__)
    return _Signer(system)


def _version_4(signature_version: object, **_: object) -> str | None:
    """Keep botocore from signing URLs with version 2, which all but the oldest buckets refuse."""
    return "s3v4-query" if signature_version in ("v4-query", "s3v4-query") else None
