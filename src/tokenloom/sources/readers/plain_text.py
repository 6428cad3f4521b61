"""Plain text: a file is one document, or `--split-on` cuts it into many."""

import re
from collections.abc import Iterable, Iterator

from tokenloom.core.records import BadRecord, Block, Place
from tokenloom.sources.encodings import as_utf8, decoded, mend_line_ends, whole_lines
from tokenloom.sources.options import BLANK_LINE, LINE, MAX_DOCUMENT, TOO_LARGE, ReadOptions
from tokenloom.sources.streams import ByteStream

_BLANK_LINES = re.compile(rb"\n((?:[ \t\r]*\n)+)")

Piece = tuple[int, bytes | bytearray | None]
"""The line on which a document starts, and its bytes. None if they are past the limit."""


def read(stream: ByteStream, place: Place, options: ReadOptions) -> Iterator[Block]:
    as_utf8(stream, options.encoding)
    if options.split_on is None:
        whole = _block([(1, _whole(stream))], stream, place)
        whole.records = [stream.number] * len(whole.texts)
        yield whole
    elif options.split_on == LINE:
        yield from _lines(stream, place)
    else:
        by_blank = options.split_on == BLANK_LINE
        for pieces in _paragraphs(stream) if by_blank else _marked(stream, options.split_on):
            yield _block(pieces, stream, place)


def _block(pieces: Iterable[Piece], stream: ByteStream, place: Place) -> Block:
    block = Block()
    for line, data in pieces:
        if data is None or len(data) > MAX_DOCUMENT:
            block.bad.append(BadRecord(place, line, *TOO_LARGE))
        elif isinstance(text := decoded(data, stream, place, line), BadRecord):
            block.bad.append(text)
        else:
            block.add(text, line, place)
    return block


def _whole(stream: ByteStream) -> bytearray:
    data = bytearray()
    while len(data) <= MAX_DOCUMENT and (more := stream.read_some()):
        data += more
    return data


def _lines(stream: ByteStream, place: Place) -> Iterator[Block]:
    mend_line_ends(stream)
    for data in whole_lines(stream):
        first = stream.records + 1
        if data is None:
            stream.records += 1
            yield _block([(first, None)], stream, place)
            continue
        data = data.replace(b"\r\n", b"\n") if b"\r" in data else data
        stream.records += data.count(b"\n")
        try:
            texts = data.decode().split("\n")[:-1]
        except UnicodeDecodeError:
            yield _block(enumerate(data.split(b"\n")[:-1], first), stream, place)
        else:
            yield Block(texts, list(range(first, first + len(texts))), [place] * len(texts))


def _paragraphs(stream: ByteStream) -> Iterator[list[Piece]]:
    mend_line_ends(stream)
    begun, start, too_large = bytearray(), 1, False

    def finished() -> list[Piece]:
        if too_large:
            return [(start, None)]
        return [(start, begun[:-1].removesuffix(b"\r"))] if begun else []

    for data in whole_lines(stream):
        if data is None:
            stream.records, too_large = stream.records + 1, True
            continue
        pieces: list[Piece] = []
        # Text and gaps alternate. The split takes each text's last line feed, and ours in front.
        parts = _BLANK_LINES.split(b"\n" + data)
        for number, part in enumerate(parts):
            if number % 2:
                stream.records += part.count(b"\n")
                pieces += finished()
                begun, start, too_large = bytearray(), stream.records + 1, False
            else:
                part = (part + b"\n" * (number + 1 < len(parts)))[number == 0 :]
                stream.records += part.count(b"\n")
                too_large = too_large or len(begun) + len(part) > MAX_DOCUMENT + 2
                begun += b"" if too_large else part
        yield pieces
    yield finished()


def _marked(stream: ByteStream, text: str) -> Iterator[list[Piece]]:
    """The marker goes, and the text around it stays as it is."""
    marker = text.encode()
    if b"\r" not in marker and _ends_lines_in_crlf(stream.peek(1 << 16)):
        marker = marker.replace(b"\n", b"\r\n")
    begun, start, too_large = bytearray(), 1, False
    while data := stream.read_some():
        pieces: list[Piece] = []
        at, searched = 0, max(0, len(begun) - len(marker) + 1)
        begun += data
        while (end := begun.find(marker, max(at, searched))) >= 0:
            pieces.append((start, None if too_large else begun[at:end]))
            stream.records += begun.count(b"\n", at, at := end + len(marker))
            start, too_large = stream.records + 1, False
        if too_large or len(begun) - at > MAX_DOCUMENT + len(marker):
            stream.records += begun.count(b"\n", at, at := max(at, len(begun) - len(marker)))
            too_large = True
        del begun[:at]
        yield pieces
    if too_large or begun.strip(b"\r\n"):  # a last marker is often followed by a line end
        yield [(start, None if too_large else begun)]


def _ends_lines_in_crlf(head: bytes) -> bool:
    return 0 < head.count(b"\n") == head.count(b"\r\n")
