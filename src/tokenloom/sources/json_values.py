"""JSON that is not a record a line: one array of records, or records that span lines.

The borders between records are found with NumPy, a block at a time, so a file of any size streams.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from tokenloom.core.records import Block, Place
from tokenloom.sources.json_records import parse
from tokenloom.sources.options import MAX_DOCUMENT, TOO_LARGE
from tokenloom.sources.streams import ByteStream, Unreadable, damaged

_BLANK = b" \t\r\n\x1a"
_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"[{")], _STEPS[list(b"]}")] = 1, -1
_MATTERS = bytes(byte in b'"[]{},' for byte in range(256))


class _Scanner:
    """Follows strings and nesting from one block to the next."""

    def __init__(self) -> None:
        self.depth = 0
        self._in_string = self._escaping = False

    def ends(self, data: bytes, *, array: bool) -> tuple[list[int], bool]:
        """Where records end, and whether the last end closes the array."""
        if self._escaping:
            data = b"_" + data[1:]
        if b"\\" in data:
            data = data.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        self._escaping = data.endswith(b"\\")
        places = np.flatnonzero(np.frombuffer(data.translate(_MATTERS), np.bool_))
        if not len(places):
            return [], False
        signs = np.frombuffer(data, np.uint8)[places]
        inside = np.logical_xor.accumulate(signs == ord('"')) ^ self._in_string
        steps = np.where(inside, 0, _STEPS[signs])
        depths = self.depth + np.cumsum(steps)
        self._in_string, self.depth = bool(inside[-1]), int(depths[-1])
        if not array:
            return (places[(steps < 0) & (depths <= 0)] + 1).tolist(), False
        ends = places[((signs == ord(",")) & ~inside & (depths == 0)) | (depths < 0)]
        closing = places[depths < 0][:1]
        return (ends[ends <= closing[0]] if len(closing) else ends).tolist(), bool(len(closing))


def read(stream: ByteStream, place: Place, field: str | None, *, array: bool) -> Iterator[Block]:
    stream.noun = "item"
    line = 1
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
        items = [begun, *(view[start + array : end] for start, end in pairwise(ends))]
        block = parse(items, stream, place, field, first_line=line)
        line += begun.count(b"\n") + data.count(b"\n", ends[0], ends[-1])
        begun = bytearray(view[ends[-1] + array :])
        del items
        yield block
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
        yield parse([rest], stream, place, field, first_line=line)
