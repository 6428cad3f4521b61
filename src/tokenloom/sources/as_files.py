"""Streams as file objects, for libraries that want one."""

import io
from typing import Any

from tokenloom.sources.options import MAX_IN_MEMORY
from tokenloom.sources.streams import OnDisk, Stream, Unreadable


class _Sequential(io.RawIOBase):
    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._stream.read_some(len(buffer))
        buffer[: len(data)] = data
        return len(data)


class _Counted(io.FileIO):
    def __init__(self, where: OnDisk) -> None:
        super().__init__(where.path)
        self._note_read = where.note_read

    def readinto(self, buffer: Any) -> int:
        size = super().readinto(buffer) or 0
        self._note_read(size)
        return size


def sequential(stream: Stream) -> io.BufferedReader:
    return io.BufferedReader(_Sequential(stream))


def seekable(stream: Stream, what: str) -> io.BufferedReader | io.BytesIO:
    return (
        io.BufferedReader(_Counted(stream.on_disk)) if stream.on_disk else in_memory(stream, what)
    )


def in_memory(stream: Stream, what: str) -> io.BytesIO:
    file = io.BytesIO()
    while data := stream.read_some():
        if file.tell() + len(data) > MAX_IN_MEMORY:
            raise Unreadable(
                "too large",
                f"a {what} that is compressed or inside an archive must be held in memory, and "
                f"this one is over {MAX_IN_MEMORY >> 20} MiB, which is the limit. Unpack it first.",
            )
        file.write(data)
    file.seek(0)
    return file
