"""Small JSON records that carry their own checksum. Each is written after the files it lists."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from tokenloom.core.hashing import checksum, file_checksum
from tokenloom.io.cache import ChecksumCache
from tokenloom.io.inputs import stamp_of
from tokenloom.store.folder import Folder

T = TypeVar("T")


class _Envelope(Struct):
    checksum: str
    record: msgspec.Raw


def write_checksummed(folder: Folder, name: str, record: Struct) -> None:
    body = msgspec.json.encode(record)
    folder.write(name, msgspec.json.encode(_Envelope(checksum(body), msgspec.Raw(body))))


def parse_checksummed(data: bytes | None, kind: type[T]) -> T | None:
    """Return the record, or None if it is missing or damaged."""
    with suppress(ValueError, msgspec.DecodeError):
        envelope = msgspec.json.decode(data or b"", type=_Envelope)
        if checksum(bytes(envelope.record)) == envelope.checksum:
            return msgspec.json.decode(envelope.record, type=kind)
    return None


def files_match(folder: Path, checksums: Mapping[str, str]) -> bool:
    """Tell whether the named files have these checksums. An unchanged file is hashed only once."""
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
