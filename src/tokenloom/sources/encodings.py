"""Turn text in any encoding into UTF-8, and cut it into whole lines."""

import codecs
import json
import re
from collections.abc import Iterator

from tokenloom.core.records import BadRecord, Place, Record
from tokenloom.core.spelling import option
from tokenloom.core.utf8 import check_utf8
from tokenloom.sources.options import LARGE, MAX_DOCUMENT
from tokenloom.sources.streams import ByteStream, Unreadable

# A lone surrogate is not valid UTF-8, so a byte that does not decode spoils only its own record.
codecs.register_error("tokenloom.spoil", lambda error: ("\udfff", getattr(error, "end", 0)))


def encoding_of(head: bytes, chosen: str | None) -> str:
    """Return the encoding of a file that starts with `head`. A byte order mark beats `chosen`."""
    if (marked := json.detect_encoding(head)) == "utf-8-sig":
        return marked
    if marked in ("utf-16", "utf-32"):
        return f"{marked}-le" if head.startswith(codecs.BOM_UTF16_LE) else f"{marked}-be"
    if chosen in ("utf-16", "utf-32") or (chosen is None and b"\0" in head):
        orders = [f"{chosen or 'utf-16'}-{order}" for order in ("le", "be")]
        best = max(orders, key=lambda name: _latin_share(head, name))
        if chosen or _latin_share(head, best) > 0.5:
            return best
    return chosen or "utf-8"


def _latin_share(head: bytes, encoding: str) -> float:
    text = head.decode(encoding, "replace")
    return len(re.findall("[\t-\r -\xff]", text)) / max(len(text), 1)


def convert_to_utf8(stream: ByteStream, chosen: str | None) -> None:
    """Make `stream` give UTF-8 without a byte order mark. Refuse a binary file."""
    if stream.midway:
        return
    head = stream.peek(1024)
    encoding = encoding_of(head, chosen)
    if not encoding.startswith("utf-8"):
        stream.encoding = encoding
        decoder = codecs.getincrementaldecoder(encoding)("tokenloom.spoil")
        stream.convert(
            lambda data: decoder.decode(data, final=not data).encode("utf-8", "surrogatepass")
        )
    if stream.peek(3) == codecs.BOM_UTF8:
        stream.read(3)
    elif chosen is None and encoding == "utf-8" and head.count(0) > max(1, len(head) // 64):
        raise Unreadable(
            "not text",
            "this has NUL bytes, so it is binary, or text in UTF-16 or UTF-32. Leave it out with "
            f"{option('exclude')}, or pass {option('encoding')} (utf-8 takes it as it is).",
        )


def undecodable(stream: ByteStream, error: UnicodeDecodeError) -> tuple[str, str]:
    """Return the reason and the message for bytes that did not decode."""
    if stream.encoding != "UTF-8":
        remedy = f"Pass the right {option('encoding')}."
        return "invalid encoding", f"not valid {stream.encoding}. {remedy}"
    return (
        "invalid UTF-8",
        f"not valid UTF-8 (byte 0x{error.object[error.start]:02x}). If the file is in another "
        f"encoding, name it, as in {option('encoding', 'cp1252')}.",
    )


def utf8_record(data: bytes, stream: ByteStream, place: Place, number: int) -> Record | BadRecord:
    """Make a record of `data`, or a bad record at the line where it is not UTF-8."""
    try:
        check_utf8(data)
    except UnicodeDecodeError as error:
        number += data.count(b"\n", 0, error.start) if stream.noun == "line" else 0
        return BadRecord(place, number, *undecodable(stream, error), stream.noun)
    return Record(data, number, place)


def whole_lines(stream: ByteStream) -> Iterator[bytes | None]:
    """Yield runs of whole lines, each ending in LF, about a block at a time.

    None stands for one line past the size limit. The rest of that line is read only if the caller
    asks for more. A large line is a run by itself.
    """
    begun: list[bytes] = []
    size = 0
    while data := stream.read_some():
        first = data.find(b"\n")
        if size <= MAX_DOCUMENT < (size := size + (len(data) if first < 0 else first)):
            begun.clear()
            yield None
        if first < 0:
            if size <= MAX_DOCUMENT:
                begun.append(data)
            continue
        end = data.rfind(b"\n") + 1
        if size > MAX_DOCUMENT:
            runs = [data[first + 1 : end]]
        elif size > LARGE:
            runs = [b"".join([*begun, data[: first + 1]]), data[first + 1 : end]]
        else:
            runs = [b"".join([*begun, memoryview(data)[:end]])]
        begun, size, runs = [data[end:]], len(data) - end, list(filter(None, runs))
        while runs:
            yield runs.pop(0)  # popping keeps this frame from holding on to a huge line
    if 0 < size <= MAX_DOCUMENT:
        lines = [b"".join([*begun, b"\n"])]
        begun.clear()
        yield lines.pop()


def convert_cr_line_ends(stream: ByteStream) -> None:
    """Read a file whose lines end in CR alone as if they ended in LF."""
    head = stream.peek(1 << 16)
    if not stream.midway and b"\n" not in head and b"\r" in head.rstrip(b"\r"):
        stream.convert(lambda data: data.replace(b"\r", b"\n"))
