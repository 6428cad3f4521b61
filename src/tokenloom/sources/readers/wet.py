"""WET, the plain text of a web crawl. A record has the fields "url" and "date"."""

from collections.abc import Iterator
from typing import Any

from warcio.archiveiterator import WARCIterator
from warcio.exceptions import ArchiveLoadFailed

from tokenloom.core.records import BadRecord, Block, Place, Record
from tokenloom.core.spelling import option
from tokenloom.sources.encodings import utf8_record
from tokenloom.sources.options import MAX_DOCUMENT, TOO_LARGE, ReadOptions
from tokenloom.sources.readers import Item, in_blocks
from tokenloom.sources.streams import ByteStream, Unreadable, damaged, sequential

_FIELDS = {
    "url": "WARC-Target-URI",
    "date": "WARC-Date",
    "language": "WARC-Identified-Content-Language",
}
_PAGES = (
    "not text",
    "a WARC file of web pages, whose text has not been extracted. Use the crawl's WET files, or "
    f"{option('exclude')} this file.",
)


def read(stream: ByteStream, place: Place, options: ReadOptions) -> Iterator[Block]:
    stream.noun = "record"
    return in_blocks(_records(stream, place, options))


def _records(stream: ByteStream, place: Place, options: ReadOptions) -> Iterator[Item]:
    records = WARCIterator(sequential(stream), no_record_parse=True)
    try:
        for record in records:
            item = _item(record, stream, place, options)
            records.read_to_end()
            if records.err_count:
                raise damaged("a WARC record is not as long as its Content-Length says")
            stream.records += 1
            yield item
    except ArchiveLoadFailed:
        raise damaged("a WARC record's header is broken") from None


def _item(record: Any, stream: ByteStream, place: Place, options: ReadOptions) -> Item:
    number = stream.records + 1
    if record.length is None or not record.rec_type:
        raise damaged("a WARC record's header is broken or cut short")
    if record.rec_type == "response":
        raise Unreadable(*_PAGES)
    if record.rec_type != "conversion":
        return "about the crawl"
    if record.length > MAX_DOCUMENT:
        return BadRecord(place, number, *TOO_LARGE, "record")
    if len(text := record.raw_stream.read()) < record.length:
        raise damaged("the last WARC record ends too early")
    found = utf8_record(text, stream, place, number)
    if not (isinstance(found, Record) and options.gives_fields and not options.for_chat):
        return found
    fields = {name: record.rec_headers.get_header(header) for name, header in _FIELDS.items()}
    return found._replace(fields=fields | options.text_as_field(text))
