"""Files in remote storage, whose ranges are checked as they arrive."""

import time

import xxhash

from tokenloom.core.errors import Error
from tokenloom.core.hashing import checksum, key_of
from tokenloom.io import inputs, remote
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

    def download(self, start: int, stop: int) -> memoryview:
        """Download and check a range of whole pages."""
        if self._sums is None:
            whole = stop - start == self.size
            return remote.read_range(
                self.path, start, stop, lambda data: not whole or checksum(data) == self._identity
            )
        if self._expected is None:
            url, wanted = self._sums
            size = -(-self.size // PAGE) * 8
            sums = remote.read_range(url, 0, size, lambda data: checksum(data) == wanted)
            self._expected = bytes(sums)
        expected = self._expected[start // PAGE * 8 : -(-stop // PAGE) * 8]
        return remote.read_range(self.path, start, stop, lambda data: page_sums(data) == expected)


class ForeignObject(RemoteFile):
    """An object without checksums. It must keep the version that it was opened with."""

    def __init__(self, file: InputFile) -> None:
        version = file.stamp[1] or time.time_ns()
        super().__init__(file.path, file.size, f"{file.path} {version}", None)
        self._input, self._checked_at = file, time.time()

    def download(self, start: int, stop: int) -> memoryview:
        data = remote.confirmed(remote.read_range, self.path, start, stop)
        if time.time() - self._checked_at > _RECHECK_SECONDS:
            if inputs.stat_file(self.path) != self._input:
                raise Error(f"{self.path}: changed while in use. Open it again.")
            self._checked_at = time.time()
        return data


def page_sums(data: bytes | memoryview) -> bytes:
    view = memoryview(data)
    return b"".join(xxhash.xxh3_64_digest(view[at : at + PAGE]) for at in range(0, len(view), PAGE))
