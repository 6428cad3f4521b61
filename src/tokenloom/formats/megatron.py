"""Megatron's indexed datasets: bare tokens in `.bin`, and their boundaries in `.idx`."""

import shutil
import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tokenloom.core.arrays import Indices, to_offsets
from tokenloom.core.errors import Error
from tokenloom.formats.conversion import Conversion
from tokenloom.formats.in_place import TokenFile, cached_ends, extent, open_in_place
from tokenloom.formats.options import DType, OpenOptions
from tokenloom.io.files import atomic_write, flush_to_disk
from tokenloom.io.inputs import InputFile, stat_file
from tokenloom.store.derived import file_versions
from tokenloom.store.storage import Storage

MAGIC = b"MMIDIDX\0\0"
HEADER = struct.Struct("<9sQBQQ")
"""The magic bytes, version, dtype code, number of sequences, and number of documents plus 1."""
TYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 6: "<f8", 7: "<f4", 8: "<u2"}
_CHUNK = 1 << 20


def open_files(location: str, files: list[InputFile], options: OpenOptions) -> list[Storage]:
    return [open_in_place(location, files, _token_file, options.dtype)]


def _token_file(index: InputFile, _: DType | None) -> TokenFile:
    head = index.read(0, HEADER.size)
    if len(head) < HEADER.size or not head.startswith(MAGIC):
        raise Error(f"{index.path}: not an index of Megatron's mmap format, or cut short.")
    _, version, code, sequences, marks = HEADER.unpack(head)
    size = HEADER.size + 12 * sequences + 8 * marks
    if version != 1 or code not in TYPES or index.size not in (size, size + sequences):
        raise _damaged(index, f"version {version}, type {code}, {index.size:,} bytes of {size:,}")
    if not (data := stat_file(index.path[:-3] + ("bin" if index.path[-1] == "x" else "BIN"))):
        raise Error(f"{index.path}: its .bin is missing. Put it beside the .idx.")
    tokens = extent(data, TYPES[code])
    ends = _ends(index, sequences, marks, tokens.dtype.itemsize, tokens.items)
    return TokenFile([data, index], tokens, cached_ends(file_versions([index, data]), ends))


def _ends(
    index: InputFile, sequences: int, marks: int, width: int, tokens: int
) -> Iterator[Indices]:
    """Yield where each document ends. If the index marks none, each sequence is a document."""

    def read(offset: int, kind: str, low: int, high: int) -> Indices:
        size, start = np.dtype(kind).itemsize, HEADER.size + offset
        return np.frombuffer(index.read(start + low * size, start + high * size), kind).astype(int)

    total, mark = 0, 1
    for low in range(0, sequences, _CHUNK):
        high = min(low + _CHUNK, sequences)
        sizes = read(0, "<i4", low, high)
        edges = total + to_offsets(sizes)
        if sizes.min() < 0 or (read(4 * sequences, "<i8", low, high) != edges[:-1] * width).any():
            raise _damaged(index, "its sequences do not lie end to end")
        total, closed = int(edges[-1]), low
        if marks <= 1:
            yield edges[1:]
        while mark < marks:
            found = read(12 * sequences, "<i8", mark - 1, min(mark + _CHUNK, marks))
            if (np.diff(found) < 0).any() or found[1] < low or found[-1] > sequences:
                raise _damaged(index, "its documents are out of order")
            if not len(found := found[1:][found[1:] <= high]):
                break
            mark, closed = mark + len(found), int(found[-1])
            yield edges[found - low]
        if marks > 1 and closed < high == sequences:
            yield edges[-1:]
    if total != tokens:
        raise _damaged(index, f"it lists {total:,} tokens, but the .bin has {tokens:,}")


def _damaged(index: InputFile, found: str) -> Error:
    return Error(f"{index.path}: damaged, or cut short: {found}. Copy both files again.")


def write(conversion: Conversion) -> list[str]:
    stem, count = str(conversion.out).removesuffix(".bin").removesuffix(".idx"), conversion.count
    data_path, index_path = Path(f"{stem}.bin"), Path(f"{stem}.idx")
    conversion.refuse_existing(data_path, index_path, *filter(Path.is_dir, [conversion.out]))
    code = 8 if conversion.ids_are_below(65500) else 4
    dtype, written = np.dtype(TYPES[code]), 0
    with atomic_write(index_path) as index, tempfile.TemporaryFile(dir=index_path.parent) as starts:
        index.write(HEADER.pack(MAGIC, 1, code, count, count + 1))
        with atomic_write(data_path) as data:
            for block in conversion.blocks(np.iinfo(dtype).max, longest=2**31 - 1):
                index.write(block.lengths.astype("<i4").data)
                starts.write((written + to_offsets(block.lengths)[:-1] * dtype.itemsize).data)
                written += data.write(block.ids.astype(dtype, copy=False).data)
            starts.seek(0)
            shutil.copyfileobj(starts, index)
            for low in range(0, count + 1, _CHUNK):
                index.write(np.arange(low, min(low + _CHUNK, count + 1), dtype="<i8").data)
            index.flush()
            index_path.unlink(missing_ok=True)  # an old index must never describe the new tokens
        flush_to_disk(data_path)
    flush_to_disk(index_path)
    return [str(data_path), str(index_path)]
