"""A size-limited disk cache of remote files' pages, shared by all processes of a machine.

The cache is one file: a count of the pages ever written, a set-associative index, and a ring in
which each new page replaces the oldest. A page's index entry holds a hash of its bytes, seeded by
its key. So a torn, replaced or damaged page is simply a miss, and readers need no lock.
Consecutive pages of a file have consecutive keys.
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
"""The key of a file's first page is below this."""
_WRITE_LOCK = KEYS + (KEYS >> 1)  # above every page's key

_WAYS = 8
_ENTRY = np.dtype([("key", "<i8"), ("sum", "<u8"), ("turn", "<i8")])
"""`turn` is the number of pages ever written, up to and including this one."""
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
    """Each page's key, its slot in the ring (-1 for a miss), and its expected hash."""

    keys: Indices
    slots: Indices
    sums: NDArray[np.uint64]

    def part(self, start: int, stop: int) -> "CacheLookup":
        return CacheLookup(self.keys[start:stop], self.slots[start:stop], self.sums[start:stop])


class PageCache:
    """The cache file. If the disk is full or read-only, every look-up is a miss."""

    def __init__(self, folder: Path, size: int) -> None:
        self.pages = 0  # the capacity
        pages = (size - PAGE) // (PAGE + _SET)
        self.spare_bytes = max(pages, 0) * PAGE // 2
        """How much more this process may fetch that nobody has asked for yet."""
        self._ring = -(-(pages + 1) * _SET // 4096) * 4096
        self._writing = threading.Lock()
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            path = folder / f"{pages}.ring"
            for other in set(folder.glob("*.ring")) - {path}:  # made with another size limit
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
        hits = turns[ways] > max(self._count() - self.pages, 0)
        slots = np.where(hits, (turns[ways] - 1) % self.pages, -1)
        return CacheLookup(keys, slots, sets["sum"][ways])

    def read(self, found: CacheLookup, sizes: Indices, out: NDArray[np.uint8]) -> NDArray[np.bool_]:
        """Copy page i to `out[i * PAGE:]` if it is cached. Return which pages were intact."""
        if not (hits := found.slots >= 0).any():
            return hits
        sizes = np.where(hits, sizes, 0)
        self._read(self._ring + np.maximum(found.slots, 0) * PAGE, sizes, out, PAGE)
        hits &= _sums(found.keys, sizes, out.data) == found.sums
        return hits

    def put(self, keys: Indices, data: memoryview) -> None:
        """Store the pages in `data` under consecutive `keys`."""
        if not self.pages:
            return
        sums, done = _sums(keys, np.full_like(keys, PAGE), data), 0
        with suppress(OSError), self._writing, self.locked(_WRITE_LOCK, 1):
            while done < len(keys):
                count = self._count()
                slot, first = count % self.pages, int(keys[done]) % self.pages
                size = min(len(keys) - done, self.pages - slot, self.pages - first)
                part, place = slice(done, done + size), (first + 1) * _SET
                os.pwrite(self._file, (count + size).to_bytes(7, "little"), 0)
                os.pwrite(self._file, data[done * PAGE :][: size * PAGE], self._ring + slot * PAGE)
                sets, rows = np.zeros((size, _WAYS), _ENTRY), np.arange(size)
                os.preadv(self._file, [sets.view(np.uint8).data], place)
                sets["turn"][sets["turn"] > count] = 0  # only a damaged entry is that new
                oldest = rows, sets["turn"].argmin(axis=1)
                sets["key"][oldest], sets["sum"][oldest] = keys[part], sums[part]
                sets["turn"][oldest] = count + 1 + rows
                os.pwrite(self._file, sets.tobytes(), place)
                done += size

    @contextmanager
    def locked(self, start: int, size: int) -> Iterator[None]:
        """Lock a range of keys against other processes, but not against this one's threads.

        A lock ends with its process. If locking fails, the worst result is a page fetched twice.
        """

        def lock(how: int) -> None:
            while self.pages:
                try:
                    fcntl.lockf(self._file, how, size, start)
                    return
                except OSError as error:
                    if error.errno != errno.EDEADLK:
                        return
                time.sleep(0.005)  # a false deadlock: the kernel does not tell threads apart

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
        """Read item i to `out[i * step:]`. Items that are neighbours in the file share a read."""
        begins = np.ones(len(offsets), bool)
        begins[1:] = (np.diff(offsets) != step) | (sizes[:-1] != step)
        firsts = np.flatnonzero(begins)
        files, sizes = np.full_like(firsts, self._file), np.add.reduceat(sizes, firsts)
        read_many(files, offsets[firsts], sizes, out, firsts * step)


def _sums(keys: Indices, sizes: Indices, data: memoryview) -> NDArray[np.uint64]:
    pages = zip(range(0, len(keys) * PAGE, PAGE), sizes.tolist(), keys.tolist(), strict=True)
    sums = [xxhash.xxh3_64_intdigest(data[at : at + size], key) for at, size, key in pages]
    return np.array(sums, np.uint64)
