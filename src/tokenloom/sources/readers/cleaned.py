"""What `tokenloom clean` writes: JSON Lines that carry their origins, and a list of the files."""

import os
import re
from collections.abc import Iterator
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from tokenloom.core.errors import Error
from tokenloom.core.records import BadRecord, Block, Place
from tokenloom.io.inputs import stat_file
from tokenloom.sources.encodings import whole_lines
from tokenloom.sources.options import TOO_LARGE, ReadOptions
from tokenloom.sources.streams import ByteStream

LISTING = "cleaned.json"
BESIDE = (LISTING, "shards", "receipts", "parts", "rejects.jsonl")
PART = re.compile(r"\A[0-9]+-[0-9a-f]{8}\.cleaned\.jsonl\.zst\Z")
VERSION = 1


class Record(Struct, omit_defaults=True, gc=False):
    text: str
    file: str
    record: Annotated[int, Meta(ge=1, lt=1 << 62)]
    member: str | None = None


class Listing(Struct):
    format: Literal["tokenloom-cleaned"]
    version: int
    parts: list[Annotated[str, Meta(pattern=PART.pattern)]]


def listed_parts(folder: str) -> list[str] | None:
    """The files of a cleaned corpus, or None if `folder` is not one."""
    path = os.path.join(folder, LISTING)
    if not (file := stat_file(path)) or b'"tokenloom-cleaned"' not in file.read(0, 64):
        return None
    data = file.read(0, file.size)
    try:
        listing = msgspec.json.decode(data, type=Listing)
    except (ValueError, msgspec.DecodeError) as error:
        raise Error(f"{path}: damaged ({error}). Run tokenloom clean again.") from None
    if listing.version > VERSION:
        raise Error(f"{path}: written by a newer tokenloom. Upgrade tokenloom.")
    return listing.parts


def read(stream: ByteStream, place: Place, options: ReadOptions) -> Iterator[Block]:
    decode = msgspec.json.Decoder(Record).decode
    for data in whole_lines(stream):
        block = Block()
        for line in [None] if data is None else data.split(b"\n")[:-1]:
            stream.records += 1
            try:
                if line is None:
                    block.bad.append(BadRecord(place, stream.records, *TOO_LARGE))
                else:
                    found = decode(line)
                    block.add(found.text, found.record, Place(place.slot, found.member, found.file))
            except (ValueError, msgspec.DecodeError) as error:
                message = f"not as tokenloom clean wrote it ({error}). Pass --format jsonl."
                block.bad.append(BadRecord(place, stream.records, "broken JSON", message))
        yield block
