"""A text as one byte for each character, so that places are lengths and 32 can be tested at once.

That byte is the character's kind. A character of ASCII is its own kind, and the others share a kind
if they have the same flags. Their code points are kept beside the kinds, for the hashes alone.
"""

from itertools import count
from typing import Any

import numpy as np

from tokenloom.core.intrinsics import (
    VECTOR,
    bytes_below,
    copy_vector,
    first_flagged,
    inlined,
    load_word,
)
from tokenloom.io.machine_code import kernel

SPACE, LINE_BREAK, LETTER, LOWER, UPPER, DIGIT = (1 << bit for bit in range(6))
"""A letter without case is both `LOWER` and `UPPER`."""
WORD_PART, TERMINAL, NO_PUNCTUATION, BULLET = (1 << bit for bit in range(6, 10))
"""Gopher counts a word only if it has a `WORD_PART`. A `TERMINAL` ends a sentence."""
PREFIX, SUFFIX, INFIX, BEFORE_PERIOD = (1 << bit for bit in range(10, 14))
"""What is split from a word's start, its end or its middle, and what a period is split from."""
QUOTE, APOSTROPHE, HYPHEN, CURRENCY = (1 << bit for bit in range(14, 18))

UNSEEN, WANTED, ELLIPSIS = 0, 1, 0x80
"""Entries in the table from code points to kinds. The first two stand for no kind yet."""

LINE_FEED = 10
HIGH_BITS = np.uint64(0x8080808080808080)
_ODD = np.uint64(0x9E3779B97F4A7C15)
_ALL_BITS = np.uint64(0xFFFFFFFFFFFFFFFF)
signed: Any = np.int64
"""Widens an entry of an unsigned array, so that sums with it stay whole numbers."""


@kernel
def decode_texts(data: Any, offsets: Any, kind_of: Any, text: Any, codes: Any, edges: Any) -> bool:
    """Turn UTF-8 into kinds. Text i starts at `edges[i]`, and a line feed follows each text.

    Return False if characters had no kind yet. They are then marked as `WANTED`.
    """
    size, is_known = 0, True
    for document in range(len(offsets) - 1):
        at, stop, edges[document] = offsets[document], offsets[document + 1], size
        while at < stop:
            lead = np.int64(data[at])
            if lead < 0x80:
                run = 1
                text[size] = lead
                if at + VECTOR <= len(data):
                    copy_vector(data, at, text, size)
                    run = min(first_flagged(bytes_below(data, at, 0)), stop - at)
                at += run
                size += run
                continue
            width = 2 + (lead >= 0xE0) + (lead >= 0xF0)
            code = lead & (0x7F >> width)
            for _ in range(min(width, stop - at) - 1):
                at += 1
                code = (code << 6) | (data[at] & 0x3F)
            if kind_of[code] <= WANTED:
                kind_of[code] = WANTED
                is_known = False
            text[size], codes[size] = kind_of[code], code
            at += 1
            size += 1
        text[size] = LINE_FEED
        size += 1
    edges[len(offsets) - 1] = size
    return is_known


@inlined
def kind_at(text: Any, at: int) -> Any:
    """Read a character. An unsigned index spares numba the test for a negative one."""
    return text[np.uint64(at)]


@inlined
def flags_at(text: Any, flags: Any, at: int) -> Any:
    return np.int64(flags[text[np.uint64(at)]])


@inlined
def flags_in(text: Any, flags: Any, start: int, stop: int) -> Any:
    """Join the flags of a word's characters, as far as its first letter."""
    found = flags_at(text, flags, start)
    while not found & LETTER and start + 1 < stop:
        start += 1
        found |= flags_at(text, flags, start)
    return found


@inlined
def between(text: Any, at: int, low: int, high: int) -> Any:
    """Flag those of the next `VECTOR` characters that lie in a range of ASCII."""
    return bytes_below(text, at, high + 1) ^ bytes_below(text, at, low)


@inlined
def find(text: Any, at: int, stop: int, low: int, high: int) -> int:
    """Find the next character in a range of ASCII, or return `stop`."""
    while at < stop:
        offset = first_flagged(between(text, at, low, high))
        at += offset
        if offset < VECTOR:
            break
    return min(at, stop)


@inlined
def packed(text: Any, start: int, stop: int) -> Any:
    """Read 1 to 8 characters as one uint64."""
    return np.uint64(load_word(text, start)) & (_ALL_BITS >> np.uint64(64 - 8 * (stop - start)))


def pack(word: str) -> np.uint64:
    """Return what `packed` reads for a word of ASCII."""
    return np.uint64(int.from_bytes(word.encode(), "little"))


def word_set(words: str) -> Any:
    """Make a table for `is_in`, in which each word has a place of its own."""
    keys = np.array([pack(word) for word in words.split()])
    size = next(
        n for n in count(len(keys) ** 2 // 8 + 1) if len(set((keys % n).tolist())) == len(keys)
    )
    table = np.full(size, _ALL_BITS)
    table[keys % size] = keys
    return table


@inlined
def is_in(word: Any, words: Any) -> Any:
    return words[word % np.uint64(len(words))] == word


@inlined
def mixed(state: Any, value: Any) -> Any:
    """Add a uint64 to a hash."""
    state = ((state * _ODD) ^ value) * _ODD
    return state ^ (state >> np.uint64(29))


@inlined
def hash_span(text: Any, codes: Any, start: int, stop: int) -> Any:
    """Hash the kinds of some characters, and then the code points of those outside ASCII."""
    state, at, met = np.uint64(stop - start) * _ODD, start, np.uint64(0)
    while at < stop:
        eight = np.uint64(load_word(text, at)) if at + 8 < stop else packed(text, at, stop)
        state, met = mixed(state, eight), met | eight
        at += 8
    while met & HIGH_BITS and start < stop:
        places = bytes_below(text, start, 0) & ((1 << min(stop - start, VECTOR)) - 1)
        while places:
            state = state * _ODD + np.uint64(codes[np.uint64(start + first_flagged(places))])
            places &= places - 1
        start += VECTOR
    return mixed(state, np.uint64(0))
