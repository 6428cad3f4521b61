"""A text as one byte for each character, so that places are lengths and 32 can be tested at once.

That byte is the character's kind. A character of ASCII is its own kind, and the others share a kind
if they have the same flags. Their code points are kept beside the kinds, for the hashes alone.
"""

from typing import Any

import numpy as np

from tokenloom.core.intrinsics import (
    VECTOR,
    bytes_below,
    called,
    copy_vector,
    first_flagged,
    inlined,
    load_word,
)

SPACE, LINE_BREAK, LETTER, LOWER, UPPER, DIGIT = (1 << bit for bit in range(6))
"""A letter without case is both `LOWER` and `UPPER`."""
WORD_PART, TERMINAL, NO_PUNCTUATION, BULLET = (1 << bit for bit in range(6, 10))
"""Gopher counts a word only if it has a `WORD_PART`. A `TERMINAL` ends a sentence."""
PREFIX, SUFFIX, INFIX, BEFORE_PERIOD = (1 << bit for bit in range(10, 14))
"""What is split from a word's start, its end or its middle, and what a period is split from."""
QUOTE, APOSTROPHE, HYPHEN, CURRENCY = (1 << bit for bit in range(14, 18))

UNSEEN, WANTED, ELLIPSIS = 0, 1, 0x80
"""Entries in the table from code points to kinds. The first two stand for no kind yet."""

_HIGH_BITS = np.uint64(0x8080808080808080)
_ALL_BITS = np.uint64(0xFFFFFFFFFFFFFFFF)


@called
def decode(data: Any, at: int, stop: int, kind_of: Any, text: Any, codes: Any) -> int:
    """Turn UTF-8 into kinds. Return their number, or -1 after marking characters as `WANTED`."""
    size, is_known = 0, True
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
        for place in range(at + 1, min(at + width, stop)):
            code = (code << 6) | (data[place] & 0x3F)
        if kind_of[code] <= WANTED:
            kind_of[code] = WANTED
            is_known = False
        text[size], codes[size] = kind_of[code], code
        at += width
        size += 1
    return size if is_known else -1


@inlined
def between(text: Any, at: int, low: int, high: int) -> Any:
    """Flag those of the next `VECTOR` characters that lie in a range of ASCII."""
    return bytes_below(text, at, high + 1) ^ bytes_below(text, at, low)


@inlined
def packed(text: Any, start: int, stop: int) -> Any:
    """Read 1 to 8 characters as one uint64."""
    return np.uint64(load_word(text, start)) & (_ALL_BITS >> np.uint64(64 - 8 * (stop - start)))


@inlined
def mixed(state: Any, value: Any) -> Any:
    """Add a uint64 to a hash."""
    state = (state ^ value) * np.uint64(0x9E3779B97F4A7C15)
    return state ^ (state >> np.uint64(29))


@inlined
def hash_span(text: Any, codes: Any, start: int, stop: int) -> Any:
    state = np.uint64(stop - start) * np.uint64(0xBF58476D1CE4E5B9)
    while start < stop:
        end = min(start + 8, stop)
        eight = packed(text, start, end)
        if eight & _HIGH_BITS:
            for at in range(start, end):
                state = mixed(state, np.uint64(codes[at] if text[at] >= 0x80 else text[at]))
        else:
            state = mixed(state, eight)
        start = end
    return mixed(state, np.uint64(0))
