"""lm_dataformat's `.dat`: each document follows its length in bytes, as 16 decimal digits."""

from collections.abc import Iterator

from tokenloom.core.records import BadRecord, Block, Place
from tokenloom.sources.encodings import decoded
from tokenloom.sources.options import MAX_DOCUMENT, TOO_LARGE, ReadOptions
from tokenloom.sources.streams import ByteStream, Unreadable, damaged


def read(stream: ByteStream, place: Place, options: ReadOptions) -> Iterator[Block]:
    stream.noun = "record"
    while header := stream.read(16):
        if len(header) < 16 and header.isdigit():
            raise damaged("it ends inside a length")
        if not header.isdigit():
            raise Unreadable(
                "damaged file",
                "no 16-digit length, as lm_dataformat's .dat has. If this is another kind of "
                "file, pass --format, or leave it out with --exclude.",
            )
        if (size := int(header)) > MAX_DOCUMENT:
            raise Unreadable(*TOO_LARGE)
        if len(data := stream.read(size)) < size:
            raise damaged(f"it ends {size - len(data):,} bytes before this document does")
        stream.records += 1
        text = decoded(data, stream, place, stream.records)
        if isinstance(text, BadRecord):
            yield Block(bad=[text])
        else:
            yield Block([text], [stream.records], [place])
