"""lm_dataformat's `.dat`: each document follows its length in bytes, as 16 decimal digits."""

from collections.abc import Iterator

from tokenloom.core.records import Block, Place
from tokenloom.core.spelling import option
from tokenloom.sources.encodings import utf8_record
from tokenloom.sources.options import MAX_DOCUMENT, TOO_LARGE, ReadOptions
from tokenloom.sources.readers import Item, in_blocks
from tokenloom.sources.streams import ByteStream, Unreadable, damaged


def read(stream: ByteStream, place: Place, options: ReadOptions) -> Iterator[Block]:
    stream.noun = "record"
    return in_blocks(_records(stream, place))


def _records(stream: ByteStream, place: Place) -> Iterator[Item]:
    while header := stream.read(16):
        if len(header) < 16 and header.isdigit():
            raise damaged("it ends inside a length")
        if not header.isdigit():
            raise Unreadable(
                "damaged file",
                "no 16-digit length, as lm_dataformat's .dat has. If this is another kind of "
                f"file, pass {option('format')}, or leave it out with {option('exclude')}.",
            )
        if (size := int(header)) > MAX_DOCUMENT:
            raise Unreadable(*TOO_LARGE)
        if len(data := stream.read(size)) < size:
            raise damaged(f"it ends {size - len(data):,} bytes before this document does")
        stream.records += 1
        yield utf8_record(data, stream, place, stream.records)
