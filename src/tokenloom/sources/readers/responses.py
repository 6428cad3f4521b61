"""Take the page out of an HTTP response, as a crawler has stored it in a WARC record.

warcio's `content_stream` is not used: it gives a damaged body in part or still compressed, takes
trailers for content, and does not bound its output.
"""

import re
import zlib
from typing import Any

from warcio.statusandheaders import StatusAndHeadersParser

from tokenloom.sources.readers.html import MAX_PAGE, TOO_LARGE_PAGE, NoPage, decode_page
from tokenloom.sources.streams import ByteStream, Unreadable, decompressed

_HEADERS = StatusAndHeadersParser([], verify=False)
_HTML_TYPE = re.compile(r"\s*(text/html|application/xhtml\+xml)\b", re.IGNORECASE)
_MARKUP = re.compile(
    rb"(\xef\xbb\xbf)?\s*+<(!doctype\s+html|!--|(html|head|body|meta|title|script|div|p|h1)[\s>])",
    re.IGNORECASE,
)
_CHUNK = re.compile(rb"([0-9a-fA-F]{1,16})[ \t]*(?:;[^\r\n]*)?\r?\n")
_CHUNK_END = re.compile(rb"\r?\n")
_STATUSES = {"3": "HTTP redirect", "4": "HTTP error", "5": "HTTP error"}
_DAMAGED = "damaged page"


def is_html(content_type: str | None) -> bool:
    return bool(_HTML_TYPE.match(content_type or ""))


def page_of(record: Any) -> bytes:
    """Return the markup of a response or resource as UTF-8, or raise `NoPage`."""
    if record.rec_headers.get("WARC-Segment-Number"):
        raise NoPage("page in segments")
    if record.length > MAX_PAGE:
        raise NoPage(TOO_LARGE_PAGE)
    is_response = record.rec_type == "response"
    headers = _http_headers(record.raw_stream) if is_response else record.rec_headers
    declared = headers.get("Content-Type")
    kind = record.rec_headers.get("WARC-Identified-Payload-Type") or declared
    if kind and not is_html(kind):
        raise NoPage("not HTML")
    body, is_cut = record.raw_stream.read(), "WARC-Truncated" in record.rec_headers
    codings = f"{headers.get('Content-Encoding', '')},{headers.get('Transfer-Encoding', '')}"
    for coding in reversed(codings.lower().replace(",", " ").split()):
        # Some crawlers store the body decoded, and leave the headers as they were.
        if coding in _DECODERS and not _MARKUP.match(body):
            body, is_whole = _DECODERS[coding](body)
            if len(body) > MAX_PAGE:
                raise NoPage(TOO_LARGE_PAGE)
            if not (is_whole or is_cut):
                raise NoPage(_DAMAGED)
    if not (kind or _MARKUP.match(body)):
        raise NoPage("not HTML")
    return decode_page(body, declared, is_cut=is_cut)


def _http_headers(stream: Any) -> Any:
    """Read the headers of a successful response, past any interim ones such as 100 Continue."""
    while (line := stream.readline(1 << 12)).startswith(b"HTTP/"):
        headers = _HEADERS.parse(stream, line)
        if (status := headers.get_statuscode()) in ("200", "203"):
            return headers
        if not status.startswith("1"):
            raise NoPage(_STATUSES.get(status[:1], "HTTP status without a page"))
    raise NoPage("not HTTP")


def _join_chunks(body: bytes) -> tuple[bytes, bool]:
    if not _CHUNK.match(body):
        return body, True
    chunks: list[bytes] = []
    at = 0
    while header := _CHUNK.match(body, at):
        if not (size := int(header[1], 16)):
            return b"".join(chunks), True
        stop = min(header.end() + size, len(body))
        chunks.append(body[header.end() : stop])
        if not (end := _CHUNK_END.match(body, stop)):
            break
        at = end.end()
    return b"".join(chunks), False


def _decompress(body: bytes) -> tuple[bytes, bool]:
    """Undo gzip or zstd, which their first bytes show."""
    pieces, parts, size = [body], [], 0
    try:
        stream = decompressed(ByteStream(lambda _: pieces.pop() if pieces else b""))
        while size <= MAX_PAGE and (part := stream.read_some()):
            parts.append(part)
            size += len(part)
    except Unreadable:
        return b"".join(parts), False
    return b"".join(parts), True


def _inflate(body: bytes) -> tuple[bytes, bool]:
    """Undo deflate, which servers send with or without zlib's header."""
    has_header = body[1:2] and body[0] & 0x8F == 8 and int.from_bytes(body[:2]) % 31 == 0
    inflater = zlib.decompressobj(zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)
    try:
        return inflater.decompress(body, MAX_PAGE + 1), inflater.eof
    except zlib.error:
        raise NoPage(_DAMAGED) from None


def _undo_brotli(body: bytes) -> tuple[bytes, bool]:
    import brotli

    decoder = brotli.Decompressor()
    try:
        return decoder.process(body, output_buffer_limit=MAX_PAGE + 1), decoder.is_finished()
    except brotli.error:
        raise NoPage(_DAMAGED) from None


_DECODERS = {
    "chunked": _join_chunks,
    **dict.fromkeys(("gzip", "x-gzip", "zstd"), _decompress),
    "deflate": _inflate,
    "br": _undo_brotli,
}
"""Each returns what it could decode, and whether that was all."""
