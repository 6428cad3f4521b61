"""WARC, the pages of a web crawl, and WET, their plain text in the same kind of file."""

from collections.abc import Iterator
from typing import Any

from warcio.archiveiterator import WARCIterator
from warcio.exceptions import ArchiveLoadFailed

from tokenloom.core.records import BadRecord, Block, Place, Record
from tokenloom.sources.encodings import utf8_record
from tokenloom.sources.options import MAX_DOCUMENT, TOO_LARGE, ReadOptions
from tokenloom.sources.readers import Item, in_blocks, responses
from tokenloom.sources.readers.html import NoPage, refuse_markup
from tokenloom.sources.streams import ByteStream, damaged, sequential

_FIELDS = {
    "url": "WARC-Target-URI",
    "date": "WARC-Date",
    "language": "WARC-Identified-Content-Language",
    "truncated": "WARC-Truncated",
}
_OTHER_TYPES = {
    "conversion": "not HTML",
    "revisit": "revisit of a page",
    "continuation": "page in segments",
}
_ABOUT = "about the crawl"


def read(stream: ByteStream, place: Place, options: ReadOptions) -> Iterator[Block]:
    stream.noun = "record"
    return in_blocks(_records(stream, place, options))


def _records(stream: ByteStream, place: Place, options: ReadOptions) -> Iterator[Item]:
    records = WARCIterator(sequential(stream), no_record_parse=True, block_size=1 << 18)
    try:
        for record in records:
            if not (record.rec_type and record.rec_headers.get("Content-Length", "").isdigit()):
                raise damaged("a WARC record's header is broken or cut short")
            item = (_page if options.pages else _text)(record, stream, place, options)
            records.read_to_end()
            if record.raw_stream.limit:
                raise damaged("the last WARC record ends too early")
            if records.err_count:
                raise damaged("a WARC record is not as long as its Content-Length says")
            stream.records += 1
            yield _with_fields(item, record, options) if isinstance(item, Record) else item
    except ArchiveLoadFailed:
        raise damaged("a WARC record's header is broken") from None


def _text(record: Any, stream: ByteStream, place: Place, options: ReadOptions) -> Item:
    if record.rec_type == "response" or _is_saved_page(record):
        refuse_markup("a WARC file of web pages")
    if record.rec_type != "conversion":
        return _ABOUT
    if record.length > MAX_DOCUMENT:
        return BadRecord(place, stream.records + 1, *TOO_LARGE, "record")
    return utf8_record(record.raw_stream.read(), stream, place, stream.records + 1)


def _page(record: Any, stream: ByteStream, place: Place, options: ReadOptions) -> Item:
    if not (record.rec_type == "response" or _is_saved_page(record)):
        return _OTHER_TYPES.get(record.rec_type, _ABOUT)
    try:
        return Record(responses.page_of(record), stream.records + 1, place)
    except NoPage as fault:  # every crawl has such pages, and nobody can mend them
        return fault.reason


def _is_saved_page(record: Any) -> bool:
    """Tell whether a record is a page without HTTP headers, as crawlers that render pages write."""
    return record.rec_type == "resource" and responses.is_html(record.content_type)


def _with_fields(found: Record, record: Any, options: ReadOptions) -> Record:
    if not options.gives_fields or options.for_chat:
        return found
    fields = {name: record.rec_headers.get_header(header) for name, header in _FIELDS.items()}
    fields["truncated"] = fields["truncated"] is not None
    return found._replace(fields=fields | options.text_as_field(found.text))
