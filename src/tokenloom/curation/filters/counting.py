"""Run the kernels of the filter sets over texts, in lots that stay in the processor's caches."""

from functools import cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.errors import Error
from tokenloom.core.intrinsics import PADDING
from tokenloom.core.records import Texts
from tokenloom.curation.filters.characters import CharacterKinds
from tokenloom.curation.filters.characters_kernel import decode_texts
from tokenloom.curation.filters.columns_kernel import CHARS, COLUMNS
from tokenloom.curation.filters.lines_kernel import find_lines
from tokenloom.curation.filters.repeats_kernel import (
    FEWEST_SLOTS,
    count_grams,
    count_repeated_lines,
)
from tokenloom.curation.filters.words_kernel import count_words

_LOT = 1 << 18
_LARGEST_TEXT = 1 << 30
"""The kernels keep places in 32 bits."""
_kinds = cache(CharacterKinds)


def count_texts(texts: Texts) -> NDArray[np.int64]:
    """Return a row for each name in `columns_kernel.py`, with a column for each text."""
    if (largest := int(texts.sizes.max(initial=0))) > _LARGEST_TEXT:
        raise Error(
            f"A document has {largest:,} bytes of text, and the filters take at most "
            f"{_LARGEST_TEXT:,}. Cut it up before you build, or select the shorter documents."
        )
    data = np.frombuffer(texts.data, np.uint8)
    data.flags.writeable = False  # the kernel is compiled for one type
    offsets, kinds = np.array(texts.offsets, np.int64), _kinds()
    firsts = np.flatnonzero(np.diff((offsets[:-1] + np.arange(len(texts))) // _LOT, prepend=-1))
    table = np.zeros((len(texts), COLUMNS), np.int64)

    # This is room for a word in every byte, and twice that where lines without their citations are
    # put too. Only the part that is used takes memory.
    room = _LOT + largest + PADDING
    text, spare = np.empty(2 * room, np.uint8), np.empty(room, np.uint8)
    codes, before = (np.empty(2 * room, np.uint32) for _ in range(2))
    places, ends, tallies = (np.empty(room, np.uint32) for _ in range(3))
    words, hashes, paragraphs = (np.empty(2 * room, np.uint64) for _ in range(3))
    lines = np.empty((room, 4), np.uint32)
    slots = np.empty(max(4 * room, FEWEST_SLOTS), np.uint32)

    for first, stop in pairwise([*firsts.tolist(), len(texts)]):
        rows, edges = table[first:stop], np.empty(stop - first + 1, np.int64)
        while not decode_texts(data, offsets[first : stop + 1], kinds.kind_of, text, codes, edges):
            kinds.add_wanted()
        rows[:, CHARS] = edges[1:] - edges[:-1] - 1
        np.bitwise_or(text[: edges[-1]], 0x20, out=spare[: edges[-1]])
        found = lines[: find_lines(text, spare, kinds.flags, edges, lines, rows)]
        count_words(text, codes, kinds.flags, found, ends, words, before, rows)
        count_repeated_lines(
            text, codes, kinds.flags, edges, hashes, paragraphs, places, slots, rows
        )
        count_grams(words, before, hashes, places, ends, tallies, spare, slots, rows)
    return np.ascontiguousarray(table.T)
