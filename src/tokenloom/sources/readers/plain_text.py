"""Plain text: a file is one document, or `split_on` cuts it into many."""

import io
import re
from collections.abc import Iterable, Iterator

import numpy as np

from tokenloom.core.records import BadRecord, Block, Place, Texts
from tokenloom.sources.encodings import (
    convert_cr_line_ends,
    convert_to_utf8,
    utf8_record,
    whole_lines,
)
from tokenloom.sources.options import BLANK_LINE, LARGE, LINE, MAX_DOCUMENT, TOO_LARGE, ReadOptions
from tokenloom.sources.readers import in_blocks
from tokenloom.sources.streams import ByteStream

_BLANK_LINES = re.compile(rb"\n((?:[ \t\r]*\n)+)")
_NOT_BLANK = re.compile(rb"[^ \t\r\n]")

Piece = tuple[int, bytes | None]
"""The line on which a document starts, and its bytes, or None if they are past the limit."""


def read(stream: ByteStream, place: Place, options: ReadOptions) -> Iterator[Block]:
    convert_to_utf8(stream, options.encoding)
    if options.split_on is None:
        for block in _blocks([(1, _whole_file(stream))], stream, place):
            block.numbers = [stream.member_number] * len(block)
            yield block
    elif options.split_on == LINE:
        yield from read_lines(stream, place)
    elif options.split_on == BLANK_LINE:
        yield from _blocks(_paragraphs(stream), stream, place)
    else:
        yield from _blocks(_between_markers(stream, options.split_on), stream, place)


def _blocks(pieces: Iterable[Piece], stream: ByteStream, place: Place) -> Iterator[Block]:
    return in_blocks(
        BadRecord(place, line, *TOO_LARGE)
        if data is None or len(data) > MAX_DOCUMENT
        else utf8_record(data, stream, place, line)
        for line, data in pieces
    )


def _whole_file(stream: ByteStream) -> bytes | None:
    data = io.BytesIO()  # unlike a bytearray, it gives up its bytes without a copy
    while data.tell() <= MAX_DOCUMENT and (more := stream.read_some()):
        data.write(more)
    return data.getvalue() if data.tell() <= MAX_DOCUMENT else None


def read_lines(stream: ByteStream, place: Place) -> Iterator[Block]:
    """Make a record of each line of a stream of UTF-8."""
    convert_cr_line_ends(stream)
    for data in whole_lines(stream):
        first = stream.records + 1
        if data is None:
            stream.records += 1
            yield from _blocks([(first, None)], stream, place)
            continue
        if _is_large_line(data):
            stream.records += 1
            data = data[: -2 if data.endswith(b"\r\n") else -1]
            yield from _blocks([(first, data)], stream, place)
            del data
            continue
        data = data.replace(b"\r\n", b"\n") if b"\r" in data else data
        line_ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
        stream.records += len(line_ends)
        if isinstance(utf8_record(data, stream, place, first), BadRecord):
            yield from _blocks(enumerate(data.split(b"\n")[:-1], first), stream, place)
        else:
            offsets = np.append(0, line_ends - np.arange(len(line_ends)))
            yield Block.consecutive(Texts(data.replace(b"\n", b""), offsets), first, place)


def _is_large_line(data: bytes) -> bool:
    """Tell whether a run of lines is one line, and too large for the usual copying."""
    return len(data) > LARGE and data.find(b"\n") == len(data) - 1


def _paragraphs(stream: ByteStream) -> Iterator[Piece]:
    convert_cr_line_ends(stream)
    begun, start, too_large = bytearray(), 1, False

    def finished() -> list[Piece]:
        if too_large:
            return [(start, None)]
        stop = -2 if begun.endswith(b"\r\n") else -1
        pieces: list[Piece] = [(start, bytes(memoryview(begun)[:stop]))] if begun else []
        begun.clear()
        return pieces

    for data in whole_lines(stream):
        if data is None:
            stream.records, too_large = stream.records + 1, True
            continue
        if _is_large_line(data) and _NOT_BLANK.search(data):
            stream.records += 1
            too_large = too_large or len(begun) + len(data) > MAX_DOCUMENT + 2
            begun += b"" if too_large else data
            del data
            continue
        # Text and gaps alternate. The LF in front lets a gap at the very start match too.
        parts = _BLANK_LINES.split(b"\n" + data)
        for number, part in enumerate(parts):
            if number % 2:
                stream.records += part.count(b"\n")
                yield from finished()
                begun, start, too_large = bytearray(), stream.records + 1, False
                continue
            if number + 1 < len(parts):
                part += b"\n"  # the split took the text's last LF
            part = part if number else part[1:]
            stream.records += part.count(b"\n")
            too_large = too_large or len(begun) + len(part) > MAX_DOCUMENT + 2
            begun += b"" if too_large else part
    yield from finished()


def _between_markers(stream: ByteStream, text: str) -> Iterator[Piece]:
    """Cut at each marker. Only the marker is removed, and no white space around it."""
    marker, head = text.encode(), stream.peek(1 << 16)
    if b"\r" not in marker and 0 < head.count(b"\n") == head.count(b"\r\n"):
        marker = marker.replace(b"\n", b"\r\n")
    begun, start, too_large = bytearray(), 1, False
    while data := stream.read_some():
        at, searched = 0, max(0, len(begun) - len(marker) + 1)
        begun += data
        while (end := begun.find(marker, max(at, searched))) >= 0:
            yield start, None if too_large else bytes(memoryview(begun)[at:end])
            stream.records += begun.count(b"\n", at, at := end + len(marker))
            start, too_large = stream.records + 1, False
        if too_large or len(begun) - at > MAX_DOCUMENT + len(marker):
            stream.records += begun.count(b"\n", at, at := max(at, len(begun) - len(marker)))
            too_large = True
        del begun[:at]
    if too_large or begun.strip(b"\r\n"):  # a last marker is often followed by a line end
        yield start, None if too_large else bytes(begun)
