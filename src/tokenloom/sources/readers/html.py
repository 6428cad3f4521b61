"""A saved web page. Its text is its markup, which the cleaning step `html` then works on."""

import re
from collections.abc import Iterator
from contextlib import suppress
from html.parser import HTMLParser
from typing import NoReturn

from tokenloom.core.records import BadRecord, Block, Place, Record
from tokenloom.core.spelling import option
from tokenloom.sources.encodings import convert_to_utf8, utf8_record
from tokenloom.sources.options import ReadOptions
from tokenloom.sources.readers import Item, in_blocks
from tokenloom.sources.streams import ByteStream, Unreadable

MAX_PAGE = 32 << 20
"""The most bytes in a page, both as stored and once decompressed."""
TOO_LARGE_PAGE = "page too large"

_HEAD = 1 << 16
_REPLACEMENT = "\ufffd"
_SAVED_FROM = re.compile(r"\s*saved from url=\(\d+\)(\S+)")


class NoPage(Exception):
    """Some bytes hold no usable page. `reason` is the ledger's heading for it."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


def read(stream: ByteStream, place: Place, options: ReadOptions) -> Iterator[Block]:
    if not options.pages:
        refuse_markup("a web page")
    stream.noun = ""
    return in_blocks([_item(stream, place, options)])


def refuse_markup(found: str) -> NoReturn:
    raise Unreadable(
        "not text",
        f"{found}, whose text has not been extracted. Pass {option('clean', 'html')} for the main "
        f"text, or {option('clean', 'html=raw')} to keep the markup.",
    )


def decode_page(body: bytes, content_type: str | None = None, *, is_cut: bool = False) -> bytes:
    """Decode a page as a browser does, and return it as UTF-8. Raise if any of it is invalid."""
    from w3lib.encoding import html_to_unicode

    _, text = html_to_unicode(content_type, body)
    if is_cut:  # perhaps inside a character
        text = text.removesuffix(_REPLACEMENT)
    if _REPLACEMENT in text and text.count(_REPLACEMENT) > body.count(_REPLACEMENT.encode()):
        raise NoPage("invalid encoding")
    if text.count("\0", 0, 1024) > 1:  # binary data, or UTF-16 that nothing declares
        raise NoPage("invalid encoding")
    return text.encode()


def _item(stream: ByteStream, place: Place, options: ReadOptions) -> Item:
    if options.encoding:
        convert_to_utf8(stream, options.encoding)
    if len(body := stream.read(MAX_PAGE + 1)) > MAX_PAGE:
        return TOO_LARGE_PAGE
    try:
        body = body if options.encoding else decode_page(body)
    except NoPage as fault:
        remedy = f"Name the right one with {option('encoding')}, or {option('exclude')} the file."
        message = f"the page is not valid in the encoding that it declares or suggests. {remedy}"
        return BadRecord(place, 1, fault.reason, message, "")
    found = utf8_record(body, stream, place, stream.member_number)
    if not (isinstance(found, Record) and options.gives_fields and not options.for_chat):
        return found
    fields = {"url": _own_address(body), "date": None}
    return found._replace(fields=fields | options.text_as_field(body))


class _AddressFinder(HTMLParser):
    url: str | None = None

    def handle_comment(self, data: str) -> None:
        if saved := _SAVED_FROM.match(data):
            self.url = self.url or saved[1]

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = dict(attrs)
        if tag == "link" and (values.get("rel") or "").lower() == "canonical":
            self.url = self.url or values.get("href")


def _own_address(page: bytes) -> str | None:
    """Return the address that a browser noted when it saved the page, or else its canonical one."""
    finder = _AddressFinder()
    with suppress(AssertionError):  # the parser's answer to a broken <![ section
        finder.feed(page[:_HEAD].decode(errors="ignore"))
    return finder.url
