"""Tables of whole numbers in which each field takes only as many bits as its largest value."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices, to_offsets
from tokenloom.store.column import Column

WORD = np.dtype("<u8")


class TableShape(Struct, array_like=True, gc=False):
    entries: int
    widths: list[int]
    """The number of bits of each field."""

    @property
    def words(self) -> int:
        """The table's size. It ends in spare bits, so a field can always be read as 8 bytes."""
        return self.entries * sum(self.widths) // 64 + 2 if self.entries else 0


def pack_table(fields: Sequence[Indices]) -> tuple[TableShape, NDArray[np.uint64]]:
    """Pack entry after entry, from the lowest bit. Values run from 0 to below 2^57."""
    shape = TableShape(len(fields[0]), [int(field.max(initial=0)).bit_length() for field in fields])
    words, size = np.zeros(shape.words, WORD), sum(shape.widths)
    if not size:
        return shape, words
    for field, offset in zip(fields, to_offsets(shape.widths).tolist(), strict=False):
        values = field.view(np.uint64)
        shifts = np.arange(offset, offset + shape.entries * size, size, dtype=np.uint64) & 63
        # Values share no bits, so a word is the sum of those that begin in it, and of the high
        # bits of those that begin in the word before.
        firsts = np.clip(-((offset - 64 * np.arange(shape.words)) // size), 0, shape.entries)
        words[:-1] += _sums(np.left_shift(values, shifts), firsts)
        words[1:] += _sums(values >> (64 - shifts), firsts)
    return shape, words


def _sums(values: NDArray[np.uint64], edges: Indices) -> NDArray[np.uint64]:
    """Sum the values between edges. The running total may wrap around, which cancels out."""
    totals = np.zeros(len(values) + 1, np.uint64)
    np.cumsum(values, out=totals[1:])
    return np.diff(totals[edges])


class PackedTables:
    """Tables with the same fields but their own widths, which lie anywhere in a column of words."""

    def __init__(self, column: Column, first_words: Indices, shapes: Sequence[TableShape]) -> None:
        self._column, self._first_bits = column, first_words * 64
        self._widths = np.array([shape.widths for shape in shapes], np.int64).T.copy()
        self._sizes = self._widths.sum(axis=0)

    def read(self, tables: Indices, firsts: Indices, counts: Indices) -> list[Indices]:
        """Return each field's values in runs of entries, concatenated. A run costs one read."""
        if not counts.all():
            tables, firsts, counts = (a[counts > 0] for a in (tables, firsts, counts))
        if not len(counts):
            return [np.empty(0, np.int64) for _ in self._widths]
        sizes = self._sizes[tables]
        first_bits = self._first_bits[tables] + firsts * sizes
        first_words = first_bits >> 6
        lengths = ((first_bits + counts * sizes) >> 6) + 2 - first_words
        words = self._column.read_runs(first_words, lengths)
        at_each_byte = np.ndarray(words.nbytes - 7, "<i8", words, strides=(1,))

        entries = to_offsets(counts)
        run_bits = to_offsets(lengths)[:-1] * 64 + (first_bits & 63) - entries[:-1] * sizes
        bits = np.arange(entries[-1]) * sizes.repeat(counts) + run_bits.repeat(counts)
        fields = []
        for widths in self._widths:
            width = widths[tables].repeat(counts)
            values = at_each_byte[bits >> 3]
            values >>= bits & 7
            values &= (1 << width) - 1
            fields.append(values)
            bits += width
        return fields
