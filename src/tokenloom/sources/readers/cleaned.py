"""What `tokenloom clean` writes: JSON Lines that carry their origins, and a list of the files."""

import os
import re
from collections.abc import Iterator
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from tokenloom.core.errors import Error
from tokenloom.core.records import BadRecord, Block, Place, Record
from tokenloom.core.spelling import option
from tokenloom.io.inputs import stat_file
from tokenloom.sources.encodings import whole_lines
from tokenloom.sources.options import TOO_LARGE, ReadOptions
from tokenloom.sources.readers import Item, in_blocks
from tokenloom.sources.streams import ByteStream

LISTING = "cleaned.json"
BOOKKEEPING = (LISTING, "shards", "receipts", "parts", "rejects.jsonl")
PART = re.compile(r"\A[0-9]+-[0-9a-f]{8}\.cleaned\.jsonl\.zst\Z")
VERSION = 1


class CleanedRecord(Struct, omit_defaults=True, gc=False):
    text: str
    file: str
    record: Annotated[int, Meta(ge=1, lt=1 << 62)]
    member: str | None = None


class _Listing(Struct):
    format: Literal["tokenloom-cleaned"]
    version: int
    parts: list[Annotated[str, Meta(pattern=PART.pattern)]]


def listed_parts(folder: str) -> list[str] | None:
    """Return the files of a cleaned corpus, or None if `folder` is not one."""
    path = os.path.join(folder, LISTING)
    if not (file := stat_file(path)) or b'"tokenloom-cleaned"' not in file.read(0, 64):
        return None
    data = file.read(0, file.size)
    try:
        listing = msgspec.json.decode(data, type=_Listing)
    except (ValueError, msgspec.DecodeError) as error:
        raise Error(f"{path}: damaged ({error}). Run tokenloom clean again.") from None
    if listing.version > VERSION:
        raise Error(f"{path}: written by a newer tokenloom. Upgrade tokenloom.")
    return listing.parts


def read(stream: ByteStream, place: Place, options: ReadOptions) -> Iterator[Block]:
    return in_blocks(_records(stream, place))


def _records(stream: ByteStream, place: Place) -> Iterator[Item]:
    decode = msgspec.json.Decoder(CleanedRecord).decode
    for data in whole_lines(stream):
        for line in [None] if data is None else data.split(b"\n")[:-1]:
            stream.records += 1
            if line is None:
                yield BadRecord(place, stream.records, *TOO_LARGE)
                continue
            try:
                found = decode(line)
            except (ValueError, msgspec.DecodeError) as error:
                remedy = f"Pass {option('format', 'jsonl')}."
                message = f"not as tokenloom clean wrote it ({error}). {remedy}"
                yield BadRecord(place, stream.records, "broken JSON", message)
            else:
                original = Place(place.slot, found.member, found.file)
                yield Record(found.text.encode(), found.record, original)
