"""Streams of bytes that can look ahead, be decompressed, and be handed to libraries as files."""

import bz2
import copy
import io
import lzma
import re
from collections.abc import Callable
from functools import partial
from typing import Any, BinaryIO, NamedTuple

from isal import igzip_lib

from tokenloom.io.inputs import InputFile
from tokenloom.io.zstd import zstd
from tokenloom.sources.options import BLOCK, MAX_IN_MEMORY, MAX_NESTING


class Unreadable(Exception):
    """The rest of a file cannot be read. `reason` is the ledger's heading for it."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(reason, message)
        self.reason, self.message = reason, message


def damaged(found: str) -> Unreadable:
    return Unreadable("damaged file", f"{found}. Fetch or write the file again.")


class FileRange(NamedTuple):
    file: InputFile
    start: int
    stop: int
    note_read: Callable[[int], None]
    """Tells the progress bar the size of each read that bypasses the stream."""


class ByteStream:
    """A stream of bytes, and how far its reader has come.

    `pull(size)` returns at most about `size` bytes, and none at the end. The bytes that came before
    a fault are handed out before the fault is raised.
    """

    def __init__(self, pull: Callable[[int], bytes], *, depth: int = 0) -> None:
        if depth > MAX_NESTING:
            raise Unreadable(
                "nested too deeply",
                f"more than {MAX_NESTING} layers of archive and compression, which is the limit. "
                "Unpack the outer ones.",
            )
        self.depth = depth
        self.file_range: FileRange | None = None
        """Where the bytes lie in a file, unless they are decompressed or converted."""
        self.member_number = 1
        """Which member of its archive this is, counted from 1."""
        self.midway = False
        """Whether it starts inside a file, at the start of a line."""
        self.in_array = False
        """Whether its records are the items of a JSON array."""
        self.encoding = "UTF-8"
        """The file's own encoding, for messages."""
        self.records = 0
        """How many lines or rows the format's reader has passed."""
        self.noun = "line"
        """What `records` counts."""
        self._pull = pull
        self._ahead = b""
        self._at = 0
        self._fault: Unreadable | None = None

    def peek(self, size: int) -> bytes:
        """Return the next `size` bytes, or all that are left, without using them up."""
        while len(self._ahead) - self._at < size and self._fault is None:
            try:
                more = self._pull(max(size, BLOCK))
            except Unreadable as fault:
                self._fault = fault
                break
            if not more:
                break
            self._ahead, self._at = self._ahead[self._at :] + more, 0
        return self._ahead[self._at : self._at + size]

    def read_some(self, size: int = BLOCK) -> bytes:
        """Read up to `size` bytes with the least copying. The result is empty only at the end."""
        if not self.peek(1) and self._fault:
            raise self._fault
        data = self._ahead[self._at : self._at + size]
        self._at += len(data)
        return data

    def read(self, size: int) -> bytes:
        """Read `size` bytes, or all that are left. Memory is taken only as bytes arrive."""
        data = self.read_some(size) if size > 0 else b""
        if len(data) == size:
            return data
        joined = io.BytesIO()  # joining a list would take twice the memory
        while data:
            size -= joined.write(data)
            data = self.read_some(size) if size else b""
        return joined.getvalue()

    def convert(self, function: Callable[[bytes], bytes]) -> None:
        """Pass all further bytes through `function`, which gets `b""` at the end."""
        source = copy.copy(self)

        def pull(size: int) -> bytes:
            while True:
                data = source.read_some(size)
                if (converted := function(data)) or not data:
                    return converted

        self._pull, self._ahead, self._at, self._fault, self.file_range = pull, b"", 0, None, None


def _zstd() -> zstd.ZstdDecompressor:
    return zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: 31})


_COMPRESSIONS: dict[str, tuple[re.Pattern[bytes], Callable[[], Any]]] = {
    "gzip": (
        re.compile(rb"\x1f\x8b"),
        lambda: igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP),
    ),
    "zstd": (re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"), _zstd),
    "xz": (re.compile(rb"\xfd7zXZ\x00"), lambda: lzma.LZMADecompressor(memlimit=2 << 30)),
    "bzip2": (re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"), bz2.BZ2Decompressor),
}
_FAULTS: Any = (OSError, EOFError, lzma.LZMAError, zstd.ZstdError, igzip_lib.IsalError)


def compression_of(head: bytes) -> str | None:
    return next((name for name, (magic, _) in _COMPRESSIONS.items() if magic.match(head)), None)


def decompressed(stream: ByteStream, *, zlib: bool = False) -> ByteStream:
    """Undo every layer of compression. Text can begin as zlib does, so `zlib` is opt-in."""
    head = stream.peek(2)
    if zlib and len(head) == 2 and head[0] & 0x8F == 8 and int.from_bytes(head) % 31 == 0:
        make = partial(igzip_lib.IgzipDecompressor, flag=igzip_lib.DECOMP_ZLIB)
        return ByteStream(_Frames(stream, "zlib", make).pull)
    while not stream.midway and (name := compression_of(stream.peek(10))):
        stream = ByteStream(
            _Frames(stream, name, _COMPRESSIONS[name][1]).pull, depth=stream.depth + 1
        )
        if zlib:
            break  # the first bytes of a TFRecord file may look like another layer
    return stream


class _Frames:
    """Decompresses frame after frame.

    `bz2.open` and `lzma.open` would do, but they take a damaged later frame for the end.
    """

    def __init__(self, source: ByteStream, name: str, make: Callable[[], Any]) -> None:
        self._source, self._name, self._make = source, name, make
        self._frame = make()

    def pull(self, size: int) -> bytes:
        while True:
            if self._frame.eof:
                data = self._frame.unused_data.lstrip(b"\0")  # tapes and xz pad with zeros
                while not data and (data := self._source.read_some(1 << 16)):
                    data = data.lstrip(b"\0")
                if not data:
                    return b""
                self._frame = self._make()
            else:
                data = self._source.read_some(1 << 18) if self._frame.needs_input else b""
            starved = self._frame.needs_input and not data
            try:
                output: bytes = self._frame.decompress(data, size)
            except _FAULTS as e:
                raise damaged(f"the {self._name} data is damaged ({e})") from None
            if output:
                return output
            if starved and not self._frame.eof:
                raise damaged(f"the {self._name} data ends too early")


class _Sequential(io.RawIOBase):
    def __init__(self, stream: ByteStream) -> None:
        self._stream = stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._stream.read_some(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def sequential(stream: ByteStream) -> io.BufferedReader:
    return io.BufferedReader(_Sequential(stream))


def seekable(stream: ByteStream, what: str) -> BinaryIO:
    """Open the file itself if it can be, or else read it into memory. `what` names its kind."""
    where = stream.file_range
    return where.file.open(where.note_read) if where else in_memory(stream, what)


def in_memory(stream: ByteStream, what: str) -> io.BytesIO:
    file = io.BytesIO()
    while data := stream.read_some():
        if file.tell() + len(data) > MAX_IN_MEMORY:
            raise Unreadable(
                "too large",
                f"a {what} that is compressed, archived or remote must be held in memory, and "
                f"this one is over {MAX_IN_MEMORY >> 20} MiB, which is the limit. "
                "Unpack it to disk first.",
            )
        file.write(data)
    file.seek(0)
    return file
