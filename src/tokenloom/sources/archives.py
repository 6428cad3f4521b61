"""Tar and zip, as a series of members. Nothing is unpacked to disk."""

import copy
import lzma
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

from tokenloom.sources.options import BLOCK
from tokenloom.sources.streams import ByteStream, Unreadable, damaged, seekable

_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError, struct.error)
_HAS_MAGIC_NUMBER = (zipfile.ZIP_BZIP2, 93, 95)  # bzip2, zstd and xz
_MAX_HEADER = 16 << 20


class Member(NamedTuple):
    name: str
    stream: ByteStream | None
    """Valid until the next member is asked for. None for a link or a device."""


class _ForwardFile:
    """A file that only seeks forward. `tarfile` reads it much faster than in its stream mode."""

    def __init__(self, stream: ByteStream) -> None:
        self._stream = stream
        self._position = 0
        self.ended = False
        """Whether the latest header was the block of zeros that closes an archive."""

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        if position < self._position:
            raise damaged("a tar header is damaged")
        while self._position < position and self.read(min(position - self._position, BLOCK)):
            pass

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _MAX_HEADER:
            raise damaged("a tar header is damaged")
        data = self._stream.read(size)
        self._position += len(data)
        return data


class _StrictTarInfo(tarfile.TarInfo):
    """Raises at a damaged or missing header, which `tarfile` takes for the archive's end."""

    @classmethod
    def fromtarfile(cls, archive: Any) -> Any:
        source: _ForwardFile = archive.fileobj
        try:
            header = super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            kind = type(error).__name__
            if kind == "EOFHeaderError" or (kind == "EmptyHeaderError" and source.ended):
                source.ended = True
                raise
            if kind in ("EmptyHeaderError", "TruncatedHeaderError"):
                raise damaged("the tar archive ends too early") from None
            raise damaged(f"a tar header is damaged ({error}), or this is no tar") from None
        source.ended = False
        return header


@contextmanager
def _as_damage(kind: str, faults: tuple[type[Exception], ...]) -> Iterator[None]:
    try:
        yield
    except faults as error:
        raise damaged(f"the {kind} archive is damaged or cut short ({error})") from None


def tar_members(stream: ByteStream) -> Iterator[Member]:
    """Yield every member, also of archives that were joined with `cat`."""
    faults = tarfile.TarError, ValueError, RecursionError, IndexError

    def content(file: IO[bytes]) -> ByteStream:
        def pull(size: int) -> bytes:
            with _as_damage("tar", faults):
                return file.read(min(size, BLOCK))

        return ByteStream(pull, depth=stream.depth + 1)

    with _as_damage("tar", faults):
        source: Any = _ForwardFile(stream)
        archive: Any = tarfile.TarFile(
            fileobj=source,
            tarinfo=_StrictTarInfo,
            ignore_zeros=True,
            encoding="utf-8",
            errors="backslashreplace",
        )
        while header := archive.next():
            archive.members.clear()  # there may be millions
            if header.isfile():
                # Without its buffer, the member's file cannot read past where its reader stops.
                yield Member(header.name, content(archive.extractfile(header).detach()))
            elif not header.isdir():
                yield Member(header.name, None)


def zip_members(stream: ByteStream) -> Iterator[Member]:
    with (
        seekable(stream, "zip archive") as file,
        _as_damage("zip", (*_ZIP_FAULTS, NotImplementedError)),
        zipfile.ZipFile(file) as archive,
    ):
        for entry in archive.infolist():
            if entry.external_attr >> 28 == 0o12:  # a symbolic link
                yield Member(entry.filename, None)
            elif not entry.filename.endswith(("/", "\\")):
                yield Member(entry.filename, _zip_content(archive, entry, stream.depth + 1))


def _zip_content(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, depth: int) -> ByteStream:
    """Open the member only at its first read, so that a skipped member cannot fail."""
    if entry.compress_type in _HAS_MAGIC_NUMBER:
        # Read it as if uncompressed, so that our decompressors run: they bound their output.
        entry = copy.copy(entry)
        entry.compress_type, entry.file_size = zipfile.ZIP_STORED, entry.compress_size
        del entry.CRC
    most = 4096 if entry.compress_type == zipfile.ZIP_LZMA else BLOCK  # LZMA's has no bound
    file: Any = None

    def pull(size: int) -> bytes:
        nonlocal file
        with _as_damage("zip", (*_ZIP_FAULTS, OSError)):
            try:
                file = file or archive.open(entry)
            except (RuntimeError, NotImplementedError):
                what = "has a password" if entry.flag_bits & 1 else "has a rare compression"
                raise Unreadable("unsupported", f"this member {what}. Unzip it first.") from None
            return bytes(file.read1(min(size, most)))

    return ByteStream(pull, depth=depth)
