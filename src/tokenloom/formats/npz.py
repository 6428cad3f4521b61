"""NumPy's `.npz`: each array is a document, or each row of a table, in the archive's order."""

import zipfile
import zlib
from collections.abc import Iterator
from typing import IO

import numpy as np

from tokenloom.core.errors import Error, one_line
from tokenloom.formats.flat import array_header
from tokenloom.io.inputs import InputFile
from tokenloom.store.id_writer import TokenBlock

MAX_ARRAY = 1 << 30
"""Tokens in one document, which is held in memory."""
_BLOCK = 1 << 20
_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)


def read(file: InputFile) -> Iterator[TokenBlock]:
    try:
        with file.open() as raw, zipfile.ZipFile(raw) as archive:
            for entry in archive.infolist():
                with archive.open(entry) as member:
                    yield from _array(member, f"{file.path}, {one_line(entry.filename)}")
    except _FAULTS as error:
        raise Error(f"{file.path}: damaged, or no .npz ({error}). Copy it again.") from None


def _array(member: IO[bytes], where: str) -> Iterator[TokenBlock]:
    shape, dtype = array_header(member, where)
    count, length = shape if len(shape) == 2 else (1, *shape)
    if length > MAX_ARRAY:
        raise Error(f"{where}: has over 2^30 tokens, which is the limit. Save it as .npy.")
    step = max(1, _BLOCK // max(length, 1))
    for first in range(0, count if length else min(count, 1), step):
        rows, data = min(step, count - first), bytearray()
        while missing := rows * length * dtype.itemsize - len(data):
            if not (more := member.read(min(missing, _BLOCK))):
                raise EOFError("an array is cut short")
            data += more
        yield TokenBlock(np.frombuffer(data, dtype if length else "u2"), np.full(rows, length))
    member.read(1)  # reaching the end checks the CRC
