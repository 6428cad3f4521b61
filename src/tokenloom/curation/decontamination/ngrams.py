"""Hashes of runs of words, and a Bloom filter that rules out most of them in one look."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices
from tokenloom.core.hashing import GOLDEN, draw

Hashes = NDArray[np.uint64]

_MASKS = 1 << 12
_BITS_FOR_A_HASH = 4


class Windows:
    """Hashes any run of these words in constant time, whatever stands around it.

    The hash is a polynomial in the words' hashes, so it is a difference of two running sums.
    """

    def __init__(self, words: Hashes) -> None:
        self.words = words
        up, self._inverses = powers(len(words).bit_length())
        self._sums = np.zeros(len(words) + 1, np.uint64)
        np.cumsum(words * up[: len(words)], out=self._sums[1:])

    def at(self, starts: Indices, lengths: Indices | int) -> Hashes:
        """Hash the runs with these starts and lengths."""
        sums: Hashes = self._sums[starts + lengths] - self._sums[starts]
        return sums * self._inverses[starts]

    def keys(self, starts: Indices, lengths: Indices) -> Hashes:
        """Hash runs together with their lengths, since an unknown word adds nothing to a sum."""
        return self.at(starts, lengths) + lengths.astype(np.uint64)


@cache
def powers(bits: int) -> tuple[Hashes, Hashes]:
    """Return the first 2 ** `bits` powers of the polynomial's base, and those of its inverse."""
    factors = np.empty((2, 1 << bits), np.uint64)
    factors[0], factors[1], factors[:, 0] = GOLDEN, pow(int(GOLDEN), -1, 1 << 64), 1
    up, down = np.cumprod(factors, axis=1, out=factors)
    return up, down


class BloomFilter:
    """A set of hashes that wrongly claims under 1% of all others, in 2 to 4 bytes for each."""

    def __init__(self, table: NDArray[np.uint32]) -> None:
        self.table = table
        self.shift = np.uint64(65 - len(table).bit_length())

    @classmethod
    def for_size(cls, size: int) -> "BloomFilter":
        return cls(np.zeros(1 << max(size.bit_length() - 1, 10), np.uint32))

    def add(self, hashes: Hashes) -> None:
        np.bitwise_or.at(self.table, *self._places(hashes))

    def may_have(self, hashes: Hashes) -> Indices:
        """Return the indices of the hashes that may be in the set."""
        slots, bits = self._places(hashes)
        return np.flatnonzero(self.table.take(slots, mode="wrap") & bits == bits)

    def _places(self, hashes: Hashes) -> tuple[Indices, NDArray[np.uint32]]:
        slots = (hashes >> self.shift).view(np.int64)
        return slots, masks().take(hashes.view(np.int64) & (_MASKS - 1), mode="wrap")


@cache
def masks() -> NDArray[np.uint32]:
    """Return words with a few random bits set."""
    ranks = draw(0, np.arange(32 * _MASKS)).reshape(_MASKS, 32).argsort(axis=1)
    return np.array(np.sum(1 << ranks[:, :_BITS_FOR_A_HASH], axis=1), np.uint32)
