"""Cut text into chunks that can be tokenized apart, by looking at two bytes at a time.

A chunk is mostly one word. Where two bytes cannot tell, as between most characters outside ASCII,
it is several. This takes no branches, and so is many times quicker than finding the words.
"""

from collections.abc import Iterable
from itertools import pairwise
from string import ascii_lowercase, ascii_uppercase, digits

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.intrinsics import load_word
from tokenloom.io.machine_code import kernel
from tokenloom.tokenization.engines.native.shape import Rule, Splitting
from tokenloom.tokenization.engines.native.text import NO_TOKEN, Bytes, Numbers, Points, Text

ByteSet = NDArray[np.bool_]

_BETWEEN, _BEFORE = 1, 2
"""Where a pair of bytes allows a cut."""


def _bytes(members: str | Iterable[int]) -> ByteSet:
    return np.isin(np.arange(256), list(members.encode() if isinstance(members, str) else members))


_ANY = _bytes(range(256))
_ASCII = _bytes(range(128))
_STARTS = ~_bytes(range(0x80, 0xC0))
_SMALL, _CAPITAL, _DIGIT = _bytes(ascii_lowercase), _bytes(ascii_uppercase), _bytes(digits)
_LETTER = _SMALL | _CAPITAL
_NEWLINE, _BLANK = _bytes("\r\n"), _bytes(" \t\v\f")
_WHITE = _NEWLINE | _BLANK
_SIGN = _bytes(range(33, 127)) & ~_LETTER & ~_DIGIT
_APOSTROPHE = _bytes("'")
_SOLID = _STARTS & ~_WHITE & ~_bytes([0xC2, 0xE1, 0xE2, 0xE3])
"""First bytes that no white space has."""
_SOLID_END = ~_WHITE & ~_bytes([*range(0x80, 0x8B), 0x9F, 0xA0, 0xA8, 0xA9, 0xAF])
"""Last bytes that no white space has."""
_PLAIN = _LETTER | _SIGN | _bytes([*range(0xC3, 0xD9), 0xEB, 0xEC, 0xED])
"""First bytes that no white space, digit, Han or kana has."""


class Cuts:
    """For each pair of bytes, whether a tokenizer always starts afresh between or before them."""

    def __init__(self) -> None:
        self._pairs = np.zeros((256, 256), np.uint8)

    @property
    def table(self) -> Bytes:
        """Indexed by the two bytes as one little-endian number."""
        return self._pairs.T.flatten()

    def between(self, first: ByteSet, second: ByteSet) -> None:
        self._pairs[np.ix_(first, second)] |= _BETWEEN

    def before(self, first: ByteSet, second: ByteSet) -> None:
        self._pairs[np.ix_(first, second)] |= _BEFORE

    def between_all_but(self, joined: Iterable[tuple[int, int]]) -> None:
        self.between(_ANY, _STARTS)
        for pair in joined:
            self._pairs[pair] = 0


def cuts_for(splitting: Splitting) -> Cuts:
    """Allow only cuts at which a word ends, and on whose two sides no other word changes."""
    cuts, kind = Cuts(), splitting.kind
    if kind == Rule.BEFORE_SPACES:
        cuts.between(_ANY, _bytes(" "))
    elif kind == Rule.BERT:
        cuts.between(~_WHITE, _WHITE | _SIGN)
        cuts.between(_SIGN, _STARTS)
        cuts.before(_WHITE, ~_WHITE)
    elif kind == Rule.CODE:
        cuts.between(_ANY, _bytes("\n"))
    elif kind == Rule.LISTED:
        words = map(str.encode, splitting.listed)
        cuts.between_all_but({pair for word in words for pair in pairwise(word)})
    elif kind != Rule.NONE:
        _cut_as_patterns_do(cuts, splitting)
    return cuts


def _cut_as_patterns_do(cuts: Cuts, splitting: Splitting) -> None:
    kind = splitting.kind
    may_follow_letter = _LETTER | _APOSTROPHE if kind == Rule.O200K else _LETTER
    cuts.between(_LETTER, _ASCII & ~may_follow_letter)
    cuts.between(_DIGIT, _ASCII & ~_DIGIT)
    cuts.between(_SIGN | _LETTER, _DIGIT)
    cuts.between(_SOLID_END, _BLANK)
    # White space gives up its last character to what follows, unless an earlier split ends there.
    splits_first = kind == Rule.DEEPSEEK or (kind == Rule.GPT_2 and splitting.digits)
    solid = _PLAIN if splits_first else _SOLID
    if kind == Rule.GPT_2:
        cuts.between(_SIGN & ~_APOSTROPHE, _LETTER)
        cuts.between(_SOLID_END, _NEWLINE)
        cuts.before(_WHITE, solid)
        cuts.between(_WHITE & ~_bytes(" "), solid)
    else:
        cuts.before(_BLANK, solid)
        cuts.between(_NEWLINE, _SOLID & ~_bytes("/") if kind == Rule.O200K else _SOLID)
    if splits_first:
        cuts.between(_WHITE, _DIGIT)
    if kind == Rule.O200K:  # a contraction may be in mixed case, as in 'lL
        cuts.between(_SMALL, _CAPITAL & ~_bytes("LE"))
        cuts.between(_SMALL & ~_bytes("lrv"), _CAPITAL)


@kernel
def find_chunks(text: Text, table: Bytes, ends: Points, counts: Numbers) -> int:
    """Write where each chunk ends, and for each span how many chunks there are up to its end.

    Return the size of the largest chunk.
    """
    data, count, largest = text.data, np.uint64(0), 0
    for number, span in enumerate(text.spans):
        start, stop, first = span["start"], span["stop"], np.int64(count)
        if span["token"] == NO_TOKEN and start < stop:
            earlier = table[load_word(data, start) & 0xFFFF]
            for at in range(start + 1, stop - 1):
                later = table[load_word(data, at) & 0xFFFF]
                ends[count] = at
                count += np.uint64((earlier | later >> 1) & 1)
                earlier = later
            if start + 1 < stop and earlier & _BETWEEN:
                ends[count] = stop - 1
                count += np.uint64(1)
            ends[count] = stop
            count += np.uint64(1)
            largest = max(largest, ends[first] - start)
            own = ends[first:count]
            for chunk in range(len(own) - 1):
                largest = max(largest, own[chunk + 1] - own[chunk])
        counts[number] = count
    return largest
