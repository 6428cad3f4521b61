"""What is kept of each document, and how signatures are cut into bands for a threshold."""

import math
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices
from tokenloom.core.hashing import draw, key_of
from tokenloom.core.records import Texts
from tokenloom.curation.dedup.kernel_constants import HASHES
from tokenloom.curation.dedup.partitions import ranges_within
from tokenloom.curation.texts import UNKNOWN, Reading
from tokenloom.curation.words import WORD_RECIPE, hash_words

_MISSED_BY_BANDS, _MISSED_BY_SKETCH = 0.008, 0.001
"""The shares of the pairs at the threshold that may fail to become candidates."""
_IN_CACHE = 1 << 18
"""The bytes of text that are signed at once. Their words' hashes stay in the processor's cache."""


@dataclass(frozen=True)
class TextHashes:
    """128 bits for each text. One with an unknown token gets zeros, and equals no other."""

    name: str = "text hash"
    key: str = "1"
    speed: float = 1e9
    reading: Reading = "whole"

    def measure(self, texts: Texts) -> dict[str, NDArray[Any]]:
        data = memoryview(texts.data)
        parts = [xxhash.xxh3_128_digest(data[a:b]) for a, b in pairwise(texts.offsets.tolist())]
        hashes = np.frombuffer(bytearray().join(parts), "<u8").reshape(-1, 2)
        unknown = UNKNOWN.encode()
        at = texts.data.find(unknown[:1])  # looking for one byte is many times quicker
        while at >= 0 and (at := texts.data.find(unknown, at)) >= 0:
            text = int(np.searchsorted(texts.offsets, at, "right")) - 1
            hashes[text], at = 0, int(texts.offsets[text + 1])
        return {"hash": hashes}


@dataclass(frozen=True)
class MinHashes:
    """A signature for each text, which serves every threshold. Without shingles it is zeros."""

    name: str = "minhash"
    key: str = f"2, {WORD_RECIPE}"
    speed: float = 150e6
    reading: Reading = "turns"

    def measure(self, texts: Texts) -> dict[str, NDArray[Any]]:
        from tokenloom.curation.dedup.kernels import sign

        signatures = np.empty((len(texts), HASHES), "<u2")
        for low, high in ranges_within(texts.sizes, _IN_CACHE):
            shingles, offsets = shingles_of(Texts(texts.data, texts.offsets[low : high + 1]))
            work = np.empty(2 * HASHES + np.diff(offsets).max(), np.uint32)
            sign(shingles, offsets, _factors(), work, signatures[low:high])
        return {"signature": signatures}


def shingles_of(texts: Texts) -> tuple[NDArray[np.uint64], Indices]:
    """Hash the shingle at each word. Those at the last four words of a text mean nothing."""
    from tokenloom.curation.dedup.kernels import hash_shingles

    hashes, offsets = hash_words(texts)
    hash_shingles(hashes)
    return hashes, offsets


@cache
def _factors() -> NDArray[np.uint32]:
    return draw(key_of("minhash"), np.arange(HASHES)).astype(np.uint32) | np.uint32(1)


def sketches_of(signatures: NDArray[np.uint16]) -> NDArray[np.uint64]:
    """Take one bit of each value. Two texts of similarity J differ in (1 - J) / 2 of the bits."""
    return np.packbits(signatures >= 1 << 15, axis=1).view(np.uint64)


class Banding(NamedTuple):
    """Two documents are candidates if one band is equal, and their sketches are close."""

    bands: int
    size: int
    farthest: int
    """The most bits in which their sketches may differ."""

    @classmethod
    def for_threshold(cls, threshold: float) -> "Banding":
        """Take the longest bands that keep the recall, since they give the fewest candidates."""
        if threshold == 1:
            return cls(1, HASHES, 0)
        differs = (1 - threshold) / 2
        shares = accumulate(
            math.comb(HASHES, bits) * differs**bits * (1 - differs) ** (HASHES - bits)
            for bits in range(HASHES + 1)
        )
        farthest = sum(share < 1 - _MISSED_BY_SKETCH for share in shares)
        for size in range(HASHES, 0, -1):
            bands = math.ceil(math.log(_MISSED_BY_BANDS) / math.log1p(-(threshold**size)))
            if bands * size <= HASHES:
                break
        return cls(bands, size, farthest)
