"""Cut a large file into ranges that can be read separately: lines, or Parquet's row groups."""

import codecs
from itertools import pairwise

from tokenloom.core.errors import wrap_os_errors
from tokenloom.core.hashing import checksum_of, digest
from tokenloom.io.urls import is_url
from tokenloom.sources.discovery import SourceFile
from tokenloom.sources.encodings import encoding_of
from tokenloom.sources.options import BLOCK, LINE, SourceOptions
from tokenloom.sources.readers.json import opening_bracket
from tokenloom.sources.streams import compression_of


def cut(file: SourceFile, options: SourceOptions, size: int) -> list[tuple[int, int]]:
    """Return ranges of about `size` bytes, or a single one if the file cannot be cut."""
    with wrap_os_errors(file.path, "read"):
        if file.format == "parquet":
            from tokenloom.sources.readers import parquet

            starts = parquet.range_starts(file.input, size)
        else:
            starts = _line_starts(file, options, size)
    return list(pairwise([*starts, file.size]))


def _line_starts(file: SourceFile, options: SourceOptions, size: int) -> list[int]:
    starts = [0]
    with file.input.open() as raw:
        head = raw.read(1 << 16)
        is_utf8 = encoding_of(head[:1024], options.encoding).startswith("utf-8")
        if file.format in ("jsonl", "json"):
            by_lines = not opening_bracket(head.removeprefix(codecs.BOM_UTF8))
        else:
            by_lines = file.format == "text" and options.split_on == LINE
        plain = is_utf8 and not compression_of(head) and b"\0" not in head
        if by_lines and plain and (b"\n" in head or b"\r" not in head):
            while (at := starts[-1] + size) < file.size - size // 4:
                raw.seek(at)
                while (line := raw.readline(BLOCK)) and not line.endswith(b"\n"):
                    pass
                if raw.tell() >= file.size:
                    break
                starts.append(raw.tell())
    return starts


def records_between(file: SourceFile, start: int, stop: int) -> int:
    with wrap_os_errors(file.path, "read"):
        if file.format == "parquet":
            from tokenloom.sources.readers import parquet

            return parquet.rows_between(file.input, start, stop)
        count = 0
        with file.input.open() as raw:
            raw.seek(start)
            while data := raw.read(min(BLOCK, stop - raw.tell())):
                count += data.count(b"\n")
        return count


def version_checksum(file: SourceFile, start: int, stop: int) -> str | None:
    """Hash a remote file's version in place of its content, if its storage reports one."""
    return (
        digest(file.path, file.stamp, start, stop) if is_url(file.path) and file.stamp[1] else None
    )


def content_checksum(file: SourceFile, start: int, stop: int) -> str:
    """Hash all the bytes that decide a range's documents."""
    if known := version_checksum(file, start, stop):
        return known
    checksum = checksum_of(file.input.chunks(start, stop, BLOCK))
    if file.format != "parquet" or stop - start == file.size:
        return checksum
    from tokenloom.sources.readers import parquet

    footer = file.input.chunks(parquet.footer_start(file.input), file.size, BLOCK)
    return digest(checksum, start, checksum_of(footer))
