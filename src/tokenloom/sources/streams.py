"""Byte streams: looking ahead, and peeling off whatever compression the content shows."""

import bz2
import copy
import lzma
import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from isal import igzip_lib

from tokenloom.io.inputs import InputFile
from tokenloom.io.zstd import zstd
from tokenloom.sources.options import BLOCK, MAX_NESTING


class Unreadable(Exception):
    """The rest of a file cannot be read. Takes the ledger's reason, and the message."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(reason, message)
        self.reason, self.message = reason, message


def damaged(found: str) -> Unreadable:
    return Unreadable("damaged file", f"{found}. Fetch or write the file again.")


class InFile(NamedTuple):
    file: InputFile
    start: int
    stop: int
    note_read: Callable[[int], None]
    """Takes the size of each read that goes round the stream, for the progress bar."""


class ByteStream:
    """Bytes from `pull`, which returns some bytes, at most about as many as asked, until it ends.

    Bytes that came before a fault are handed out before the fault is raised.
    """

    def __init__(self, pull: Callable[[int], bytes], *, depth: int = 0) -> None:
        if depth > MAX_NESTING:
            raise Unreadable(
                "nested too deeply",
                f"more than {MAX_NESTING} layers of archive and compression, which is the limit. "
                "Unpack the outer ones.",
            )
        self.depth = depth
        self.in_file: InFile | None = None
        """Where exactly these bytes lie, if they do."""
        self.number = 1
        """Its place among the members of its archive."""
        self.midway = False
        """Whether it starts inside a file, at the start of a line."""
        self.encoding = "UTF-8"
        """What the bytes were before they became UTF-8, for messages."""
        self.records = 0
        """How many lines or rows the format's reader has passed."""
        self.noun = "line"
        """What `records` counts."""
        self._pull = pull
        self._ahead = b""
        self._at = 0
        self._fault: Unreadable | None = None

    def peek(self, size: int) -> bytes:
        """The next `size` bytes, or all that are left, without using them up."""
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
        """Up to `size` bytes, with as little copying as can be. Empty only at the end."""
        if not self.peek(1) and self._fault:
            raise self._fault
        data = self._ahead[self._at : self._at + size]
        self._at += len(data)
        return data

    def read(self, size: int) -> bytes:
        """Exactly `size` bytes, or all that are left. A false size allocates nothing."""
        parts = []
        while size > 0 and (data := self.read_some(size)):
            parts.append(data)
            size -= len(data)
        return b"".join(parts)

    def convert(self, function: Callable[[bytes], bytes]) -> None:
        """Pass all further bytes through `function`, which gets `b""` at the end."""
        source = copy.copy(self)

        def pull(size: int) -> bytes:
            while True:
                data = source.read_some(size)
                if (converted := function(data)) or not data:
                    return converted

        self._pull, self._ahead, self._at, self._fault, self.in_file = pull, b"", 0, None, None


def _zstd() -> Any:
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
    """Ordinary text can begin as `zlib` does, so that is looked for only on request."""
    head = stream.peek(2)
    if zlib and len(head) == 2 and head[0] & 0x8F == 8 and int.from_bytes(head) % 31 == 0:
        make = partial(igzip_lib.IgzipDecompressor, flag=igzip_lib.DECOMP_ZLIB)
        return ByteStream(_Frames(stream, "zlib", make).pull)
    while not stream.midway and (name := compression_of(stream.peek(10))):
        stream = ByteStream(
            _Frames(stream, name, _COMPRESSIONS[name][1]).pull, depth=stream.depth + 1
        )
        if zlib:
            break  # what a TFRecord file begins with may look like anything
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
