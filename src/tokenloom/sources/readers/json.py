"""JSON: a record on each line, one array of records, or indented records one after another.

The content tells these apart, since people call each of them both `.json` and `.jsonl`. A record is
an object with a text field, or a bare string. Files of any size are streamed.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import chain, pairwise
from operator import attrgetter
from typing import Any, cast

import msgspec
import numpy as np

from tokenloom.core.records import BadRecord, Block, Counts, Place, Record, Texts
from tokenloom.core.spelling import option
from tokenloom.sources.encodings import (
    convert_cr_line_ends,
    convert_to_utf8,
    undecodable,
    whole_lines,
)
from tokenloom.sources.fields import EACH, NoText, Position, text_of
from tokenloom.sources.options import BLOCK, LARGE, MAX_DOCUMENT, TOO_LARGE, ReadOptions
from tokenloom.sources.readers import Item, in_blocks
from tokenloom.sources.readers.json_scanner import Scanner
from tokenloom.sources.readers.json_wrappers import Wrapper, each_record, find_wrapper
from tokenloom.sources.readers.large_json import (
    Source,
    outline,
    raw_object,
    raw_text,
    string_as_utf8,
)
from tokenloom.sources.streams import ByteStream, Unreadable, damaged

_SPANS_LINES = re.compile(rb"\s*(\[|\{(?=[ \t]*[\r\n]))")
_LINE_AND_MORE = re.compile(rb"\s*(\[[^\n]*)\n\s*\S")
_LEADING_SPACE = re.compile(rb"\s*")
_DECODER = msgspec.json.Decoder()
_PARSE_ERRORS = (msgspec.DecodeError, ValueError, RecursionError)
TOO_DEEP = "broken JSON", "JSON that is nested too deeply. Flatten it."

Parsed = Block | Iterator[Block]
"""A record that holds other records may give any number of blocks."""


def read(stream: ByteStream, place: Place, options: ReadOptions) -> Iterator[Block]:
    convert_to_utf8(stream, options.encoding)
    convert_cr_line_ends(stream)
    if not stream.midway and (bracket := opening_bracket(stream.peek(1 << 16))):
        yield from _read_values(stream, place, options, array=bracket == b"[")
        return
    for data in whole_lines(stream):
        if data is None:
            stream.records += 1
            yield Block(counts=Counts([BadRecord(place, stream.records, *TOO_LARGE)]))
            continue
        parsed = [_parse_lines(data, stream, place, options)]
        del data  # neither a huge line nor its block may stay alive in this frame
        yield from _hand_over(parsed)


def _hand_over(parsed: list[Parsed]) -> Iterator[Block]:
    """Yield the blocks, and hold on to none of them."""
    while parsed:
        if isinstance(parsed[0], Block):
            yield cast(Block, parsed.pop(0))
        else:
            yield from cast(Iterator[Block], parsed.pop(0))


def opening_bracket(head: bytes) -> bytes | None:
    """Return the bracket that opens an array or an indented object, or None for JSON Lines."""
    with suppress(ValueError, RecursionError):
        if (first := _LINE_AND_MORE.match(head)) and isinstance(json.loads(first[1]), list):
            return None
    return start[1] if (start := _SPANS_LINES.match(head)) else None


def _parse_lines(data: bytes, stream: ByteStream, place: Place, options: ReadOptions) -> Parsed:
    if options.compiled and _has_plain_text(options) and len(data) <= LARGE:
        from tokenloom.sources.readers.json_kernel import field_of_lines

        with suppress(*_PARSE_ERRORS):
            if found := field_of_lines(data, options.text_field, rest=options.gives_fields):
                block = Block.consecutive(found[0], stream.records + 1, place)
                block.fields = _DECODER.decode_lines(found[1])
                stream.records += len(block)
                return block
    return _parse(_split_lines(data), stream, place, options)


def _has_plain_text(options: ReadOptions) -> bool:
    """Tell whether the text is a top-level field, and any other fields only go along with it."""
    return options.finds_text and not (options.fields or _may_be_wrapped(options))


def _may_be_wrapped(options: ReadOptions) -> bool:
    return options.needs_text and ("." in options.text_field or options.text_field == EACH)


def _split_lines(data: bytes) -> list[memoryview]:
    """Split at LF. `find` is quicker for long lines, so NumPy takes over only for short ones."""
    ends: list[int] = []
    at = 0
    while at < len(data) and len(ends) < 16 + at // 1024:
        at = data.find(b"\n", at) + 1
        ends.append(at - 1)
    ends += (np.flatnonzero(np.frombuffer(data, np.uint8, offset=at) == 10) + at).tolist()
    view = memoryview(data)
    return [view[start + 1 : end] for start, end in zip([-1, *ends], ends, strict=False)]


_BLANK = b" \t\r\n\x1a"


def _read_values(
    stream: ByteStream, place: Place, options: ReadOptions, *, array: bool
) -> Iterator[Block]:
    """Read the items of an array, or values that follow each other and span lines."""
    stream.noun, stream.in_array = "item", array
    line, comma = 1, 1 if array else 0
    if array:
        line += stream.read(stream.peek(1 << 16).index(b"[") + 1).count(b"\n")
    scanner, begun, closed = Scanner(), bytearray(), False
    while not closed and (data := stream.read_some()):
        ends, closed = scanner.ends(data, array=array)
        if len(begun) + (ends[0] if ends else len(data)) > MAX_DOCUMENT:
            raise Unreadable(*TOO_LARGE)
        if not ends:
            begun += data
            continue
        view = memoryview(data)
        begun += view[: ends[0]]
        items: list[Source] = [begun, *(view[start + comma : end] for start, end in pairwise(ends))]
        blocks, after_first = list[Parsed](), line + begun.count(b"\n")
        if len(begun) > LARGE:
            blocks.append(_parse([items.pop(0)], stream, place, options, line))
            line = after_first
        blocks.append(_parse(items, stream, place, options, line))
        line = after_first + data.count(b"\n", ends[0], ends[-1])
        begun = bytearray(view[ends[-1] + comma :])
        del items
        yield from _hand_over(blocks)
    if array and not closed:
        raise damaged("the JSON array ends too early")
    while not (rest := begun.strip(_BLANK)) and (begun := bytearray(stream.read_some())):
        pass
    if rest and array:
        raise Unreadable(
            "broken JSON",
            f"more follows the JSON array that ends on line {line}. Keep one array in a file, or "
            "write one object on each line.",
        )
    if rest:
        yield from _hand_over([_parse([rest], stream, place, options, line)])


def _parse(
    items: Sequence[Source],
    stream: ByteStream,
    place: Place,
    options: ReadOptions,
    line: int | None = None,
) -> Parsed:
    """Parse the stream's next records. Unless each is a line, `line` is where the first starts."""
    first = stream.records + 1
    stream.records += len(items)
    if not (items and len(items[0]) > (BLOCK if options.gives_fields else LARGE)):
        with suppress(*_PARSE_ERRORS, KeyError, AttributeError, TypeError):
            if block := _parse_plain(items, first, place, options):
                return block
    is_alone = first == 1 and _is_alone(items, stream)
    own: list[Item] = []
    parts: list[Iterable[Item]] = [own]
    for number, item in enumerate(items, first):
        is_first = number == 1 and not stream.midway
        position: Position = "alone" if is_alone else "first" if is_first else "later"
        try:
            if wrapper := _wrapper_in(item, options):
                records = _unwrapped(wrapper, place, None if is_alone else number, stream, options)
                parts += [records, own := []]
            elif found := _parse_any(item, stream, options, line, position):
                own.append(Record(found[0], number, place, found[1]))
        except NoText as fault:
            reason, message = fault.args
            if is_first and reason == "broken JSON":
                message += f" If this is plain text, pass {option('format', 'text')}."
            if line is not None and reason != "broken JSON":
                lead = next(_LEADING_SPACE.finditer(item))[0]
                message = f"from line {line + bytes(lead).count(10)}: {message}"
            elif line is not None and (more := bytes(item).strip().count(b"\n")) > 1:
                message += f" The item, as far as it can be told, takes up {more + 1} lines."
            own.append(BadRecord(place, number, reason, message, stream.noun))
        if line is not None:
            line += bytes(item).count(b"\n")
    if parts[1:]:
        return in_blocks(chain.from_iterable(parts))
    bad = [item for item in own if isinstance(item, BadRecord)]
    return Block.of([item for item in own if isinstance(item, Record)], Counts(bad))


