"""Files that are derived from data and cached. The first process to need them makes them."""

import atexit
import shutil
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from msgspec import Struct

from tokenloom.core.errors import Error
from tokenloom.core.progress import notify
from tokenloom.io.cache import cache_folder
from tokenloom.io.inputs import InputFile, Stamp
from tokenloom.io.local_file import LocalFile
from tokenloom.store.checksummed import files_match, parse_checksummed, write_checksummed
from tokenloom.store.column import Extent
from tokenloom.store.folder import Folder
from tokenloom.store.lock import lock_folder
from tokenloom.store.manifest import Checksum, shard_file


class Derived(Struct):
    files: dict[str, Checksum]
    """Checksums by path within the entry's folder. They are verified before every use."""


D = TypeVar("D", bound=Derived)


def derive(
    topic: str,
    key: str,
    kind: type[D],
    make: Callable[[Folder], D],
    what: str | None = "an index or a converted copy of the data",
) -> tuple[Path, D]:
    """Return a cache entry's folder and record. The folder is temporary if the cache fails.

    If another process is making the entry, say that this one is waiting for `what`, unless None.
    """
    try:
        return _read_or_make(cache_folder() / topic / key, kind, make, what)
    except Error as error:
        if not (isinstance(error.__cause__, OSError) and str(cache_folder()) in str(error)):
            raise
    return _read_or_make(_temporary_cache() / topic / key, kind, make, what)


def extent_of(folder: Path, record: Derived, role: str, dtype: np.dtype[Any]) -> Extent:
    """Open the record's only file of this role as an extent. The file may then be deleted."""
    (checksum,) = (value for name, value in record.files.items() if name.endswith(f".{role}"))
    path = folder / shard_file(checksum, role)
    file = LocalFile.just_checked(str(path), path.stat().st_size, checksum)
    return Extent(file, file.size // dtype.itemsize, dtype)


def checksums_by_path(checksums: dict[str, str]) -> dict[str, str]:
    """Turn checksums by role into checksums by path, for `Derived.files`."""
    return {shard_file(checksum, role): checksum for role, checksum in checksums.items()}


def file_versions(files: list[InputFile]) -> list[tuple[str, Stamp]]:
    """Return a part of a cache key that changes whenever one of the files does."""
    return [(file.path.encode(errors="backslashreplace").decode(), file.stamp) for file in files]


def _read_or_make(
    path: Path, kind: type[D], make: Callable[[Folder], D], what: str | None
) -> tuple[Path, D]:
    if not (record := _read(path, kind)):
        waiting = f"Waiting for another process, which is making {what} in {path}."
        with lock_folder(path, notify=lambda _: notify(waiting) if what else None) as folder:
            if not (record := _read(path, kind)):
                write_checksummed(folder, "index.json", record := make(folder))
    return path, record


def _read(path: Path, kind: type[D]) -> D | None:
    record = parse_checksummed(Folder(str(path)).read("index.json"), kind)
    return record if record and files_match(path, record.files) else None


@cache
def _temporary_cache() -> Path:
    path = tempfile.mkdtemp(prefix="tokenloom-")
    atexit.register(shutil.rmtree, path, ignore_errors=True)
    return Path(path)
