"""Files in remote storage, whose ranges are checked as they arrive."""

import time
from collections.abc import Callable
from functools import partial

import xxhash

from tokenloom.core.errors import Error
from tokenloom.core.hashing import checksum, key_of
from tokenloom.io import file_systems, inputs, remote
from tokenloom.io.inputs import InputFile
from tokenloom.io.page_cache import KEYS, PAGE

_RECHECK_SECONDS = 30.0


class RemoteFile:
    """A file of a tokenloom dataset, with a checksum for each page."""

    def __init__(self, path: str, size: int, identity: str, sums: tuple[str, str] | None) -> None:
        """Take the file's checksum, and the URL and checksum of the file of its page checksums."""
        self.path, self.size, self._identity, self._sums = path, size, identity, sums
        self.key = key_of(identity, size) % KEYS
        self._expected: bytes | None = None
        self._is_plain = False

    def download(self, start: int, stop: int) -> memoryview:
        """Download and check a range of whole pages."""
        if not self._is_plain:
            remote.retrying(self.path, "read", partial(file_systems.refuse_encoded, self.path))
            self._is_plain = True
        return memoryview(self._download(start, stop))

    def _download(self, start: int, stop: int) -> bytes:
        if self._sums is None:
            whole = stop - start == self.size
            return remote.read(
                self.path, start, stop, lambda data: not whole or checksum(data) == self._identity
            )
        sums: Callable[[], bytes] = partial(self._page_sums, *self._sums)
        if self._expected is None:  # fetch them beside the pages, and not before
            sums = remote.threads("sums").submit(sums).result
        own = slice(start // PAGE * 8, -(-stop // PAGE) * 8)
        return remote.read(self.path, start, stop, lambda data: page_sums(data) == sums()[own])

    def _page_sums(self, url: str, wanted: str) -> bytes:
        if self._expected is None:
            size = -(-self.size // PAGE) * 8
            self._expected = remote.read(url, 0, size, lambda data: checksum(data) == wanted)
        return self._expected


class ForeignObject(RemoteFile):
    """An object without checksums. It must keep the version that it was opened with."""

    def __init__(self, file: InputFile) -> None:
        version = file.stamp[1] or time.time_ns()
        super().__init__(file.path, file.size, f"{file.path} {version}", None)
        self._input, self._checked_at = file, time.time()

    def _download(self, start: int, stop: int) -> bytes:
        data = remote.confirmed(remote.read, self.path, start, stop)
        if time.time() - self._checked_at > _RECHECK_SECONDS:
            if inputs.stat_file(self.path) != self._input:
                raise Error(f"{self.path}: changed while in use. Open it again.")
            self._checked_at = time.time()
        return data


def page_sums(data: bytes | memoryview) -> bytes:
    view = memoryview(data)
    return b"".join(xxhash.xxh3_64_digest(view[at : at + PAGE]) for at in range(0, len(view), PAGE))
