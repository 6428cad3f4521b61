"""Streams as file objects, for libraries that want one."""

import io
from typing import Any, BinaryIO

from tokenloom.sources.options import MAX_IN_MEMORY
from tokenloom.sources.streams import ByteStream, Unreadable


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
    where = stream.in_file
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
