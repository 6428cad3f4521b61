"""Megatron's indexed datasets: bare tokens in `.bin`, and their boundaries in `.idx`."""

import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from tokenloom.core.arrays import Indices, to_offsets
from tokenloom.core.errors import Error
from tokenloom.formats.in_place import TokenFile, cached_ends, extent
from tokenloom.io.inputs import InputFile, stat_file
from tokenloom.store.derived import versions

MAGIC = b"MMIDIDX\0\0"
HEADER = struct.Struct("<9sQBQQ")
"""Magic, version, type, sequences, and documents + 1."""
TYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 6: "<f8", 7: "<f4", 8: "<u2"}
_CHUNK = 1 << 20


def part(index: InputFile, dtype: Any) -> TokenFile:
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
    return TokenFile([data, index], tokens, cached_ends(versions([index, data]), ends))


def _ends(
    index: InputFile, sequences: int, marks: int, width: int, tokens: int
) -> Iterator[Indices]:
    """An index that marks no documents has one for each sequence."""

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
