"""A shortcut for ranges of S3 objects: obstore needs a fifth of s3fs's CPU time, and no GIL.

It borrows the endpoint, region and credentials that s3fs has found. It never reports a fault:
the caller asks s3fs instead, which knows every setting and what to say.
"""

import os
import sys
import threading
import time
from typing import Any

_RENEW_AFTER = 300
"""Seconds. botocore renews passing credentials at least ten minutes before they end."""
_PATIENCE = 8
"""Faults in a row, after which the shortcut is closed until it is renewed."""


class _Bucket:
    def __init__(self, system: Any, name: str) -> None:
        self.made, self.faults = time.monotonic(), 0
        try:
            self.store = _store(system, name)
        except Exception:
            self.faults = _PATIENCE


def _store(system: Any, bucket: str) -> Any:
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


_buckets: dict[tuple[int, str], _Bucket] = {}
_lock = threading.Lock()
_inherited = False


def _after_fork() -> None:
    """obstore's threads do not survive a fork, and a child that used them would hang."""
    global _lock, _inherited
    _lock, _inherited = threading.Lock(), "obstore" in sys.modules


os.register_at_fork(after_in_child=_after_fork)


def try_range(system: Any, path: str, start: int, stop: int) -> memoryview | None:
    if _inherited:
        return None
    name, _, key = path.partition("/")
    with _lock:
        bucket = _buckets.get((id(system), name))
        if bucket is None or time.monotonic() - bucket.made > _RENEW_AFTER:
            bucket = _buckets[id(system), name] = _Bucket(system, name)
    if bucket.faults >= _PATIENCE:
        return None
    try:
        data = memoryview(bucket.store.get_range(key, start=start, end=stop))
    except Exception:
        bucket.faults += 1
        return None
    bucket.faults = 0
    return data
