"""Reading a file, or a line-aligned range of one, as blocks of documents."""

import os
from collections.abc import Iterator
from itertools import pairwise

from tokenloom.core.documents import BadRecord, Block, Place
from tokenloom.core.errors import naming
from tokenloom.sources.encodings import detect
from tokenloom.sources.finding import SourceFile
from tokenloom.sources.formats import FORMATS
from tokenloom.sources.options import BLOCK, ReadOptions
from tokenloom.sources.streams import Stream, Unreadable, compression_of, decompressed


class Reader:
    """Reads files in turn, and keeps count for the progress bar and for record numbers."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self.bytes = 0
        """Read from disk so far."""
        self.records = 0
        """Lines in the last file or range."""

    def read(self, file: SourceFile, slot: int, start: int, stop: int) -> Iterator[Block]:
        """Record numbers count from `start`. A fault in the data comes as a `BadRecord`."""
        with naming(file.path, "read"), open(file.path, "rb", buffering=0) as raw:
            position = start

            def pull(size: int) -> bytes:
                nonlocal position
                if position >= stop:
                    return b""
                data = os.pread(raw.fileno(), min(size, stop - position), position)
                position += len(data)
                self.bytes += len(data)
                return data

            stream = Stream(pull)
            stream.midway = start > 0
            stream.path = file.path if stop - start == file.size else None
            yield from self._read_stream(stream, file.format, Place(slot))

    def _read_stream(self, stream: Stream, kind: str, place: Place) -> Iterator[Block]:
        try:
            stream = decompressed(stream)
            yield from FORMATS[kind].read(stream, place, self._options)
        except Unreadable as fault:
            noun = "line" if stream.records else ""
            yield Block(
                bad=[BadRecord(place, stream.records + 1, fault.reason, fault.message, noun)]
            )
        self.records = stream.records


def line_ranges(file: SourceFile, options: ReadOptions, size: int) -> list[tuple[int, int]]:
    """Cut a file into ranges of about `size` bytes, if its records can be read from any line."""
    starts = [0]
    with naming(file.path, "read"), open(file.path, "rb") as raw:
        head = raw.read(1 << 16)
        plain = not compression_of(head) and detect(head[:1024], options.encoding)[0] == "utf-8"
        if plain and file.format == "jsonl" and b"\0" not in head:
            while (at := starts[-1] + size) < file.size - size // 4:
                raw.seek(at)
                while (line := raw.readline(BLOCK)) and not line.endswith(b"\n"):
                    pass
                if raw.tell() >= file.size:
                    break
                starts.append(raw.tell())
    return list(pairwise([*starts, file.size]))


def lines_before(file: SourceFile, offset: int) -> int:
    count = 0
    with naming(file.path, "read"), open(file.path, "rb") as raw:
        while data := raw.read(min(BLOCK, offset - raw.tell())):
            count += data.count(b"\n")
    return count
