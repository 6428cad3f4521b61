"""A fast path for ranges of S3 objects: obstore needs a fifth of s3fs's CPU time, and no GIL.

It borrows the endpoint, region and credentials that s3fs has found. It never raises: the caller
falls back to s3fs, which supports every setting and gives the better error.
"""

import os
import sys
import threading
import time
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from obstore.store import S3Store

_RENEW_SECONDS = 300  # botocore renews temporary credentials at least ten minutes before expiry
_MAX_FAULTS = 8  # after this many in a row, the fast path is off until the client is renewed


class _BucketClient:
    def __init__(self, system: Any, name: str) -> None:
        self.made, self.faults = time.monotonic(), 0
        try:
            self.store = _store(system, name)
        except Exception:
            self.faults = _MAX_FAULTS


def _store(system: Any, bucket: str) -> "S3Store":
    from fsspec.asyn import sync
    from obstore.store import S3Store

    client = system.s3
    config: Any = {"endpoint": client.meta.endpoint_url, "region": client.meta.region_name}
    config |= {"request_payer": bool(system.req_kw), "skip_signature": bool(system.anon)}
    if not system.anon:
        keys = sync(system.loop, client._get_credentials().get_frozen_credentials)
        config |= {"access_key_id": keys.access_key, "secret_access_key": keys.secret_key}
        config |= {"session_token": keys.token} if keys.token else {}
    return S3Store(
        bucket, config=config, client_options={"allow_http": True}, retry_config={"max_retries": 0}
    )


_clients: dict[tuple[int, str], _BucketClient] = {}
_lock = threading.Lock()
_forked_after_use = False


def _after_fork() -> None:
    """Turn the fast path off if obstore is loaded: its threads do not survive a fork."""
    global _lock, _forked_after_use
    _lock, _forked_after_use = threading.Lock(), "obstore" in sys.modules


os.register_at_fork(after_in_child=_after_fork)


def try_range(system: Any, path: str, start: int, stop: int) -> memoryview | None:
    if _forked_after_use:
        return None
    name, _, key = path.partition("/")
    with _lock:
        bucket = _clients.get((id(system), name))
        if bucket is None or time.monotonic() - bucket.made > _RENEW_SECONDS:
            bucket = _clients[id(system), name] = _BucketClient(system, name)
    if bucket.faults >= _MAX_FAULTS:
        return None
    try:
        data = memoryview(bucket.store.get_range(key, start=start, end=stop))
    except Exception:
        bucket.faults += 1
        return None
    bucket.faults = 0
    return data
