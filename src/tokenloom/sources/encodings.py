"""Turning text in any encoding into UTF-8, and cutting it into whole lines."""

import codecs
from collections.abc import Iterator

from tokenloom.core.records import BadRecord, Place
from tokenloom.sources.options import MAX_DOCUMENT
from tokenloom.sources.streams import ByteStream, Unreadable

_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}

# A lone surrogate is not valid UTF-8, so a byte that does not decode spoils only its own record.
codecs.register_error("tokenloom.spoil", lambda error: ("\udfff", getattr(error, "end", 0)))


def detect(head: bytes, chosen: str | None) -> tuple[str, int]:
    """The encoding, and the length of its byte order mark. A mark outranks `chosen`."""
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding, len(mark)
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if chosen in ("utf-16", "utf-32"):
        return chosen + ("-be" if even > odd else "-le"), 0
    if chosen is None and max(even, odd) > len(head) // 4 and min(even, odd) <= len(head) // 64:
        return "utf-16-be" if even > odd else "utf-16-le", 0
    return "utf-8" if chosen in (None, "utf-8-sig") else str(chosen), 0


def as_utf8(stream: ByteStream, chosen: str | None) -> None:
    """Make `stream` give UTF-8 without a byte order mark."""
    if stream.midway:
        return
    head = stream.peek(1024)
    encoding, mark = detect(head, chosen)
    stream.read(mark)
    if encoding != "utf-8":
        stream.encoding = encoding
        decoder = codecs.getincrementaldecoder(encoding)("tokenloom.spoil")
        stream.convert(
            lambda data: decoder.decode(data, final=not data).encode("utf-8", "surrogatepass")
        )
    elif chosen is None and not mark and head.count(0) > max(1, len(head) // 64):
        raise Unreadable(
            "not text",
            "this has NUL bytes, so it is binary, or text in UTF-16 or UTF-32. "
            "Leave it out with --exclude, or pass --encoding (utf-8 takes it as it is).",
        )


def invalid(stream: ByteStream, error: UnicodeDecodeError) -> tuple[str, str]:
    """The reason and message for bytes that did not decode."""
    if stream.encoding != "UTF-8":
        return "invalid encoding", f"not valid {stream.encoding}. Pass the right --encoding."
    return (
        "invalid UTF-8",
        f"not valid UTF-8 (byte 0x{error.object[error.start]:02x}). If the file is in another "
        "encoding, name it, as in --encoding cp1252.",
    )


def decoded(
    data: bytes | bytearray, stream: ByteStream, place: Place, record: int
) -> str | BadRecord:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        record += data.count(b"\n", 0, error.start) if stream.noun == "line" else 0
        return BadRecord(place, record, *invalid(stream, error), stream.noun)


def whole_lines(stream: ByteStream) -> Iterator[bytes | None]:
    """Runs of whole lines, each ending in LF, about a block at a time.

    None stands for one line past the size limit. It is skipped only if the caller goes on.
    """
    begun: list[bytes | memoryview] = []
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
        begun.append(memoryview(data)[first + 1 if size > MAX_DOCUMENT else 0 : end])
        lines = [b"".join(begun)]
        begun, size = [data[end:]], len(data) - end
        if lines[0]:
            yield lines.pop()  # popped, so that a huge line is not held here too
    if 0 < size <= MAX_DOCUMENT:
        lines = [b"".join([*begun, b"\n"])]
        begun.clear()
        yield lines.pop()


def mend_line_ends(stream: ByteStream) -> None:
    """Read a file whose lines end in CR alone as if they ended in LF."""
    head = stream.peek(1 << 16)
    if not stream.midway and b"\n" not in head and b"\r" in head.rstrip(b"\r"):
        stream.convert(lambda data: data.replace(b"\r", b"\n"))
