"""What is derived from data and kept in the cache: made once by whichever rank comes first."""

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
from tokenloom.io.cache import cache_folder
from tokenloom.io.inputs import InputFile
from tokenloom.io.local_file import LocalFile
from tokenloom.store.checksummed import files_match, parse_checksummed, write_checksummed
from tokenloom.store.column import Extent
from tokenloom.store.folder import Folder
from tokenloom.store.lock import lock_folder
from tokenloom.store.manifest import Checksum, shard_file


class Derived(Struct):
    files: dict[str, Checksum]
    """By path in its folder. They are checked before every use."""


D = TypeVar("D", bound=Derived)


def derive(topic: str, key: str, kind: type[D], make: Callable[[Folder], D]) -> tuple[Path, D]:
    """The folder and its record. If the cache is full or cannot be written, a temporary one."""
    try:
        return _in(cache_folder() / topic / key, kind, make)
    except Error as error:
        if not (isinstance(error.__cause__, OSError) and str(cache_folder()) in str(error)):
            raise
    return _in(_temporary_cache() / topic / key, kind, make)


def extent_of(folder: Path, record: Derived, role: str, dtype: np.dtype[Any]) -> Extent:
    """All of the record's one file of that role. It may be deleted while in use."""
    (checksum,) = (value for name, value in record.files.items() if name.endswith(f".{role}"))
    path = folder / shard_file(checksum, role)
    file = LocalFile.just_checked(str(path), path.stat().st_size, checksum)
    return Extent(file, file.size // dtype.itemsize, dtype)


def by_path(checksums: dict[str, str]) -> dict[str, str]:
    """`Derived.files`, from checksums by role."""
    return {shard_file(checksum, role): checksum for role, checksum in checksums.items()}


def versions(files: list[InputFile]) -> list[Any]:
    """For a key that changes whenever one of the files does."""
    return [(file.path.encode(errors="backslashreplace").decode(), file.stamp) for file in files]


def _in(path: Path, kind: type[D], make: Callable[[Folder], D]) -> tuple[Path, D]:
    if not (record := _read(path, kind)):
        with lock_folder(path) as folder:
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
