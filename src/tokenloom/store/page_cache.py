"""Pages of remote files, kept on disk for all processes of a machine, within a limit.

The cache is one file: a table of sets, then a slot for each entry. A page can only be in the set
that its key selects, where it replaces the one that was used longest ago. Each slot begins with a
hash of its page that is seeded by the key, so a torn, stale or damaged one is simply a miss, and
nobody needs a lock to read or write.
"""

import fcntl
import os
import re
import struct
import time
import weakref
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path

import xxhash

from tokenloom.core.errors import UsageError
from tokenloom.store.cache import cache_folder
from tokenloom.store.manifest import PAGE

_WAYS = 16
_SET = struct.Struct(f"<{2 * _WAYS}Q")
"""Each entry's key, and when it was last used."""
_SLOT = 8 + PAGE
_LOCKS = 4096
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}


def page_cache() -> "PageCache":
    text = os.environ.get("TOKENLOOM_CACHE_SIZE") or "16GB"
    if not (size := re.fullmatch(r"\s*(\d+\.?\d*)\s*([kmgt]?)i?b?\s*", text.lower())):
        raise UsageError(f"TOKENLOOM_CACHE_SIZE must be a size such as 50GB, not {text!r}.")
    return _opened(cache_folder() / "pages", int(float(size[1]) * _UNITS[size[2]]))


class PageCache:
    """If the disk is full or cannot be written, it holds nothing."""

    def __init__(self, folder: Path, size: int) -> None:
        self._folder, self._sets = folder, size // (_WAYS * _SLOT + _SET.size)
        self._file = -1
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            path = folder / f"{self._sets}.sets"
            for other in set(folder.glob("*.sets")) - {path}:  # made under another limit
                other.unlink(missing_ok=True)
            if self._sets:
                self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
                weakref.finalize(self, os.close, self._file).atexit = False

    def _entries(self, key: int) -> tuple[int, tuple[int, ...]]:
        number = key % self._sets
        table = os.pread(self._file, _SET.size, number * _SET.size)
        return number * _WAYS, _SET.unpack(table.ljust(_SET.size, b"\0"))

    def _touch(self, entry: int, key: int) -> int:
        """Returns the offset of its slot."""
        os.pwrite(self._file, struct.pack("<QQ", key, time.time_ns()), 16 * entry)
        return self._sets * _SET.size + entry * _SLOT

    def get(self, key: int, into: memoryview | None) -> bool:
        """Without anything to read it `into`, whether it seems to be there."""
        if self._file < 0:
            return False
        with suppress(OSError, ValueError):
            first, entries = self._entries(key)
            offset, stored = self._touch(first + entries[::2].index(key), key), bytearray(8)
            if into is None:
                return True
            whole = os.preadv(self._file, [stored, into], offset) == 8 + len(into)
            return whole and stored == xxhash.xxh3_64_digest(into, key)
        return False

    def put(self, key: int, page: memoryview) -> None:
        if self._file < 0:
            return
        with suppress(OSError):
            first, entries = self._entries(key)
            keys, times = entries[::2], entries[1::2]
            way = keys.index(key) if key in keys else times.index(min(times))
            offset = self._touch(first + way, key)
            os.pwritev(self._file, [xxhash.xxh3_64_digest(page, key), page], offset)

    @contextmanager
    def fetching(self, keys: Iterable[int]) -> Iterator[None]:
        """Keeps others from fetching the same at the same time. A lock ends with its process."""
        with ExitStack() as stack:
            with suppress(OSError):
                for number in sorted({key % _LOCKS for key in keys}):
                    lock = os.open(self._folder / f"{number}.lock", os.O_RDWR | os.O_CREAT, 0o600)
                    stack.callback(os.close, lock)
                    fcntl.flock(lock, fcntl.LOCK_EX)
                    stack.callback(fcntl.flock, lock, fcntl.LOCK_UN)  # a fork may share the file
            yield


_opened = lru_cache(1)(PageCache)
