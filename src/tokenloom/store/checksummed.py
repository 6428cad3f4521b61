"""Small records that vouch for other files. One is written last, and trusted only once checked."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from tokenloom.core.hashing import checksum, file_checksum
from tokenloom.io.cache import ChecksumCache
from tokenloom.io.inputs import stamp_of
from tokenloom.store.folder import Folder

T = TypeVar("T")


class _Sealed(Struct):
    checksum: str
    record: msgspec.Raw


def write_checksummed(folder: Folder, name: str, record: Struct) -> None:
    body = msgspec.json.encode(record)
    folder.write(name, msgspec.json.encode(_Sealed(checksum(body), msgspec.Raw(body))))


def parse_checksummed(data: bytes | None, kind: type[T]) -> T | None:
    """None if it is missing or damaged."""
    try:
        sealed = msgspec.json.decode(data or b"", type=_Sealed)
        if checksum(bytes(sealed.record)) == sealed.checksum:
            return msgspec.json.decode(sealed.record, type=kind)
    except (ValueError, msgspec.DecodeError):
        pass
    return None


def files_match(folder: Path, checksums: Mapping[str, str]) -> bool:
    """Whether the named files have these checksums. Each is hashed once for as long as it rests."""
    cache = ChecksumCache(folder)
    try:
        for name, expected in checksums.items():
            stamp = stamp_of(os.stat(folder / name))
            if (cache.get(name, stamp) or file_checksum(folder / name)) != expected:
                return False
            cache.put(name, stamp, expected)
    except OSError:
        return False
    cache.save()
    return True
