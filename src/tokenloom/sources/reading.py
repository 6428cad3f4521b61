"""Read a file, or a range of one, as blocks of records. Archives are read member by member."""

import re
from collections.abc import Generator, Iterator
from contextlib import closing

from tokenloom.core.errors import Error, wrap_os_errors
from tokenloom.core.records import BadRecord, Block, Counts, Place
from tokenloom.sources.discovery import SourceFile
from tokenloom.sources.formats import (
    ARCHIVES,
    FORMATS,
    UNKNOWN,
    format_of,
    without_compression,
)
from tokenloom.sources.options import BLOCK, ReadOptions
from tokenloom.sources.readers.json import parse_texts
from tokenloom.sources.selection import reason_to_skip_member
from tokenloom.sources.sniffing import HEAD, format_by_content
from tokenloom.sources.streams import ByteStream, FileRange, Unreadable, damaged, decompressed

_LFS_POINTER = re.compile(rb"version https://git-lfs\S+\s+oid sha256:\w+\s+size \d+\s*")
_OUT_OF_MEMORY = (
    "out of memory while reading it. A record, a page of Parquet, a batch of Arrow and a "
    "window of compression are each held whole, as is all that follows an unclosed quote in CSV. "
    "Make them smaller, or allow more memory; finished work is kept."
)


class Reader:
    """Reads files in turn, and keeps count for the progress bar and for record numbers."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self.bytes = 0
        """How many bytes have been read from disk."""
        self.records = 0
        """How many lines or rows the last file or range had."""
        self._fault: tuple[object, ...] = ()

    def read(
        self, file: SourceFile, slot: int, start: int, stop: int, data: bytes | None = None
    ) -> Generator[Block, None, None]:
        """Yield blocks whose records are numbered from `start`. Faults come as bad records.

        `data` is the range's bytes, if they have been fetched already.
        """
        source = file.input.chunks(start, stop, BLOCK) if data is None else (d for d in [data])
        with wrap_os_errors(file.path, "read"), closing(source) as chunks:

            def pull(_: int) -> bytes:
                self.bytes += len(chunk := next(chunks, b""))
                return chunk

            stream = ByteStream(pull)
            stream.midway = start > 0
            stream.file_range = FileRange(file.input, start, stop, self._count)
            if not file.size and without_compression(file.name) != file.name:
                fault = damaged("it is empty, which a compressed file never is")
                bad = BadRecord(Place(slot), 1, fault.reason, fault.message, "")
                yield Block(counts=Counts([bad]))
                return
            try:
                yield from self._read_stream(stream, file.format, Place(slot))
            except MemoryError:
                raise Error(f"{file.path}: {_OUT_OF_MEMORY}") from None

    def _count(self, size: int) -> None:
        self.bytes += size

    def _read_stream(
        self,
        stream: ByteStream,
        kind: str,
        place: Place,
        number: int = 1,
        skip_reason: str | None = None,
    ) -> Iterator[Block]:
        """Read a file or member. With a `skip_reason`, it is read only if it is an archive."""
        self._fault = ()
        try:
            if not skip_reason and _LFS_POINTER.fullmatch(stream.peek(200)):
                raise Unreadable("damaged file", "a Git LFS pointer. Run `git lfs pull`.")
            stream = decompressed(stream)
            stream.member_number = number
            if kind in ("auto", UNKNOWN):
                kind = format_by_content(stream.peek(HEAD), self._options)
            if kind in ARCHIVES:
                yield from self._read_members(stream, kind, place)
            elif skip_reason:
                yield Block(skipped=[(place, skip_reason)])
            else:
                for block in FORMATS[kind].read(stream, place, self._options):
                    yield self._with_fields(block)
                    del block  # or a large record would stay alive while the next is read
        except Unreadable as fault:
            if fault.args != self._fault:  # a cut archive fails in a member, and again after it
                self._fault = fault.args
                noun = stream.noun if stream.records else ""
                bad = BadRecord(place, stream.records + 1, fault.reason, fault.message, noun)
                yield Block(counts=Counts([bad]))
        self.records = stream.records

    def _with_fields(self, block: Block) -> Block:
        """Give fields to the records of a format that has only text, if fields are wanted."""
        options = self._options
        if block.fields or not len(block) or not options.gives_fields:
            return block
        if options.all_fields:
            block.fields = list(map(options.text_as_field, block.texts.utf8()))
        elif options.needs_text:
            block.fields = [{}] * len(block)
        return block if block.fields else parse_texts(block, options)

    def _read_members(self, stream: ByteStream, kind: str, place: Place) -> Iterator[Block]:
        from tokenloom.sources import archives

        members = archives.tar_members(stream) if kind == "tar" else archives.zip_members(stream)
        for number, (name, content) in enumerate(members, 1):
            name = name.removeprefix("./")
            inner = format_of(name, self._options, member=True)
            reason = reason_to_skip_member(name, self._options) if content else "link or device"
            if content is None or (
                reason and (reason != "not included" or inner not in (*ARCHIVES, "auto"))
            ):
                yield Block(skipped=[(place.inside(name), str(reason))])
            else:
                yield from self._read_stream(content, inner, place.inside(name), number, reason)
