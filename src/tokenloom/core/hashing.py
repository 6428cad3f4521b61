"""Content hashes for names and keys, and the counter-based hash behind all randomness.

Stored datasets and loader states depend on every value here. None may ever change.
"""

import json
import os
from collections.abc import Iterable

import numpy as np
import xxhash
from numpy.typing import NDArray

Words = NDArray[np.uint64]

GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def checksum(data: bytes | memoryview) -> str:
    """Return the XXH3-128 in hex, as `xxhsum -H2` prints it."""
    return xxhash.xxh3_128_hexdigest(data)


def checksum_of(parts: Iterable[bytes]) -> str:
    """Return the `checksum` of the parts joined together."""
    state = xxhash.xxh3_128()
    for part in parts:
        state.update(part)
    return state.hexdigest()


def file_checksum(path: str | os.PathLike[str]) -> str:
    with open(path, "rb", buffering=0) as file:
        return checksum_of(iter(lambda: file.read(1 << 20), b""))


def digest(*parts: object) -> str:
    """Return a `checksum` of JSON-safe values. The order of a dict's keys does not matter."""
    return checksum(json.dumps(parts, sort_keys=True, separators=(",", ":")).encode())


def key_of(*parts: object) -> int:
    """Make a 64-bit key for `draw` from JSON-safe values."""
    return int(digest(*parts)[:16], 16)


def scramble(words: Words) -> Words:
    """Apply the SplitMix64 finaliser in place. It is one-to-one, and mixes all bits."""
    words ^= words >> np.uint64(30)
    words *= np.uint64(0xBF58476D1CE4E5B9)
    words ^= words >> np.uint64(27)
    words *= np.uint64(0x94D049BB133111EB)
    words ^= words >> np.uint64(31)
    return words


def draw(key: int | Words, counters: NDArray[np.integer]) -> Words:
    """Return a random 64-bit word for each counter. A word can be the key of more draws."""
    words = scramble((counters.astype(np.uint64) + np.uint64(1)) * GOLDEN)
    words ^= np.asarray(key, np.uint64)
    return scramble(words)
