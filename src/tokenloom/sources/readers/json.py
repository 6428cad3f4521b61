"""JSON Lines: each line is an object with a text field, or a bare string.

The content tells it from other JSON, since people give either name to both.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from tokenloom.core.records import BadRecord, Block, Place
from tokenloom.sources import json_values
from tokenloom.sources.encodings import as_utf8, mend_line_ends, whole_lines
from tokenloom.sources.json_records import parse
from tokenloom.sources.options import TOO_LARGE, ReadOptions
from tokenloom.sources.streams import ByteStream

_SPANS_LINES = re.compile(rb"\s*(\[|\{(?=[ \t]*[\r\n]))")
_LINE_AND_MORE = re.compile(rb"\s*(\[[^\n]*)\n\s*\S")


def opening(head: bytes) -> bytes | None:
    """The bracket of an array or an indented object. None if each line is a record."""
    with suppress(ValueError, RecursionError):
        if (first := _LINE_AND_MORE.match(head)) and isinstance(json.loads(first[1]), list):
            return None
    return start[1] if (start := _SPANS_LINES.match(head)) else None


def read(stream: ByteStream, place: Place, options: ReadOptions) -> Iterator[Block]:
    field = None if options.whole else options.text_field
    as_utf8(stream, options.encoding)
    mend_line_ends(stream)
    if not stream.midway and (start := opening(stream.peek(1 << 16))):
        yield from json_values.read(stream, place, field, array=start == b"[")
        return
    for data in whole_lines(stream):
        if data is None:
            stream.records += 1
            yield Block(bad=[BadRecord(place, stream.records, *TOO_LARGE)])
            continue
        blocks = [parse(_lines(data), stream, place, field)]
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
