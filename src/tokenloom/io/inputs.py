"""Files to read, on a disk or behind a URL."""

import io
import os
import stat
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any, BinaryIO, NamedTuple, TypeVar

from tokenloom.core.errors import Error, wrap_os_errors
from tokenloom.core.hashing import key_of
from tokenloom.core.threads import thread_map
from tokenloom.io import remote
from tokenloom.io.globs import is_glob as is_glob
from tokenloom.io.globs import local_matches
from tokenloom.io.urls import is_url, is_web

T = TypeVar("T")
F = TypeVar("F")
Stamp = tuple[int, int, int]
"""Size, mtime and ctime (which cannot be set back). A remote object has size, version hash, 0."""

_VERSIONS = ("ETag", "md5Hash", "etag", "blob_id", "generation", "mtime", "LastModified", "created")
_LEAST_AHEAD, _MOST_AHEAD = 1 << 14, 1 << 20


class InputFile(NamedTuple):
    path: str
    stamp: Stamp

    @property
    def size(self) -> int:
        return self.stamp[0]

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    def read(self, start: int, stop: int) -> bytes:
        """Read a range, which is shorter if the file ends before `stop`."""
        start, stop = min(start, self.size), min(stop, self.size)
        if is_url(self.path):
            return remote.confirmed(remote.read, self.path, start, stop)
        with wrap_os_errors(self.path, "read"), open(self.path, "rb") as file:
            file.seek(start)
            return file.read(stop - start)

    def chunks(self, start: int, stop: int, size: int) -> Generator[bytes, None, None]:
        if is_url(self.path):
            yield from remote.confirmed_chunks(self.path, start, stop)
            return
        with wrap_os_errors(self.path, "read"), open(self.path, "rb", buffering=0) as file:
            file.seek(start)
            while start < stop and (data := file.read(min(size, stop - start))):
                start += len(data)
                yield data

    def open(self, note_read: Callable[[int], None] = lambda _: None) -> BinaryIO:
        """Open as a seekable file object, which reports the size of its reads to `note_read`."""
        read = _ReadAhead(self).read if is_url(self.path) else self.read
        return io.BufferedReader(_SeekableInput(read, self.size, note_read))


class _ReadAhead:
    """Reads a remote file further ahead while its reads are consecutive, and little after a seek.

    So the small members of an archive share requests, and a skipped Parquet column is not fetched.
    """

    def __init__(self, file: InputFile) -> None:
        self._file, self._start, self._data, self._ahead = file, 0, b"", _LEAST_AHEAD

    def read(self, start: int, stop: int) -> bytes:
        held = self._start + len(self._data)
        if not self._start <= start <= held:
            self._ahead = _LEAST_AHEAD
            self._start, self._data = start, self._file.read(start, stop + self._ahead)
        elif stop > held:
            more = self._file.read(held, stop + self._ahead)
            self._start, self._data = start, self._data[start - self._start :] + more
            self._ahead = min(2 * self._ahead, _MOST_AHEAD)
        return self._data[start - self._start : stop - self._start]


class _SeekableInput(io.RawIOBase):
    def __init__(
        self, read: Callable[[int, int], bytes], size: int, note_read: Callable[[int], None]
    ) -> None:
        self._read, self._size, self._note_read, self._at = read, size, note_read, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        if (at := offset + (0, self._at, self._size)[whence]) < 0:
            raise OSError("a seek before the start")
        self._at = at
        return at

    def readall(self) -> bytes:
        data = self._read(self._at, self._size)
        self._at += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self._read(self._at, self._at + len(buffer))
        buffer[: len(data)] = data
        self._at += len(data)
        self._note_read(len(data))
        return len(data)


def stamp_of(status: os.stat_result) -> Stamp:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def remote_stamp(entry: dict[str, Any]) -> Stamp:
    """Make a stamp from an fsspec entry. The version hash is 0 if the storage gives no version."""
    version = next((str(entry[key]).strip('"') for key in _VERSIONS if entry.get(key)), None)
    return int(entry["size"]), key_of(version) >> 1 if version else 0, 0


def stat_file(path: str) -> InputFile | None:
    """Return the file at `path`, or None if there is no regular file."""
    if is_url(path):
        entry = remote.info(path)
        return InputFile(path, remote_stamp(entry)) if entry and entry["type"] == "file" else None
    with wrap_os_errors(path, "read"):
        try:
            status = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
    return InputFile(path, stamp_of(status)) if stat.S_ISREG(status.st_mode) else None


def require_file(path: str) -> InputFile:
    if file := stat_file(path):
        return file
    raise Error(f"{path}: no such file. Check the path.")


def glob_files(pattern: str) -> list[str]:
    """Return all that matches, or raise. On a disk, folders match too."""
    if is_url(pattern):
        return list(remote.listing(pattern, "glob"))
    return local_matches(pattern)


def list_files(folder: str) -> list[InputFile]:
    """List the files directly inside `folder`. Anything other than a folder has none."""
    if is_url(folder):
        found = {} if is_web(folder) else remote.listing(folder, maxdepth=1)
        return [InputFile(url, remote_stamp(info)) for url, info in found.items()]
    names = []
    with wrap_os_errors(folder, "list"), suppress(FileNotFoundError, NotADirectoryError):
        names = os.listdir(folder)
    return [file for name in names if (file := stat_file(os.path.join(folder, name)))]


def absolute(path: str) -> str:
    return path if is_url(path) else os.path.abspath(path)


def common_root(paths: Sequence[str]) -> str:
    """Return the deepest folder that holds all the paths, with its trailing slash."""
    first, last = (path.split("/")[:-1] for path in (min(paths), max(paths)))
    shared = takewhile(lambda pair: pair[0] == pair[1], zip(first, last, strict=False))
    return "".join(f"{name}/" for name, _ in shared)


def map_files(function: Callable[[F], T], files: Sequence[F]) -> list[T]:
    """Apply `function` to each path or file, in parallel threads if they are remote."""
    is_remote = len(files) > 1 and is_url(getattr(files[0], "path", files[0]))
    return list(thread_map(function, files, remote.THREADS) if is_remote else map(function, files))
