"""What `tokenloom clean` writes: JSON Lines that carry their origins, and a list of the files."""

import os
import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from tokenloom.core.errors import Error
from tokenloom.core.records import BadRecord, Block, Place, Record
from tokenloom.core.spelling import option
from tokenloom.io.inputs import stat_file
from tokenloom.sources.encodings import whole_lines
from tokenloom.sources.formats import CLEANED_SUFFIX
from tokenloom.sources.options import LARGE, TOO_LARGE, ReadOptions
from tokenloom.sources.readers import Item, in_blocks
from tokenloom.sources.readers.large_json import raw_fields, string_as_utf8
from tokenloom.sources.streams import ByteStream

LISTING = "cleaned.json"
BOOKKEEPING = (LISTING, "shards", "receipts", "parts", "rejects.jsonl")
PART = re.compile(r"\A[0-9]+-[0-9a-f]{8}(\.val)?\.cleaned\.jsonl\.zst\Z")
VAL_SUFFIX = f".val{CLEANED_SUFFIX}"
VERSION = 1


class CleanedRecord(Struct, omit_defaults=True, gc=False):
    text: str
    file: str
    record: Annotated[int, Meta(ge=1, lt=1 << 62)]
    member: str | None = None
    fields: dict[str, Any] = {}
    """The kept fields that have a value."""
    cells: list[str] = []
    """Those of them that were cells of CSV, and so may be numbers in spite of their quotes."""


_decode = msgspec.json.Decoder(CleanedRecord).decode


class _PartList(Struct):
    format: Literal["tokenloom-cleaned"]
    version: int
    parts: list[Annotated[str, Meta(pattern=PART.pattern)]]
    keep: list[str] = []


def listed_parts(folder: str) -> list[str] | None:
    """Return the files of a cleaned corpus, or None if `folder` is not one."""
    return listing.parts if (listing := _read_listing(folder)) else None


def kept(folder: str) -> list[str]:
    """Return the names of the fields that a cleaned corpus has."""
    return listing.keep if (listing := _read_listing(folder)) else []


def _read_listing(folder: str) -> _PartList | None:
    path = os.path.join(folder, LISTING)
    if not (file := stat_file(path)) or b'"tokenloom-cleaned"' not in file.read(0, 64):
        return None
    data = file.read(0, file.size)
    try:
        listing = msgspec.json.decode(data, type=_PartList)
    except (ValueError, msgspec.DecodeError) as error:
        raise Error(f"{path}: damaged ({error}). Run tokenloom clean again.") from None
    if listing.version > VERSION:
        raise Error(f"{path}: written by a newer tokenloom. Upgrade tokenloom.")
    return listing


def read(stream: ByteStream, place: Place, options: ReadOptions) -> Iterator[Block]:
    return in_blocks(_records(stream, place, options))


def _records(stream: ByteStream, place: Place, options: ReadOptions) -> Iterator[Item]:
    for data in whole_lines(stream):
        lines = [None] if data is None else data.split(b"\n")[-2::-1]
        del data  # this and popping keep a large line from staying alive
        while lines:
            stream.records += 1
            yield _record(lines.pop(), place, stream.records, options)


def _record(
    line: bytes | None, place: Place, number: int, options: ReadOptions
) -> Record | BadRecord:
    if line is None:
        return BadRecord(place, number, *TOO_LARGE)
    try:
        if len(line) <= LARGE:
            text = (found := _decode(line)).text.encode()
        else:
            fields = raw_fields(line, CleanedRecord.__struct_fields__)
            text = string_as_utf8(fields.pop("text", msgspec.Raw()))
            found = _decode(msgspec.json.encode({"text": "", **fields}))
    except (ValueError, msgspec.DecodeError) as error:
        message = f"not as tokenloom clean wrote it ({error}). Pass {option('format', 'jsonl')}."
        return BadRecord(place, number, "broken JSON", message)
    record = Record(text, found.record, Place(place.slot, found.member, found.file))
    if options.for_chat or not options.gives_fields:
        return record
    cells = {name: str(found.fields.get(name, "")).encode() for name in found.cells}
    return record._replace(fields=found.fields | cells | options.text_as_field(text))