def _parse_plain(
    items: Sequence[Source], first: int, place: Place, options: ReadOptions
) -> Block | None:
    """Parse records quickly. Raise at any that is faulty, or lacks a text that is needed."""
    if not options.gives_fields:
        decode, extract = _text_decoder(options.text_field)
        return Block.consecutive(Texts.from_strings(map(extract, map(decode, items))), first, place)
    if options.needs_text and not _has_plain_text(options):
        return None
    records = list(map(_DECODER.decode, items))
    if options.needs_text:
        texts = Texts.from_strings([record.pop(options.text_field) for record in records])
    else:
        texts = Texts(b"", np.zeros(len(records) + 1, np.int64))
    return replace(Block.consecutive(texts, first, place), fields=records)


def _parse_any(
    item: Source, stream: ByteStream, options: ReadOptions, line: int | None, position: Position
) -> tuple[bytes, Any] | None:
    """Return a record's text and fields, or None if it is blank."""
    if len(item) > BLOCK and (large := _parse_large(item, options)):
        return large
    if not options.gives_fields:
        decode, extract = _text_decoder(options.text_field)
        with suppress(*_PARSE_ERRORS):
            return extract(decode(item)).encode(), ...
    try:
        value = _parse_record(item, stream, line)
    except NoText:  # as without fields, a fault in one that is not needed does no harm
        if options.named_fields and options.finds_text and (found := _parse_large(item, options)):
            return found
        raise
    if value is ...:
        return None
    text = text_of(value, options.text_field, position) if options.finds_text else b""
    return text, value if options.gives_fields else ...


