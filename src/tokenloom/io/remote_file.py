"""Files in remote storage, whose ranges are checked as they come."""

import time

import xxhash

from tokenloom.core.errors import Error
from tokenloom.core.hashing import checksum, key_of
from tokenloom.io import inputs, remote
from tokenloom.io.inputs import InputFile
from tokenloom.io.page_cache import KEYS, PAGE

_LOOK_EVERY = 30.0


class RemoteFile:
    """One of ours, whose pages have checksums."""

    def __init__(self, path: str, size: int, identity: str, sums: tuple[str, str] | None) -> None:
        """`identity` is its checksum. `sums` is the URL and checksum of those of its pages."""
        self.path, self.size, self._identity, self._sums = path, size, identity, sums
        self.key = key_of(identity, size) % KEYS
        self._expected: bytes | None = None

    def verify(self) -> None:
        """Each page is checked when it comes."""

    def download(self, start: int, stop: int) -> memoryview:
        """Whole pages."""
        if self._sums is None:
            whole = stop - start == self.size
            return remote.read_range(
                self.path, start, stop, lambda data: not whole or checksum(data) == self._identity
            )
        if self._expected is None:
            url, own = self._sums
            size = -(-self.size // PAGE) * 8
            self._expected = bytes(
                remote.read_range(url, 0, size, lambda data: checksum(data) == own)
            )
        expected = self._expected[start // PAGE * 8 : -(-stop // PAGE) * 8]
        return remote.read_range(self.path, start, stop, lambda data: page_sums(data) == expected)


class ForeignObject(RemoteFile):
    """It has no checksums, and must keep the version that it was opened with."""

    def __init__(self, file: InputFile) -> None:
        version = file.stamp[1] or time.time_ns()
        super().__init__(file.path, file.size, f"{file.path} {version}", None)
        self._input, self._looked = file, time.time()

    def download(self, start: int, stop: int) -> memoryview:
        data = remote.confirmed(remote.read_range, self.path, start, stop)
        if time.time() - self._looked > _LOOK_EVERY:
            if inputs.stat_file(self.path) != self._input:
                raise Error(f"{self.path}: changed while in use. Open it again.")
            self._looked = time.time()
        return data


def page_sums(data: bytes | memoryview) -> bytes:
    view = memoryview(data)
    return b"".join(xxhash.xxh3_64_digest(view[at : at + PAGE]) for at in range(0, len(view), PAGE))
