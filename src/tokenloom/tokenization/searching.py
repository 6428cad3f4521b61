"""Find which of many texts hold any of many rare strings, at several GB/s.

A sieve picks the places whose first four bytes could begin a string, and only those are compared
with the strings. NumPy sieves small inputs. `sieve.py` finds the same places several times faster,
but is only worth loading for large inputs in a process that has numba already.
"""

import sys
from collections.abc import Iterable
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices
from tokenloom.core.records import Texts

Bytes = NDArray[np.uint8]

_CHUNK = 1 << 22
"""Bytes that are sieved at once. It bounds the memory that a huge text needs."""
_COMPILE_AFTER = 1 << 25
"""Bytes that NumPy sieves in any case."""
_NONE: Indices = np.zeros(0, np.int64)


class Search:
    """A search for `strings`, which are not empty. Its speed does not depend on their number."""

    def __init__(self, strings: Iterable[bytes]) -> None:
        self.strings: list[bytes] = []
        """Sorted, and without those that begin with another, which is found in their place."""
        for string in sorted(strings):
            if not (self.strings and string.startswith(self.strings[-1])):
                self.strings.append(string)
        self._table = np.array(self.strings, "S")
        self._sizes = np.array(list(map(len, self.strings)), np.int64)
        self._leads, self._masks = _leads(self.strings), _masks(self.strings)
        self._searched = 0

    def first_in_each(self, texts: Texts) -> tuple[Indices, Indices]:
        """Return the texts that hold a string, and the index in `strings` of each one's first."""
        data = np.frombuffer(texts.data, np.uint8)
        owners, found = [_NONE], [_NONE]
        for start in range(0, len(data), _CHUNK) if self.strings else ():
            chunk = data[start : start + _CHUNK + self._table.itemsize]
            places = self._sieve(chunk)
            if not len(places := places[places < _CHUNK]):
                continue
            owner = np.searchsorted(texts.offsets, start + places, "right") - 1
            stops = texts.offsets[owner + 1] - start
            # A text's first place mostly holds a string, and then its others need no look.
            is_first = np.diff(owner, prepend=-1) != 0
            which = np.full(len(places), -1)
            which[is_first] = self._string_at(chunk, places[is_first], stops[is_first])
            rest = ~is_first & (which[is_first] < 0)[np.cumsum(is_first) - 1]
            which[rest] = self._string_at(chunk, places[rest], stops[rest])
            owners.append(owner[which >= 0])
            found.append(which[which >= 0])
        if len(owners) == 1:
            return _NONE, _NONE
        distinct, firsts = np.unique(np.concatenate(owners), return_index=True)
        return distinct, np.concatenate(found)[firsts]

    def _sieve(self, data: Bytes) -> Indices:
        """Return in order the places where a string may begin."""
        self._searched += len(data)
        if self._searched > _COMPILE_AFTER and "numba" in sys.modules:
            from tokenloom.tokenization.sieve import sieve

            return sieve(data, self._leads, self._masks)
        is_lead = np.zeros(len(data), bool)
        for first, offset, byte in self._leads.tolist():
            stop = len(data) - offset
            is_lead[:stop] |= (data[:stop] == first) & (data[offset:] == byte)
        places = np.flatnonzero(is_lead)
        possible = self._masks[0].take(data.take(places))
        for offset in (1, 2, 3):
            possible &= self._masks[offset].take(data.take(places + offset, mode="clip"))
        return places.compress(possible != 0)

    def _string_at(self, data: Bytes, places: Indices, stops: Indices) -> Indices:
        """Return the index of the string that begins at each place and ends by its stop, or -1."""
        if not len(places):
            return _NONE
        width = self._table.itemsize
        if places[-1] + width > len(data):
            data = np.concatenate([data, np.zeros(width, np.uint8)])
        windows = np.ndarray(places[-1] + 1, f"S{width}", data, strides=(1,))[places]
        which = np.searchsorted(self._table, windows, "right") - 1
        is_there = np.strings.startswith(windows, self._table[which])
        return np.where(is_there & (places + self._sizes[which] <= stops), which, -1)


def _leads(strings: list[bytes]) -> Bytes:
    """List each first byte with an offset and a byte: the second one if that never differs."""
    rows = []
    for first, group in groupby(strings, lambda string: string[0]):
        seconds = {string[1:2] for string in group}
        second = seconds.pop() if len(seconds) == 1 else b""
        rows.append((first, 1, second[0]) if second else (first, 0, first))
    return np.array(rows, np.uint8).reshape(-1, 3)


def _masks(strings: list[bytes]) -> NDArray[np.uint64]:
    """Give each beginning a bit, and tell for each offset and byte which beginnings allow it."""
    masks = np.zeros((4, 256), np.uint64)
    for number, beginning in enumerate(sorted({string[:4] for string in strings})):
        bit = np.uint64(1 << number % 64)
        masks[range(len(beginning)), list(beginning)] |= bit
        masks[len(beginning) :] |= bit
    return masks
