"""What a measure found in one piece, as a file from which single columns can be read.

A file has the length of its header, the header's checksum, the header, and then the columns.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from tokenloom.core.errors import Error
from tokenloom.core.hashing import checksum
from tokenloom.io.cache import cache_folder
from tokenloom.io.urls import is_url
from tokenloom.store.folder import BucketFolder, Folder
from tokenloom.store.manifest import MEASURES
from tokenloom.store.native import NativeStorage
from tokenloom.store.storage import Storage

Columns = dict[str, NDArray[Any]]
_PREFIX = 8 + 32


class LostResult(Error):
    """A result is gone or damaged. A damaged one has been removed, so a rerun makes it again."""


class _SavedArray(Struct, array_like=True):
    dtype: str
    shape: list[int]
    start: int
    size: int
    checksum: str


class _Header(Struct, array_like=True):
    name: str
    columns: dict[str, _SavedArray]


@dataclass(frozen=True)
class Saved:
    """A small handle by which any worker reads or writes one result."""

    folders: tuple[Folder, ...]
    """Where it may be. It is written to the first that can be written."""
    name: str

    def write(self, columns: Mapping[str, NDArray[Any]]) -> None:
        parts, entries, at = [], {}, 0
        for name, array in columns.items():
            parts.append(data := array.tobytes())
            entries[name] = _SavedArray(
                array.dtype.str, [*array.shape], at, len(data), checksum(data)
            )
            at += len(data)
        header = msgspec.json.encode(_Header(self.name, entries))
        size = len(header).to_bytes(8, "little")
        data = b"".join([size, checksum(header).encode(), header, *parts])
        for folder in self.folders[:-1]:
            with suppress(Error):
                return folder.write(self.name, data)
        return self.folders[-1].write(self.name, data)

    def read(self, names: Iterable[str] | None = None) -> Columns:
        """Return these columns, or all. They are checked, and can be written to."""
        wanted = None if names is None else list(names)
        for folder in self.folders:
            try:
                with _opened(folder, self.name) as read:
                    return self._parse(read, wanted)
            except OSError:
                continue
            except ValueError:
                with suppress(Error):
                    folder.remove([self.name])
        where = self.folders[0].where(self.name)
        raise LostResult(f"{where}: lost or damaged. Run it again, and it is made again.")

    def _parse(self, read: Callable[[int, int], bytes], names: list[str] | None) -> Columns:
        def checked(start: int, size: int, expected: str) -> bytes:
            if size >> 40 or checksum(data := read(start, size)) != expected:
                raise ValueError(self.name)
            return data

        prefix = read(0, _PREFIX)
        size = int.from_bytes(prefix[:8], "little")
        data = checked(_PREFIX, min(size, 1 << 24), prefix[8:].decode())
        if (header := msgspec.json.decode(data, type=_Header)).name != self.name:
            raise ValueError(self.name)
        found = {}
        for name in header.columns if names is None else names:
            own = header.columns[name]
            data = checked(_PREFIX + size + own.start, own.size, own.checksum)
            found[name] = np.frombuffer(bytearray(data), own.dtype).reshape(own.shape)
        return found


@contextmanager
def _opened(folder: Folder, name: str) -> Iterator[Callable[[int, int], bytes]]:
    if isinstance(folder, BucketFolder):
        if (data := folder.read(name)) is None:
            raise FileNotFoundError(name)
        yield lambda start, size: data[start : start + size]
        return
    with open(folder.where(name), "rb") as file:

        def read(start: int, size: int) -> bytes:
            file.seek(start)
            return file.read(size)

        yield read


def folder_at(location: str) -> Folder:
    return (BucketFolder if is_url(location) else Folder)(location)


def result_folders(storage: Storage, spare: str | None = None) -> tuple[Folder, ...]:
    """List the places for results: beside our own datasets, and then in `spare` or the cache."""
    is_ours = isinstance(storage, NativeStorage) and storage.version
    is_writable = is_ours and not storage.location.startswith(("http://", "https://", "hf://"))
    roots = [*([storage.location] if is_writable else []), spare or str(cache_folder())]
    return tuple(folder_at(f"{root}/{MEASURES}") for root in roots)
