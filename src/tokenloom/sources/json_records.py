"""From the bytes of JSON records to documents."""

import json
from collections.abc import Callable, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any

import msgspec

from tokenloom.core.records import BadRecord, Block, Place
from tokenloom.sources.encodings import invalid
from tokenloom.sources.fields import NoText, text_of
from tokenloom.sources.streams import ByteStream

_REFUSED = (msgspec.DecodeError, ValueError, RecursionError)


def parse(
    items: Sequence[Any],
    stream: ByteStream,
    place: Place,
    field: str | None,
    first_line: int | None = None,
) -> Block:
    """The documents in the stream's next records. Unless each is a line, give the `first_line`.

    Without a `field`, each is the record itself.
    """
    first = stream.records + 1
    stream.records += len(items)
    decode, extract = _quick(field)
    try:
        texts = list(map(extract, map(decode, items)))
        return Block(texts, list(range(first, first + len(texts))), [place] * len(texts))
    except _REFUSED:
        pass
    block, line = Block(), first_line
    for record, item in enumerate(items, first):
        try:
            try:
                text: str | None = extract(decode(item))
            except _REFUSED:
                text = _careful(bytes(item), stream, field, line)
        except NoText as fault:
            reason, message = fault.args
            if line is not None and reason != "broken JSON":
                lead = len(data := bytes(item)) - len(data.lstrip())
                message = f"from line {line + data.count(10, 0, lead)}: {message}"
            elif line is not None and (more := bytes(item).strip().count(b"\n")) > 1:
                message += f" The item, as far as it can be told, takes up {more + 1} lines."
            block.bad.append(BadRecord(place, record, reason, message, stream.noun))
        else:
            if text is not None:
                block.add(text, record, place)
        if line is not None:
            line += bytes(item).count(b"\n")
    return block


@lru_cache
def _quick(field: str | None) -> tuple[Callable[[Any], Any], Callable[[Any], str]]:
    """A decoder for the usual record, which skips all other fields without building them."""
    if field is None:
        return msgspec.json.Decoder(msgspec.Raw).decode, lambda raw: str(raw, "utf-8")
    parts = field.split(".")
    kind: Any = str
    for part in reversed(parts):
        if '"' in part or "\\" in part or not part.isprintable():
            return _refuse, _refuse  # msgspec cannot match such a name
        kind = msgspec.defstruct("Record", [("value", kind)], rename={"value": part}, gc=False)
    return msgspec.json.Decoder(kind).decode, attrgetter(".".join(["value"] * len(parts)))


def _refuse(_: Any) -> str:
    raise ValueError


def _careful(item: bytes, stream: ByteStream, field: str | None, line: int | None) -> str | None:
    """The text of any record, or None for a blank one. Python's parser also takes NaN."""
    try:
        source = item.decode().lstrip("\ufeff")  # joined files keep their byte order marks
    except UnicodeDecodeError as error:
        raise NoText(*invalid(stream, error)) from None
    if not source.strip(" \t\r\n\x1a"):
        return None
    try:
        record = json.loads(source, parse_int=lambda _: 0)
    except json.JSONDecodeError as error:
        if line is None:
            where, aim = f"at column {error.colno}", ", so that each line is one JSON value"
        else:
            where, aim = f"on line {line + error.lineno - 1}", ""
        raise NoText(
            "broken JSON",
            f"broken JSON ({error.msg.removesuffix(' at')} {where}). Mend it{aim}; "
            "if this is plain text, pass --format text.",
        ) from None
    except RecursionError:
        raise NoText("broken JSON", "JSON that is nested too deeply. Flatten it.") from None
    return source if field is None else text_of(record, field)
