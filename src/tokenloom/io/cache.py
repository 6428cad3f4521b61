"""The local cache folder. Anything in it may be deleted at any time, which only costs time."""

import os
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from tokenloom.core.errors import Error
from tokenloom.core.hashing import digest
from tokenloom.io.files import atomic_write
from tokenloom.io.inputs import Stamp
from tokenloom.io.urls import is_url


def cache_folder() -> Path:
    if chosen := os.environ.get("TOKENLOOM_CACHE"):
        return Path(chosen).absolute()
    import platformdirs

    return platformdirs.user_cache_path("tokenloom")


def settled(stamp: Stamp, when: int) -> bool:
    """Tell whether every write after the time `when` is sure to change the stamp.

    File clocks tick every few milliseconds, and on some file systems every second or two.
    """
    tick = 2_000_000_000 if stamp[2] % 1_000_000_000 == 0 else 20_000_000
    return stamp[2] + tick < when


class ChecksumCache:
    """Remembers files' checksums for as long as their stamps stay the same."""

    def __init__(self, subject: Path | str) -> None:
        location = str(subject) if is_url(subject) else os.path.realpath(subject)
        self._path = cache_folder() / "checksums" / digest(location)
        self._old: dict[bytes, tuple[Stamp, str]] = {}
        self._new: dict[bytes, tuple[Stamp, str]] = {}
        with suppress(OSError, ValueError, msgspec.DecodeError):
            data = self._path.read_bytes()
            self._old = msgspec.msgpack.decode(data, type=dict[bytes, tuple[Stamp, str]])

    def get(self, name: str, stamp: Stamp) -> str | None:
        key = os.fsencode(name)
        entry = self._new.get(key) or self._old.get(key)
        if entry is None or entry[0] != stamp:
            return None
        self._new[key] = entry
        return entry[1]

    def put(self, name: str, stamp: Stamp, checksum: str, *, hashed_at: int | None = None) -> None:
        if settled(stamp, hashed_at or time.time_ns()):
            self._new[os.fsencode(name)] = stamp, checksum

    def save(self) -> None:
        """Keep only the entries that were used. A failure to write the cache is ignored."""
        if self._new != self._old:
            with suppress(OSError, Error), atomic_write(self._path) as file:
                file.write(msgspec.msgpack.encode(self._new))
