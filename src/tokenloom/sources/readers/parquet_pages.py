"""How many rows of a Parquet column can be decoded at once, by the headers of its pages.

pyarrow decodes a given number of rows, whatever their size, and the footer has only the size of the
encoded data. A dictionary or a shared prefix can make that a millionth of the text.
"""

import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

ReadRange = Callable[[int, int], bytes]

BATCH_BYTES = 256 << 20
"""What a batch of one column may take, if each row is as long as it could be."""
_SPARE = 32
"""A batch of rows of their page's average length takes this many times less."""
_FEW_VALUES = 4096
"""For up to this many values, small batches cost less than reading their dictionary twice."""

# These numbers are those of parquet.thrift.
_DATA, _DICTIONARY, _DATA_V2 = 0, 2, 3
_FROM_DICTIONARY, _SHARED_PREFIXES = (2, 8), 7
_LENGTH = struct.Struct("<I")


class _Page(NamedTuple):
    kind: int
    size: int
    """Once decompressed."""
    values: int
    encoding: int
    start: int
    stop: int

    @property
    def average(self) -> float:
        return self.size / max(self.values, 1)


class RowBudget:
    """Tells how many rows of one column chunk fit in a batch."""

    def __init__(self, chunk: pq.ColumnChunkMetaData, rows: int, read: ReadRange) -> None:
        pages = _value_costs(chunk, read)
        if chunk.num_values != rows:  # a column of lists, whose headers do not say where rows end
            dearest = max((cost for _, cost in pages), default=0)
            pages = [(rows, (dearest + 8) * max(chunk.num_values / max(rows, 1), 1))]
        counts, costs = np.array([(0, 0), *pages], np.float64).T
        self._rows, self._bytes = counts.cumsum(), (counts * (costs + 1)).cumsum()

    def rows_from(self, first: int) -> float:
        if self._bytes[-1] <= BATCH_BYTES:
            return np.inf
        limit = np.interp(first, self._rows, self._bytes) + BATCH_BYTES
        return max(1, float(np.interp(limit, self._bytes, self._rows, right=np.inf)) - first)


def _value_costs(chunk: pq.ColumnChunkMetaData, read: ReadRange) -> list[tuple[int, float]]:
    """List each page's number of values, and the bytes to allow for each.

    A header may cost a request, so this stops as soon as the rest is known to fit in one batch.
    """
    if "BYTE_ARRAY" not in chunk.physical_type:
        return []
    is_small = chunk.total_uncompressed_size <= BATCH_BYTES
    is_small = is_small and "DELTA_BYTE_ARRAY" not in chunk.encodings
    dictionary, pages = None, []
    for page in _pages(chunk, read):
        if page.kind == _DICTIONARY:
            if is_small and _has_few_repeats(page, chunk.num_values):
                return []
            dictionary = page
        elif is_small and page.encoding not in _FROM_DICTIONARY:
            break
        else:
            pages.append(page)
    indices = sum(page.values for page in pages if page.encoding in _FROM_DICTIONARY)
    entry = _entry_cost(dictionary, indices, chunk, read) if dictionary else 0

    def cost(page: _Page) -> float:
        if page.encoding in _FROM_DICTIONARY:
            return entry
        return max(_SPARE * page.average, page.size if page.encoding == _SHARED_PREFIXES else 0)

    return [(page.values, cost(page)) for page in pages]


def _has_few_repeats(dictionary: _Page, indices: int) -> bool:
    """Tell whether the repeats fit in a batch at any length, given that each entry is used once."""
    return 0 <= (indices - dictionary.values) * dictionary.size <= BATCH_BYTES


def _entry_cost(page: _Page, indices: int, chunk: pq.ColumnChunkMetaData, read: ReadRange) -> float:
    """Return the bytes to allow for each of the `indices` into a dictionary page."""
    if chunk.physical_type != "BYTE_ARRAY" or _has_few_repeats(page, indices):
        return _SPARE * page.average
    if indices > _FEW_VALUES and (lengths := _entry_lengths(page, chunk, read)):
        return max(max(lengths), _SPARE * min(lengths))
    return max(page.size, _SPARE * page.average)


def _entry_lengths(page: _Page, chunk: pq.ColumnChunkMetaData, read: ReadRange) -> set[int]:
    """Return the lengths that a dictionary's entries have, or none if it cannot be read."""
    data = read(page.start, page.stop)
    if chunk.compression != "UNCOMPRESSED":
        codec = "lz4_raw" if "LZ4" in chunk.compression else chunk.compression.lower()
        try:
            data = pa.decompress(data, page.size, codec, asbytes=True)
        except (ValueError, OSError):  # Hadoop's LZ4, or damage that pyarrow will report
            return set()
    at, lengths = 0, set()
    with suppress(struct.error):  # raised at the end of the data
        while True:
            (length,) = _LENGTH.unpack_from(data, at)
            lengths.add(length)
            at += _LENGTH.size + length
    return lengths


def _pages(chunk: pq.ColumnChunkMetaData, read: ReadRange) -> Iterator[_Page]:
    """Yield the chunk's pages, up to the first damaged header. pyarrow reports that one."""
    at = chunk.dictionary_page_offset or chunk.data_page_offset
    end = at + chunk.total_compressed_size
    with suppress(LookupError, TypeError, ValueError, RecursionError):
        while 0 <= at < end:
            header, start = _read_header(read, at)
            kind, size, at = header[1], header[2], start + header[3]
            if kind in (_DATA, _DICTIONARY, _DATA_V2):
                inner = header[5 + kind]
                if min(size, at - start, inner[1]) < 0:
                    return
                yield _Page(kind, size, inner[1], inner[4 if kind == _DATA_V2 else 2], start, at)
            elif at < start:
                return


def _read_header(read: ReadRange, at: int) -> tuple[dict[int, Any], int]:
    """Return a page header's fields by number, and where it ends. Statistics can make it long."""
    for size in (1 << 14, 1 << 19, 1 << 24):
        with suppress(IndexError):
            parser = _Thrift(read(at, at + size))
            return parser.struct(), at + parser.at
    raise ValueError("the header has no end")


class _Thrift:
    """Parses as much of Thrift's compact protocol as page headers use."""

    _BOOLEANS, _INTEGERS, _BINARY, _STRUCT = (1, 2), (4, 5, 6), 8, 12

    def __init__(self, data: bytes) -> None:
        self._data, self.at = data, 0

    def struct(self) -> dict[int, Any]:
        """Return the integers and structs among a struct's fields."""
        fields: dict[int, Any] = {}
        number = 0
        while head := self._byte():
            step, kind = divmod(head, 16)
            number = number + step if step else self._signed()
            if kind in self._INTEGERS:
                fields[number] = self._signed()
            elif kind == self._STRUCT:
                fields[number] = self.struct()
            elif kind == self._BINARY:
                length = self._unsigned()
                self.at += length
            elif kind not in self._BOOLEANS:
                raise ValueError(f"a field of type {kind}")
        return fields

    def _byte(self) -> int:
        self.at += 1
        return self._data[self.at - 1]

    def _unsigned(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            value |= ((byte := self._byte()) & 0x7F) << shift
            if byte < 0x80:
                return value
        raise ValueError("an integer has no end")

    def _signed(self) -> int:
        value = self._unsigned()
        return (value >> 1) ^ -(value & 1)
