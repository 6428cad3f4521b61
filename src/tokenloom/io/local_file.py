"""One immutable file, read with checks and within the process's limit on open files."""

import os
import resource
import threading
import time
import weakref
from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import xxhash
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices
from tokenloom.core.errors import Error, wrap_os_errors
from tokenloom.core.hashing import checksum, checksum_of, file_checksum
from tokenloom.io.cache import settled
from tokenloom.io.inputs import InputFile, stamp_of
from tokenloom.io.page_cache import PAGE
from tokenloom.io.scatter import read_many

REMEDY = "Copy the dataset again, or rerun its build."
_ADVICE_BYTES = 1 << 18  # Linux follows read-ahead advice only up to the disk's largest request
_HASHED_AT_ONCE = 1 << 20

_kept_open: set[int] = set()
_lock = threading.Lock()


def _reset_lock() -> None:
    global _lock
    _lock = threading.Lock()


os.register_at_fork(after_in_child=_reset_lock)


def descriptor_budget() -> int:
    """Return how many files may stay open: a quarter of the process's limit."""
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return 8192 if soft == resource.RLIM_INFINITY else min(soft // 4, 8192)


def _close_kept(descriptor: int) -> None:
    _kept_open.discard(descriptor)
    os.close(descriptor)


class LocalFile:
    """A file of known size and checksum.

    The first files that a process reads stay open, and the rest are opened for each use. Under
    shuffled reads, eviction would gain nothing and would need a lock around every read.
    """

    __slots__ = (
        "__weakref__",
        "_descriptor",
        "_trusted",
        "checksum",
        "path",
        "since",
        "size",
        "sums",
    )

    def __init__(
        self, path: str, size: int, checksum: str, since: int, sums: tuple[str, str] | None = None
    ) -> None:
        self.path, self.size, self.checksum = path, size, checksum
        self.sums = sums
        """The path and checksum of the file with its pages' checksums. A single page needs none."""
        self.since = since
        """When the reader opened the dataset. A file written to since then is hashed again."""
        self._descriptor = -1
        self._trusted = (0, 0)

    @classmethod
    def just_checked(cls, path: str, size: int, checksum: str) -> "LocalFile":
        """Trust a verified file, and keep it open if possible so that it survives deletion."""
        file = cls(path, size, checksum, time.time_ns())
        file.release(file.open(descriptor_budget()))
        file._trusted = file.stamp() or (0, 0)
        return file

    def __reduce__(self) -> tuple[object, ...]:
        return LocalFile, (self.path, self.size, self.checksum, self.since, self.sums)

    def open(self, budget: int) -> int:
        """Return a descriptor, which the caller must pass to `release`."""
        if self._descriptor >= 0:
            return self._descriptor
        try:
            descriptor = os.open(self.path, os.O_RDONLY)
        except OSError as error:
            remedy = f" {REMEDY}" if isinstance(error, FileNotFoundError) else ""
            raise Error(f"{self.path}: cannot read: {error.strerror}.{remedy}") from error
        if len(_kept_open) < budget:
            with _lock:
                if self._descriptor < 0:
                    self._descriptor = descriptor
                    _kept_open.add(descriptor)
                    weakref.finalize(self, _close_kept, descriptor).atexit = False
        return descriptor

    def release(self, descriptor: int) -> None:
        if descriptor != self._descriptor:
            os.close(descriptor)

    def read_ahead(self, offset: int, size: int) -> None:
        descriptor = self.open(descriptor_budget())
        with suppress(OSError, AttributeError):  # macOS has no such call
            for at in range(offset, offset + size, _ADVICE_BYTES):
                length = min(_ADVICE_BYTES, offset + size - at)
                os.posix_fadvise(descriptor, at, length, os.POSIX_FADV_WILLNEED)
        self.release(descriptor)

    def check(self, descriptor: int) -> tuple[int, int] | None:
        """Raise if the file has changed. Call this after a read, so that it covers the read.

        Return the file's `stamp` if every later write is sure to change it, and otherwise None.
        """
        try:
            status = os.fstat(descriptor)
            if (stamp := (status.st_ctime_ns, status.st_size)) != self._trusted:
                self._recheck(descriptor, status)
        except OSError as error:
            raise Error(f"{self.path}: cannot read: {error.strerror}. {REMEDY}") from error
        return stamp if stamp == self._trusted else None

    def read_page_sums(self) -> bytes:
        """Return what `check_page` needs. A long file without page sums is verified whole."""
        if self.sums:
            return read_checked(*self.sums)
        if self.size > PAGE:
            with wrap_os_errors(self.path, "read"):
                _require_checksum(self.path, "damaged", file_checksum(self.path), self.checksum)
        return b""

    def check_page(self, page: int, data: memoryview, sums: bytes) -> None:
        if self.sums:
            sound = xxhash.xxh3_64_digest(data) == sums[8 * page : 8 * page + 8]
        else:
            sound = self.size > PAGE or checksum(data) == self.checksum
        if not sound:
            raise Error(
                f"{self.path}: damaged: the {len(data):,} bytes at {page * PAGE:,} do not match "
                f"their checksum. {REMEDY}"
            )

    def stamp(self) -> tuple[int, int] | None:
        """Return the ctime and the size, without opening the file."""
        try:
            status = os.stat(self.path if self._descriptor < 0 else self._descriptor)
        except OSError:
            return None
        return status.st_ctime_ns, status.st_size

    def _recheck(self, descriptor: int, status: os.stat_result) -> None:
        if status.st_size != self.size:
            raise Error(
                f"{self.path}: has {status.st_size:,} bytes, but should have {self.size:,}. "
                + REMEDY
            )
        stamp, now = stamp_of(status), time.time_ns()
        if self._trusted != (0, 0) or not settled(stamp, self.since):
            # Hash the open file, since its path may lead to a repaired copy by now.
            starts = range(0, self.size, _HASHED_AT_ONCE)
            found = checksum_of(os.pread(descriptor, _HASHED_AT_ONCE, at) for at in starts)
            _require_checksum(self.path, "changed while in use", found, self.checksum)
            if abs(now - status.st_ctime_ns) < 3_000_000_000 and not settled(stamp, now):
                return  # another write within this tick of the file clock would not show
        self._trusted = status.st_ctime_ns, status.st_size


class ForeignFile(LocalFile):
    """A file without a checksum. It must keep the size and time that it was opened with."""

    __slots__ = ("_input",)

    def __init__(self, file: InputFile) -> None:
        super().__init__(file.path, file.size, "", 0)
        self._input = file

    def __reduce__(self) -> tuple[object, ...]:
        return ForeignFile, (self._input,)

    def _recheck(self, descriptor: int, status: os.stat_result) -> None:
        if stamp_of(status)[:2] != self._input.stamp[:2]:
            raise Error(f"{self.path}: changed while in use. Open it again once it is complete.")
        self._trusted = status.st_ctime_ns, status.st_size


def read_checked(path: str, expected: str) -> bytes:
    """Read a whole file, and raise unless it has the `expected` checksum."""
    try:
        with open(path, "rb", buffering=0) as file:
            data = file.read()
    except OSError as error:
        raise Error(f"{path}: cannot read: {error.strerror}. {REMEDY}") from error
    _require_checksum(path, "damaged", checksum(data), expected)
    return data


def _require_checksum(path: str, fault: str, found: str, expected: str) -> None:
    if found != expected:
        raise Error(f"{path}: {fault}: its checksum is {found}, but should be {expected}. {REMEDY}")


def read_runs(
    files: Mapping[int, LocalFile],
    numbers: Indices,
    offsets: Indices,
    sizes: Indices,
    out: NDArray[np.uint8],
    places: Indices,
) -> None:
    """Copy `sizes[i]` bytes at `offsets[i]` of `files[numbers[i]]` to `out[places[i]:]`."""
    order = np.argsort(numbers, kind="stable")
    numbers, offsets, sizes, places = (a[order] for a in (numbers, offsets, sizes, places))
    firsts = np.flatnonzero(np.diff(numbers, prepend=-1, append=-1))
    used = [files[number] for number in numbers[firsts[:-1]].tolist()]
    budget = descriptor_budget()
    at_once = max(1, min(budget, 256))
    for low in range(0, len(used), at_once):
        group, edges = used[low : low + at_once], firsts[low : low + at_once + 1]
        reads = slice(edges[0], edges[-1])
        opened: list[int] = []
        try:
            opened.extend(file.open(budget) for file in group)
            descriptors = np.repeat(opened, np.diff(edges))
            counts = read_many(descriptors, offsets[reads], sizes[reads], out, places[reads])
            for file, descriptor in zip(group, opened, strict=True):
                file.check(descriptor)
        finally:
            for file, descriptor in zip(group, opened, strict=False):
                file.release(descriptor)
        if len(short := np.flatnonzero(counts != sizes[reads])):
            path = group[opened.index(descriptors[short[0]])].path
            count = int(counts[short[0]])
            problem = os.strerror(-count) if count < 0 else "it ends too early"
            raise Error(f"{path}: cannot read: {problem}. {REMEDY}")
