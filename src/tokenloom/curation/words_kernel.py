"""The kernel of `words.py`. It folds a text, finds the edges of its words, and hashes each."""

from typing import Any

import numpy as np

from tokenloom.core.intrinsics import (
    VECTOR,
    bytes_below,
    copy_vector,
    first_flagged,
    inlined,
    load_word,
    store_word,
)
from tokenloom.io.machine_code import kernel

ENTRY = 16
"""The bytes of a character's entry in the table of folds: what it becomes, and then its flags."""
LENGTH, KNOWN, ATTACHES, IS_UNKNOWN = 15, 16, 32, 64
"""The flags. A mark that `ATTACHES` takes the place of the space that ends the entry before it."""
UNKNOWN_BYTE = 0xFF
"""What an unknown token becomes. It is no byte of UTF-8."""
DONE, NO_ROOM = -1, -2

_SPACE = 32
_SPACES = 0x2020202020202020
_HIGH_BITS = np.uint64(0x8080808080808080)
_ALL_BITS = np.uint64(0xFFFFFFFFFFFFFFFF)


@inlined
def scrambled(word: Any) -> Any:
    """Apply `core.hashing.scramble` to one uint64."""
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@inlined
def _fold(data: Any, at: int, stop: int, folds: Any, folded: Any, missing: Any) -> Any:
    """Copy a text, and replace each character outside ASCII by its entry.

    Return the new size, all flags that were met, and how many characters were listed as `missing`.
    """
    folded[0] = _SPACE
    size, met, lacking, last_entry = 1, 0, 0, 0
    while at < stop:
        lead: Any = np.int64(data[np.uint64(at)])
        if lead < 0x80:
            run = 1
            if at + VECTOR <= len(data):
                copy_vector(data, at, folded, size)
                run = min(first_flagged(bytes_below(data, at, 0)), stop - at)
            else:
                folded[size] = lead
            at += run
            size += run
            continue
        width = 2 + (lead >= 0xE0) + (lead >= 0xF0)
        code = lead & (0x7F >> width)
        for place in range(at + 1, min(at + width, stop)):
            code = (code << 6) | (data[np.uint64(place)] & 0x3F)
        rest = load_word(folds, code * ENTRY + 8)
        flags = rest >> 56
        if not flags:
            missing[lacking] = code
            lacking += 1
        if flags & ATTACHES and size == last_entry and folded[size - 1] == _SPACE:
            size -= 1
        store_word(folded, size, load_word(folds, code * ENTRY))
        store_word(folded, size + 8, rest)
        size += flags & LENGTH
        last_entry = size
        met |= flags
        at += width
    return size, met, lacking


@inlined
def _find_edges(folded: Any, size: int, edges: Any) -> int:
    """Write where each word starts and stops, and return the number of words."""
    for at in range(size, size + VECTOR + 8, 8):
        store_word(folded, at, _SPACES)
    count, before = 0, 0
    for at in range(0, size + 1, VECTOR):
        inside = bytes_below(folded, at, 0)
        inside |= bytes_below(folded, at, 0x3A) ^ bytes_below(folded, at, 0x30)  # digits
        inside |= bytes_below(folded, at, 0x5B) ^ bytes_below(folded, at, 0x41)  # A to Z
        inside |= bytes_below(folded, at, 0x7B) ^ bytes_below(folded, at, 0x61)  # a to z
        changes = (inside ^ (inside << 1 | before)) & ((1 << VECTOR) - 1)
        before = inside >> (VECTOR - 1)
        while changes:
            for _ in range(14):  # usually all of them, and so without a mispredicted branch
                edges[np.uint64(count)] = at + first_flagged(changes)
                count += changes != 0
                changes &= changes - 1
    return count >> 1


@inlined
def _lower_case(folded: Any, at: int) -> Any:
    """Read 8 bytes, and set the bit of lower case in those of ASCII. Digits have it already."""
    word = np.uint64(load_word(folded, at))
    return word | ((~word & _HIGH_BITS) >> np.uint64(2))


@kernel
def hash_texts(
    data: Any,
    starts: Any,
    first: int,
    folds: Any,
    folded: Any,
    edges: Any,
    hashes: Any,
    offsets: Any,
) -> tuple[int, int]:
    """Hash the words of the texts from `first` on.

    Return where it stopped, and why: `DONE`, `NO_ROOM`, or else how many characters that have no
    entry yet it has listed in `edges`.
    """
    for text in range(first, len(starts) - 1):
        size, met, lacking = _fold(data, starts[text], starts[text + 1], folds, folded, edges)
        if lacking:
            return text, lacking
        count, out = _find_edges(folded, size, edges), offsets[text]
        if out + count > len(hashes):
            return text, NO_ROOM
        for word in range(count):
            at, stop = edges[np.uint64(2 * word)], edges[np.uint64(2 * word + 1)]
            state = np.uint64(0)
            while stop - at > 8:
                state = scrambled(state ^ _lower_case(folded, at))
                at += 8
            last = _lower_case(folded, at) & (_ALL_BITS >> np.uint64(64 - 8 * (stop - at)))
            hashes[np.uint64(out + word)] = scrambled(state ^ last)
        if met & IS_UNKNOWN:
            for word in range(count):
                for at in range(edges[2 * word], edges[2 * word + 1]):
                    if folded[at] == UNKNOWN_BYTE:
                        hashes[out + word] = 0
        offsets[text + 1] = out + count
    return len(starts) - 1, DONE