def _is_alone(items: Sequence[Source], stream: ByteStream) -> bool:
    """Tell whether the first of these items is the only value in its file, and in no array."""
    is_last = all(_LEADING_SPACE.fullmatch(item) for item in items[1:])
    return is_last and not (stream.midway or stream.in_array or stream.peek(64).strip(_BLANK))


def _wrapper_in(item: Source, options: ReadOptions) -> Wrapper | None:
    if _may_be_wrapped(options):
        with suppress(*_PARSE_ERRORS):
            return find_wrapper(item, options)
        with suppress(*_PARSE_ERRORS):  # only Python's parser takes NaN, which then becomes null
            return find_wrapper(msgspec.json.encode(json.loads(str(item, "utf-8"))), options)
    return None


def _unwrapped(
    wrapper: Wrapper, place: Place, outer: int | None, stream: ByteStream, options: ReadOptions
) -> Iterator[Item]:
    """Yield a wrapper's records. They have its number, or their own if it is the whole file."""
    noun = stream.noun if outer else "item"
    place = place if outer else place.inside(".".join(wrapper.path).removesuffix(f".{EACH}"))
    if not wrapper.items:
        yield "empty"
    for own, raw in enumerate(wrapper.items, 1):
        number = outer or own
        try:
            item = wrapper.record(_parse_record(memoryview(raw), stream, None))
            records = list(each_record(item, options.text_field.split(".")))
            texts = [text_of(r, options.text_field) if options.finds_text else b"" for r in records]
        except NoText as fault:
            yield BadRecord(place, number, fault.args[0], fault.args[1], noun)
            continue
        except RecursionError:
            yield BadRecord(place, number, *TOO_DEEP, noun)
            continue
        if not records:
            yield "empty"
        for text, record in zip(texts, records, strict=True):
            yield Record(text, number, place, record if options.gives_fields else ...)


