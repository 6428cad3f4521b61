"""NumPy's `.npz`: each 1-D array, or each row of a 2-D one, is a document, in archive order."""

import zipfile
import zlib
from collections.abc import Iterator
from typing import IO

import numpy as np

from tokenloom.core.errors import Error, one_line
from tokenloom.formats.conversion import Conversion
from tokenloom.formats.flat import array_header
from tokenloom.formats.importing import import_files
from tokenloom.formats.options import OpenOptions
from tokenloom.io.files import atomic_write, flush_to_disk
from tokenloom.io.inputs import InputFile
from tokenloom.store.id_writer import TokenBlock
from tokenloom.store.storage import Storage

MAX_ARRAY = 1 << 30
"""The most tokens in one document, since each is held in memory."""
_BLOCK = 1 << 20
_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)


def open_files(location: str, files: list[InputFile], options: OpenOptions) -> list[Storage]:
    return [import_files(location, files, _read)]


def _read(file: InputFile) -> Iterator[TokenBlock]:
    try:
        with file.open() as raw, zipfile.ZipFile(raw) as archive:
            for entry in archive.infolist():
                with archive.open(entry) as member:
                    yield from _read_array(member, f"{file.path}, {one_line(entry.filename)}")
    except _ERRORS as error:
        raise Error(f"{file.path}: damaged, or no .npz ({error}). Copy it again.") from None


def _read_array(member: IO[bytes], where: str) -> Iterator[TokenBlock]:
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


def write(conversion: Conversion) -> list[str]:
    conversion.refuse_existing(conversion.out)
    dtype, number = np.dtype("<u2" if conversion.ids_are_below(65537) else "<i4"), 0
    with atomic_write(conversion.out) as file, zipfile.ZipFile(file, "w") as archive:
        for block in conversion.blocks(np.iinfo(dtype).max):
            for ids in np.split(block.ids.astype(dtype), np.cumsum(block.lengths)[:-1]):
                entry = zipfile.ZipInfo(f"arr_{number}.npy")
                with archive.open(entry, "w", force_zip64=ids.nbytes > 1 << 30) as member:
                    np.lib.format.write_array(member, ids, allow_pickle=False)
                number += 1
    flush_to_disk(conversion.out)
    return [str(conversion.out)]
