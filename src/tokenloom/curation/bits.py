"""A bit for each document of a dataset. Those of a large one lie in a temporary file."""

import tempfile
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices
from tokenloom.store.storage import Storage
from tokenloom.store.views.storage import ViewStorage

IN_MEMORY = 1 << 20
"""The most words of 64 bits that are held, or worked on at once."""


class DocumentBits:
    def __init__(self, documents: int) -> None:
        """Start with no bit set."""
        self.documents, self._words = documents, _zeros(documents // 64 + 1, np.uint64)

    @classmethod
    def of(cls, data: Storage) -> "DocumentBits":
        """Mark the documents that the data has, among those of its base."""
        if not isinstance(data, ViewStorage):
            bits = cls(data.documents)
            bits._words[:-1] = ~np.uint64(0)
            bits._words[-1] = (1 << data.documents % 64) - 1
            return bits
        bits, arrays = cls(data.base.documents), data.selection.arrays
        for low in range(0, size := len(arrays["blocks"]), IN_MEMORY):
            span = low, min(low + IN_MEMORY, size)
            bits._words[arrays["blocks"].read(*span)] = arrays["words"].read(*span).view(np.uint64)
        return bits

    @property
    def packed(self) -> NDArray[np.uint8]:
        """The bits as `np.packbits` gives them with `bitorder="little"`."""
        return self._words.view(np.uint8)[: -(-self.documents // 8)]

    def copy(self) -> "DocumentBits":
        other = DocumentBits(self.documents)
        other._words[:] = self._words
        return other

    def between(self, first: int, stop: int) -> NDArray[np.bool_]:
        flags = np.unpackbits(self.packed[first // 8 : -(-stop // 8)], bitorder="little")
        return np.asarray(flags[first % 8 : first % 8 + stop - first]).view(np.bool_)

    def clear(self, documents: Indices) -> None:
        np.bitwise_and.at(self._words, documents >> 6, ~_bit_of(documents))

    def ranks(self, documents: Indices) -> Indices:
        """Count the bits before each of these. After the first call, no bit may change."""
        below = self._words[documents >> 6] & (_bit_of(documents) - np.uint64(1))
        return np.asarray(self._before[documents >> 6] + np.bitwise_count(below))

    @cached_property
    def _before(self) -> Indices:
        counts = _zeros(len(self._words) + 1, np.int64)
        for low in range(0, len(self._words), IN_MEMORY):
            own = np.bitwise_count(self._words[low : low + IN_MEMORY]).cumsum(dtype=np.int64)
            counts[low + 1 : low + 1 + len(own)] = counts[low] + own
        return counts


def _bit_of(documents: Indices) -> NDArray[np.uint64]:
    return np.uint64(1) << (documents & 63).astype(np.uint64)


def _zeros(size: int, dtype: type) -> NDArray[Any]:
    if size <= IN_MEMORY:
        return np.zeros(size, dtype)
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, dtype, "w+", shape=size)
