"""JSON Lines: each line is an object with a text field, or a bare string."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from tokenloom.core.documents import BadRecord, Block, Place
from tokenloom.sources.encodings import as_utf8, invalid, mend_line_ends, whole_lines
from tokenloom.sources.fields import NoText, text_of
from tokenloom.sources.options import TOO_LARGE, ReadOptions
from tokenloom.sources.streams import Stream

_REFUSED = (msgspec.DecodeError, ValueError, RecursionError)


def read(stream: Stream, place: Place, options: ReadOptions) -> Iterator[Block]:
    as_utf8(stream, options.encoding)
    mend_line_ends(stream)
    for data in whole_lines(stream):
        if data is None:
            stream.records += 1
            yield Block(bad=[BadRecord(place, stream.records, *TOO_LARGE)])
            continue
        blocks = [parse(_lines(data), stream, place, options.text_field, "line")]
        del data
        yield blocks.pop()


def _lines(data: bytes) -> list[memoryview]:
    """`find` is quicker for long lines, and NumPy for short ones."""
    ends: list[int] = []
    at = 0
    while at < len(data) and len(ends) < 16 + at // 1024:
        at = data.find(b"\n", at) + 1
        ends.append(at - 1)
    ends += (np.flatnonzero(np.frombuffer(data, np.uint8, offset=at) == 10) + at).tolist()
    view = memoryview(data)
    return [view[start + 1 : end] for start, end in zip([-1, *ends], ends, strict=False)]


def parse(items: Sequence[Any], stream: Stream, place: Place, field: str, noun: str) -> Block:
    """The documents in `items`, which are the stream's next records, each the bytes of JSON."""
    first = stream.records + 1
    stream.records += len(items)
    decode, extract = _quick(field)
    try:
        texts = list(map(extract, map(decode, items)))
        return Block(texts, list(range(first, first + len(texts))), [place] * len(texts))
    except _REFUSED:
        pass
    block = Block()
    for record, item in enumerate(items, first):
        try:
            try:
                text: str | None = extract(decode(item))
            except _REFUSED:
                text = _careful(bytes(item), stream, field)
        except NoText as fault:
            block.bad.append(BadRecord(place, record, fault.args[0], fault.args[1], noun))
        else:
            if text is not None:
                block.add(text, record, place)
    return block


@lru_cache
def _quick(field: str) -> tuple[Callable[[Any], Any], Callable[[Any], str]]:
    """A decoder for the usual record, which skips all other fields without building them."""
    parts = field.split(".")
    kind: Any = str
    for part in reversed(parts):
        if '"' in part or "\\" in part or not part.isprintable():
            return _refuse, _refuse  # msgspec cannot match such a name
        kind = msgspec.defstruct("Record", [("value", kind)], rename={"value": part}, gc=False)
    return msgspec.json.Decoder(kind).decode, attrgetter(".".join(["value"] * len(parts)))


def _refuse(_: Any) -> str:
    raise ValueError


def _careful(item: bytes, stream: Stream, field: str) -> str | None:
    """The text of any record, or None for a blank line. Python's parser also takes NaN."""
    try:
        line = item.decode().lstrip("\ufeff")  # joined files keep their byte order marks
    except UnicodeDecodeError as error:
        raise NoText(*invalid(stream, error)) from None
    if not line.strip(" \t\r\n\x1a"):
        return None
    try:
        record = json.loads(line, parse_int=lambda _: 0)
    except json.JSONDecodeError as error:
        raise NoText(
            "broken JSON",
            f"broken JSON ({error.msg.removesuffix(' at')} at column {error.colno}). Mend it, so "
            "that each line is one JSON value; if this is plain text, pass --format text.",
        ) from None
    except RecursionError:
        raise NoText("broken JSON", "JSON that is nested too deeply. Flatten it.") from None
    return text_of(record, field)
