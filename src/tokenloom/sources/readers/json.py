"""JSON: a record on each line, one array of records, or indented records one after another.

The content tells these apart, since people call each of them both `.json` and `.jsonl`. A record is
an object with a text field, or a bare string. Files of any size are streamed.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices
from tokenloom.core.records import BadRecord, Block, Counts, Place, Record, Texts
from tokenloom.core.spelling import option
from tokenloom.sources.encodings import (
    convert_cr_line_ends,
    convert_to_utf8,
    undecodable,
    whole_lines,
)
from tokenloom.sources.fields import NoText, text_of
from tokenloom.sources.options import BLOCK, LARGE, MAX_DOCUMENT, TOO_LARGE, ReadOptions
from tokenloom.sources.readers.large_json import (
    Source,
    outline,
    raw_fields,
    raw_text,
    string_as_utf8,
)
from tokenloom.sources.streams import ByteStream, Unreadable, damaged

_SPANS_LINES = re.compile(rb"\s*(\[|\{(?=[ \t]*[\r\n]))")
_LINE_AND_MORE = re.compile(rb"\s*(\[[^\n]*)\n\s*\S")
_LEADING_SPACE = re.compile(rb"\s*")
_PARSE_ERRORS = (msgspec.DecodeError, ValueError, RecursionError)
TOO_DEEP = "broken JSON", "JSON that is nested too deeply. Flatten it."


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
        blocks = [_parse_lines(data, stream, place, options)]
        del data  # neither a huge line nor its block may stay alive in this frame
        yield blocks.pop()


def opening_bracket(head: bytes) -> bytes | None:
    """Return the bracket that opens an array or an indented object, or None for JSON Lines."""
    with suppress(ValueError, RecursionError):
        if (first := _LINE_AND_MORE.match(head)) and isinstance(json.loads(first[1]), list):
            return None
    return start[1] if (start := _SPANS_LINES.match(head)) else None


def _parse_lines(data: bytes, stream: ByteStream, place: Place, options: ReadOptions) -> Block:
    is_simple = not options.fields and "." not in options.text_field
    if options.compiled and is_simple and len(data) <= LARGE:
        from tokenloom.sources.readers.json_kernel import field_of_lines

        if texts := field_of_lines(data, options.text_field):
            stream.records += len(texts)
            return Block.consecutive(texts, stream.records - len(texts) + 1, place)
    return _parse(_split_lines(data), stream, place, options)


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
_DEPTH_CHANGE = np.zeros(256, np.int8)
_DEPTH_CHANGE[list(b"[{")], _DEPTH_CHANGE[list(b"]}")] = 1, -1
_IS_STRUCTURAL = bytes(byte in b'"[]{},' for byte in range(256))


class _Scanner:
    """Finds where records end, following strings and nesting from one block to the next."""

    def __init__(self) -> None:
        self.depth = 0
        self._in_string = self._escaping = False

    def _structure(self, data: bytes) -> tuple[Indices, NDArray[np.uint8]]:
        """Find the brackets and commas outside strings. Return their places and their bytes."""
        if self._escaping:
            data = b"_" + data[1:]
        if b"\\" in data:
            data = data.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        self._escaping = data.endswith(b"\\")
        places = np.flatnonzero(np.frombuffer(data.translate(_IS_STRUCTURAL), np.bool_))
        signs = np.frombuffer(data, np.uint8)[places]
        is_quote = signs == ord('"')
        inside = np.logical_xor.accumulate(is_quote) ^ self._in_string
        if len(inside):
            self._in_string = bool(inside[-1])
        outside = np.flatnonzero(~(inside | is_quote))
        return places[outside], signs[outside]

    def ends(self, data: bytes, *, array: bool) -> tuple[list[int], bool]:
        """Return where records end in `data`, and whether the last end closes the array."""
        places, signs = self._structure(data)
        if not len(places):
            return [], False
        steps = _DEPTH_CHANGE[signs]
        depths = self.depth + np.cumsum(steps)
        self.depth = int(depths[-1])
        if not array:
            return (places[(steps < 0) & (depths <= 0)] + 1).tolist(), False
        ends = places[((signs == ord(",")) & (depths == 0)) | (depths < 0)]
        closing = places[depths < 0][:1]
        return (ends[ends <= closing[0]] if len(closing) else ends).tolist(), bool(len(closing))


def _read_values(
    stream: ByteStream, place: Place, options: ReadOptions, *, array: bool
) -> Iterator[Block]:
    """Read the items of an array, or values that follow each other and span lines."""
    stream.noun = "item"
    line, comma = 1, 1 if array else 0
    if array:
        line += stream.read(stream.peek(1 << 16).index(b"[") + 1).count(b"\n")
    scanner, begun, closed = _Scanner(), bytearray(), False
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
        blocks, after_first = [], line + begun.count(b"\n")
        if len(begun) > LARGE:
            blocks.append(_parse([items.pop(0)], stream, place, options, line))
            line = after_first
        blocks.append(_parse(items, stream, place, options, line))
        line = after_first + data.count(b"\n", ends[0], ends[-1])
        begun = bytearray(view[ends[-1] + comma :])
        del items
        while blocks:
            yield blocks.pop(0)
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
        yield _parse([rest], stream, place, options, line)


def _parse(
    items: Sequence[Source],
    stream: ByteStream,
    place: Place,
    options: ReadOptions,
    line: int | None = None,
) -> Block:
    """Parse the stream's next records. Unless each is a line, `line` is where the first starts."""
    first = stream.records + 1
    stream.records += len(items)
    decode, extract = _text_decoder(options.text_field)
    if not options.fields and not (items and len(items[0]) > LARGE):
        with suppress(*_PARSE_ERRORS):
            texts = Texts.from_strings(map(extract, map(decode, items)))
            return Block.consecutive(texts, first, place)
    records, counts = [], Counts()

    def record_of(item: Source, number: int) -> Record | None:
        if len(item) > BLOCK and (large := _parse_large(item, options)):
            return Record(large[0], number, place, large[1])
        if not options.fields:
            with suppress(*_PARSE_ERRORS):
                return Record(extract(decode(item)).encode(), number, place)
        if (value := _parse_record(item, stream, line)) is ...:
            return None
        text = text_of(value, options.text_field) if options.needs_text else b""
        return Record(text, number, place, value if options.fields else ...)

    for number, item in enumerate(items, first):
        try:
            if record := record_of(item, number):
                records.append(record)
        except NoText as fault:
            reason, message = fault.args
            if line is not None and reason != "broken JSON":
                lead = next(_LEADING_SPACE.finditer(item))[0]
                message = f"from line {line + bytes(lead).count(10)}: {message}"
            elif line is not None and (more := bytes(item).strip().count(b"\n")) > 1:
                message += f" The item, as far as it can be told, takes up {more + 1} lines."
            counts.bad.append(BadRecord(place, number, reason, message, stream.noun))
        if line is not None:
            line += bytes(item).count(b"\n")
    return Block.of(records, counts)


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
        if not options.fields:
            return string_as_utf8(raw_text(item, options.text_field)), ...
        if not options.needs_text and (wanted := raw_fields(item, options.fields)):
            return b"", {name: json.loads(str(raw, "utf-8")) for name, raw in wanted.items()}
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
            f"broken JSON ({error.msg.removesuffix(' at')} {where}). Mend it{aim}; "
            f"if this is plain text, pass {option('format', 'text')}.",
        ) from None
    except RecursionError:
        raise NoText(*TOO_DEEP) from None


def _parse_int(digits: str) -> int | float:
    """Read a number that is too long for `int` as a float, so that it does not spoil its record."""
    return int(digits) if len(digits) <= 640 else float(digits)


def parse_texts(block: Block, options: ReadOptions) -> Block:
    """Parse each text as a JSON record, for formats such as CSV that hold JSON in a column."""
    records = []
    for text, number, place in zip(block.texts.utf8(), block.numbers, block.places, strict=True):
        if len(text) > BLOCK and (large := _parse_large(text, options)):
            records.append(Record(b"", number, place, large[1]))
            continue
        try:
            records.append(Record(b"", number, place, json.loads(text.decode())))
        except (ValueError, RecursionError) as error:
            broken = "broken JSON", f"broken JSON ({error}). Mend it."
            fault = TOO_DEEP if isinstance(error, RecursionError) else broken
            block.counts.bad.append(BadRecord(place, number, *fault, "record"))
    return Block.of(records, block.counts)
