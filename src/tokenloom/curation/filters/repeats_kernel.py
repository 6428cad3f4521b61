"""The kernels that find repeated lines, paragraphs and n-grams, by their hashes of 64 bits."""

from typing import Any

import numpy as np

from tokenloom.core.intrinsics import inlined
from tokenloom.curation.filters.characters_kernel import (
    LINE_FEED,
    SPACE,
    TERMINAL,
    find,
    flags_at,
    hash_span,
    mixed,
    signed,
)
from tokenloom.curation.filters.columns_kernel import (
    FED_LINES,
    GRAM_CHARS,
    LINE_FEEDS,
    LONGEST_GRAM,
    LONGEST_TOP_GRAM,
    NONBLANK_LINES,
    PARAGRAPHS,
    PUNCTUATED_LINES,
    REPEATED_LINE_CHARS,
    REPEATED_LINES,
    REPEATED_NONBLANK_CHARS,
    REPEATED_PARAGRAPH_CHARS,
    REPEATED_PARAGRAPHS,
    SHORT_LINES,
    WORDS,
)
from tokenloom.io.machine_code import kernel

FEWEST_SLOTS = 1 << 15
"""The slots of a hash table. Beyond these, it needs four for each item."""
_MOST_PROBES = 256
"""Chance never fills so many slots in a row. The limit keeps crafted text from taking long."""
_EMPTY = (1 << 32) - 1
_SHORT_LINE = 30


@inlined
def _clear(slots: Any, items: int) -> Any:
    """Empty enough slots for some items, and return the shift that turns a hash into a slot.

    A table that fits the processor's caches is made sparser, since collisions cost more there.
    """
    bits = 1
    while 1 << bits < max(2 * items, min(8 * items, FEWEST_SLOTS)):
        bits += 1
    for slot in range(1 << bits):
        slots[slot] = _EMPTY
    return np.uint64(64 - bits)


@inlined
def _first_equal(hashes: Any, index: int, slots: Any, shift: Any) -> Any:
    """Return the first index with the same hash. Call this for each index in turn."""
    wanted = probe = hashes[np.uint64(index)]
    for _ in range(_MOST_PROBES):
        # An empty slot stands for this index, so that new and known hashes take the same branch.
        first = np.uint64(min(signed(slots[probe >> shift]), index))
        if hashes[first] == wanted:
            slots[probe >> shift] = first
            return first
        probe += np.uint64(1) << shift
    return np.uint64(index)


@kernel
def count_repeated_lines(
    text: Any, codes: Any, flags: Any, edges: Any, hashes: Any, slots: Any, table: Any
) -> None:
    """Count for FineWeb's rules, and for Gopher's on repeated lines and paragraphs."""
    for document in range(len(table)):
        start, limit = edges[document], edges[document + 1] - 1
        feeds = 0
        for at in range(limit - start):
            feeds += text[np.uint64(start + at)] == LINE_FEED
        table[document, LINE_FEEDS] = feeds

        at, lines, shift = start, 0, _clear(slots, feeds + 1)
        while at <= limit:
            stop = find(text, at, limit, LINE_FEED, LINE_FEED)
            size = stop - at
            if size or at in (start, limit):  # only the first and the last line may be empty
                hashes[lines] = hash_span(text, codes, at, stop)
                is_repeat = signed(_first_equal(hashes, lines, slots, shift)) != lines
                lines += 1
                table[document, REPEATED_LINES] += is_repeat
                table[document, REPEATED_LINE_CHARS] += is_repeat * size
                while at < stop and flags_at(text, flags, at) & SPACE:
                    at += 1
                if at < stop:
                    table[document, NONBLANK_LINES] += 1
                    table[document, PUNCTUATED_LINES] += flags[text[stop - 1]] & TERMINAL != 0
                    table[document, SHORT_LINES] += size <= _SHORT_LINE
                    table[document, REPEATED_NONBLANK_CHARS] += is_repeat * size
            at = stop + 1
        table[document, FED_LINES] = lines

        while start < limit and flags_at(text, flags, limit - 1) & SPACE:
            limit -= 1
        while start < limit and flags_at(text, flags, start) & SPACE:
            start += 1
        paragraphs, shift = 0, _clear(slots, lines)
        while start < limit:
            stop = start
            while stop == start or (stop < limit and text[stop + 1] != LINE_FEED):
                stop = find(text, stop + 1, limit, LINE_FEED, LINE_FEED)
            hashes[paragraphs] = hash_span(text, codes, start, stop)
            if signed(_first_equal(hashes, paragraphs, slots, shift)) != paragraphs:
                table[document, REPEATED_PARAGRAPHS] += 1
                table[document, REPEATED_PARAGRAPH_CHARS] += stop - start
            paragraphs += 1
            start = stop
            while start < limit and text[start] == LINE_FEED:
                start += 1
        table[document, PARAGRAPHS] = paragraphs


@kernel
def count_grams(
    words: Any,
    before: Any,
    grams: Any,
    places: Any,
    firsts: Any,
    tallies: Any,
    seen: Any,
    slots: Any,
    table: Any,
) -> None:
    """Count the characters in the most common n-gram, or for a larger n, in repeated n-grams.

    An n-gram can repeat only where its first n - 1 words do, so each n has fewer places to try.
    """
    stop = 0
    for document in range(len(table)):
        start, left = stop, table[document, WORDS]
        stop += left
        for index in range(left):
            grams[index] = mixed(np.uint64(1), words[np.uint64(start + index)])
            places[index] = start + index
        for n in range(2, min(LONGEST_GRAM, stop - start) + 1):
            if left and places[left - 1] + n > stop:
                left -= 1
            shift = _clear(slots, left)
            for index in range(left):
                last = words[np.uint64(places[index] + n - 1)]
                grams[index], tallies[index], seen[index] = mixed(grams[index], last), 0, 0
            for index in range(left):
                firsts[index] = _first_equal(grams, index, slots, shift)
            for index in range(left):
                tallies[firsts[index]] += 1
            most, top, kept, chars, free = 1, start, 0, 0, 0
            for index in range(left):
                place, first = signed(places[index]), np.uint64(firsts[index])
                tally = signed(tallies[first])
                if tally > most:
                    most, top = tally, place
                # Repeats do not overlap, and the n-grams inside a repeat are not remembered.
                if n > LONGEST_TOP_GRAM and place >= free:
                    if seen[first]:
                        chars += signed(before[place + n] - before[place])
                        free = place + n
                    seen[first] = 1
                grams[np.uint64(kept)], places[np.uint64(kept)] = grams[index], place
                kept += tally > 1
            left = kept
            if n <= LONGEST_TOP_GRAM:
                chars = most * (signed(before[top + n] - before[top]) + n - 1)
            table[document, GRAM_CHARS + n] = chars