@lru_cache
def _text_decoder(field: str) -> tuple[Callable[[Source], Any], Callable[[Any], str]]:
    """Return a decoder that skips all other fields unparsed, and a getter for its result's text."""
    parts = field.split(".")
    kind: Any = str
    for part in reversed(parts):
        if '"' in part or "\\" in part or not part.isprintable():
            return _refuse, _refuse  # msgspec cannot match such a name
        kind = msgspec.defstruct("Record", [("value", kind)], rename={"value": part}, gc=False)
    return msgspec.json.Decoder(kind).decode, attrgetter(".".join(["value"] * len(parts)))


def _refuse(_: object) -> str:
    raise ValueError


def _parse_large(item: Source, options: ReadOptions) -> tuple[bytes, Any] | None:
    """Return a record's text and fields, without parsing the fields that are not needed.

    Return None if the record must be parsed whole instead.
    """
    with suppress(*_PARSE_ERRORS):
        if options.in_outline:
            return b"", outline(item, options.fields)
        if options.all_fields or (options.fields and options.needs_text):
            return None
        found = raw_object(item) if options.gives_fields else {}
        fields = {n: json.loads(str(raw, "utf-8")) for n, raw in found.items() if options.wants(n)}
        if options.needs_text:
            text = string_as_utf8(raw_text(item, options.text_field))
            return text, fields if options.gives_fields else ...
        return b"", dict.fromkeys(found, ...) | fields
    return None


def _parse_record(item: Source, stream: ByteStream, line: int | None) -> Any:
    """Parse any record, or return `...` for a blank one. Python's parser also accepts NaN."""
    if len(item) <= BLOCK:  # msgspec can crash where memory runs out, and Python's parser cannot
        with suppress(*_PARSE_ERRORS):
            return msgspec.json.decode(item)
    try:
        source = str(item, "utf-8").lstrip("\ufeff")  # joined files keep their byte order marks
    except UnicodeDecodeError as error:
        raise NoText(*undecodable(stream, error)) from None
    if not source.strip(_BLANK.decode()):
        return ...
    try:
        return json.loads(source, parse_int=_parse_int)
    except json.JSONDecodeError as error:
        if line is None:
            where, aim = f"at column {error.colno}", ", so that each line is one JSON value"
        else:
            where, aim = f"on line {line + error.lineno - 1}", ""
        raise NoText(
            "broken JSON",
            f"broken JSON ({error.msg.removesuffix(' at')} {where}). Mend it{aim}.",
        ) from None
    except RecursionError:
        raise NoText(*TOO_DEEP) from None


def _parse_int(digits: str) -> int | float:
    """Read a number that is too long for `int` as a float, so that it does not spoil its record."""
    return int(digits) if len(digits) <= 640 else float(digits)


def parse_text(text: bytes, options: ReadOptions) -> Any:
    """Parse a document's text, or a table's cell, as a JSON record."""
    if len(text) > BLOCK and (large := _parse_large(text, options)):
        return large[1]
    try:
        return json.loads(text.decode())
    except ValueError as error:
        raise NoText("broken JSON", f"broken JSON ({error}). Mend it.") from None
    except RecursionError:
        raise NoText(*TOO_DEEP) from None


def parse_texts(block: Block, options: ReadOptions) -> Block:
    """Parse each text as a JSON record, for formats that have nothing but text."""
    records = []
    for text, number, place in zip(block.texts.utf8(), block.numbers, block.places, strict=True):
        try:
            records.append(Record(b"", number, place, parse_text(text, options)))
        except NoText as fault:
            reason, message = fault.args
            block.counts.bad.append(BadRecord(place, number, reason, message, "record"))
    return Block.of(records, block.counts)
