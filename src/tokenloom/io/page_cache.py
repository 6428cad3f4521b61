"""Pages of remote files, kept on disk for all processes of a machine, within a limit.

The cache is one file: a count of the pages ever written, an index, and a ring in which each new
page replaces the oldest. A page's key selects a set of the index. Its entry there has a hash of it
that is seeded by the key, so a torn, replaced or damaged one is simply a miss, and readers need no
lock. Consecutive pages of a file have consecutive keys.
"""

import errno
import fcntl
import os
import re
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices
from tokenloom.core.errors import UsageError
from tokenloom.io.cache import cache_folder
from tokenloom.io.scatter import read_many

PAGE = 1 << 16
"""Bytes in a page. Stored datasets have a checksum for each page, so it can never change."""
KEYS = 1 << 62
"""A file's first key is below this."""

_WAYS = 8
_ENTRY = np.dtype([("key", "<i8"), ("sum", "<u8"), ("turn", "<i8")])
"""`turn` is the count after the page was written."""
_SET = _WAYS * _ENTRY.itemsize
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}


def page_cache() -> "PageCache":
    text = os.environ.get("TOKENLOOM_CACHE_SIZE") or "16GB"
    if not (size := re.fullmatch(r"\s*(\d+\.?\d*)\s*([kmgt]?)i?b?\s*", text.lower())):
        raise UsageError(f"TOKENLOOM_CACHE_SIZE must be a size such as 50GB, not {text!r}.")
    return _opened(cache_folder() / "pages", int(float(size[1]) * _UNITS[size[2]]), os.getpid())


@lru_cache(1)
def _opened(folder: Path, size: int, process: int) -> "PageCache":
    return PageCache(folder, size)


class CacheLookup(NamedTuple):
    """For each page its key, its slot in the ring or -1, and the sum that it should have."""

    keys: Indices
    slots: Indices
    sums: NDArray[np.uint64]

    def part(self, start: int, stop: int) -> "CacheLookup":
        return CacheLookup(self.keys[start:stop], self.slots[start:stop], self.sums[start:stop])


class PageCache:
    """If the disk is full or cannot be written, it holds nothing."""

    def __init__(self, folder: Path, size: int) -> None:
        self.pages = 0
        """How many it has room for."""
        pages = (size - PAGE) // (PAGE + _SET)
        self._ring = -(-(pages + 1) * _SET // 4096) * 4096
        self._writing, self._turns = threading.Lock(), threading.Condition()
        self._taken: set[int] = set()
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            path = folder / f"{pages}.ring"
            for other in set(folder.glob("*.ring")) - {path}:  # made under another limit
                other.unlink(missing_ok=True)
            if pages > 0:
                self._file, self.pages = os.open(path, os.O_RDWR | os.O_CREAT, 0o600), pages
                weakref.finalize(self, os.close, self._file).atexit = False

    def find(self, keys: Indices) -> CacheLookup:
        if not self.pages:
            return CacheLookup(keys, np.full_like(keys, -1), np.zeros(len(keys), np.uint64))
        sets = np.zeros((len(keys), _WAYS), _ENTRY)
        offsets = (keys % self.pages + 1) * _SET
        self._read(offsets, np.full_like(keys, _SET), sets.reshape(-1).view(np.uint8), _SET)
        turns = np.where(sets["key"] == keys[:, None], sets["turn"], 0)
        ways = np.arange(len(keys)), turns.argmax(axis=1)
        there = turns[ways] > max(self._count() - self.pages, 0)
        return CacheLookup(
            keys, np.where(there, (turns[ways] - 1) % self.pages, -1), sets["sum"][ways]
        )

    def read(self, found: CacheLookup, sizes: Indices, out: NDArray[np.uint8]) -> NDArray[np.bool_]:
        """Put a page at every `PAGE` bytes of `out`. Returns which of them are right."""
        if not (right := found.slots >= 0).any():
            return right
        sizes = sizes * right
        self._read(self._ring + found.slots * right * PAGE, sizes, out, PAGE)
        right &= _sums(found.keys, sizes, out.data) == found.sums
        return right

    def put(self, keys: Indices, data: memoryview) -> None:
        """`keys` are consecutive, and `data` has their pages."""
        if not self.pages:
            return
        sums, done = _sums(keys, np.full_like(keys, PAGE), data), 0
        with suppress(OSError), self._writing, self._locked(KEYS + (KEYS >> 1), 1):
            while done < len(keys):
                count = self._count()
                slot, first = count % self.pages, int(keys[done]) % self.pages
                size = min(len(keys) - done, self.pages - slot, self.pages - first)
                part, place = slice(done, done + size), (first + 1) * _SET
                os.pwrite(self._file, (count + size).to_bytes(7, "little"), 0)
                os.pwrite(self._file, data[done * PAGE :][: size * PAGE], self._ring + slot * PAGE)
                sets, rows = np.zeros((size, _WAYS), _ENTRY), np.arange(size)
                os.preadv(self._file, [sets.view(np.uint8).data], place)
                sets["turn"] *= sets["turn"] <= count  # any later one is damage
                oldest = rows, sets["turn"].argmin(axis=1)
                sets["key"][oldest], sets["sum"][oldest] = keys[part], sums[part]
                sets["turn"][oldest] = count + 1 + rows
                os.pwrite(self._file, sets.tobytes(), place)
                done += size

    @contextmanager
    def fetching(self, keys: Indices) -> Iterator[None]:
        """Keeps other threads and processes from fetching these consecutive pages meanwhile."""
        own = set(keys.tolist())
        with self._turns:
            self._turns.wait_for(lambda: own.isdisjoint(self._taken))
            self._taken |= own
        try:
            with self._locked(int(keys[0]), len(keys)):
                yield
        finally:
            with self._turns:
                self._taken -= own
                self._turns.notify_all()

    @contextmanager
    def _locked(self, start: int, size: int) -> Iterator[None]:
        """A lock ends with its process. Without one, the worst is a page fetched twice."""

        def lock(how: int) -> None:
            while self.pages:
                try:
                    fcntl.lockf(self._file, how, size, start)
                    return
                except OSError as error:
                    if error.errno != errno.EDEADLK:
                        return
                time.sleep(0.005)  # the system takes all threads of a process for one

        lock(fcntl.LOCK_EX)
        try:
            yield
        finally:
            lock(fcntl.LOCK_UN)

    def _count(self) -> int:
        with suppress(OSError):
            return int.from_bytes(os.pread(self._file, 7, 0), "little")
        return 0

    def _read(self, offsets: Indices, sizes: Indices, out: NDArray[np.uint8], step: int) -> None:
        files, places = np.full_like(offsets, self._file), np.arange(len(offsets)) * step
        read_many(files, offsets, sizes, out, places)


def _sums(keys: Indices, sizes: Indices, data: memoryview) -> NDArray[np.uint64]:
    pages = zip(range(0, len(keys) * PAGE, PAGE), sizes.tolist(), keys.tolist(), strict=True)
    sums = [xxhash.xxh3_64_intdigest(data[at : at + size], key) for at, size, key in pages]
    return np.array(sums, np.uint64)
