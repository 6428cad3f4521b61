"""Plain text: a file is one document."""

from collections.abc import Iterator

from tokenloom.core.documents import BadRecord, Block, Place
from tokenloom.sources.encodings import as_utf8, invalid
from tokenloom.sources.options import MAX_DOCUMENT, TOO_LARGE, ReadOptions
from tokenloom.sources.streams import Stream


def read(stream: Stream, place: Place, options: ReadOptions) -> Iterator[Block]:
    as_utf8(stream, options.encoding)
    yield _whole(stream, place)


def _whole(stream: Stream, place: Place) -> Block:
    data = bytearray()
    while len(data) <= MAX_DOCUMENT and (more := stream.read_some()):
        data += more
    if len(data) > MAX_DOCUMENT:
        return Block(bad=[BadRecord(place, 1, *TOO_LARGE, "")])
    try:
        return Block([data.decode()], [1], [place])
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        return Block(bad=[BadRecord(place, line, *invalid(stream, error))])
