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
    text: Any,
    codes: Any,
    flags: Any,
    edges: Any,
    hashes: Any,
    paragraphs: Any,
    sizes: Any,
    slots: Any,
    table: Any,
) -> None:
    """Count for FineWeb's rules, and for Gopher's on repeated lines and paragraphs.

    A paragraph's hash is made from those of its lines, less the white space around the whole text.
    """
    for document in range(len(table)):
        low = start = edges[document]
        high = limit = edges[document + 1] - 1
        while low < high and flags_at(text, flags, high - 1) & SPACE:
            high -= 1
        while low < high and flags_at(text, flags, low) & SPACE:
            low += 1
        feeds = np.uint32(0)
        for at in range(limit - start):
            feeds = np.uint32(feeds + (text[np.uint64(start + at)] == LINE_FEED))
        table[document, LINE_FEEDS] = feeds

        at, opened, state, shift = start, low, np.uint64(0), _clear(slots, signed(feeds) + 1)
        lines = count = 0
        while at <= limit:
            stop = find(text, at, limit, LINE_FEED, LINE_FEED)
            size = stop - at
            if not size and start < at < limit:  # only the first and the last line may be empty
                at, opened = stop + 1, max(stop + 1, low)
                continue
            part = hashes[lines] = hash_span(text, codes, at, stop)
            if low < stop and at < high:
                if at < low or high < stop:
                    part = hash_span(text, codes, max(at, low), min(stop, high))
                state = mixed(state, part)
                if high <= stop or text[stop + 1] == LINE_FEED:
                    paragraphs[count], sizes[count] = state, min(stop, high) - opened
                    count, state = count + 1, np.uint64(0)
            is_repeat = signed(_first_equal(hashes, lines, slots, shift)) != lines
            lines += 1
            table[document, REPEATED_LINES] += is_repeat
            table[document, REPEATED_LINE_CHARS] += is_repeat * size
            last = stop - 1
            while at <= last and flags_at(text, flags, last) & SPACE:
                last -= 1
            if at <= last:
                table[document, NONBLANK_LINES] += 1
                table[document, PUNCTUATED_LINES] += flags_at(text, flags, stop - 1) & TERMINAL != 0
                table[document, SHORT_LINES] += size <= _SHORT_LINE
                table[document, REPEATED_NONBLANK_CHARS] += is_repeat * size
            at = stop + 1
        table[document, FED_LINES], table[document, PARAGRAPHS] = lines, count

        shift = _clear(slots, count)
        for index in range(count):
            if signed(_first_equal(paragraphs, index, slots, shift)) != index:
                table[document, REPEATED_PARAGRAPHS] += 1
                table[document, REPEATED_PARAGRAPH_CHARS] += sizes[index]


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

    An n-gram can repeat only if its first n - 1 words do, and its last n - 1 too. So each n has
    fewer places to try.
    """
    stop = 0
    for document in range(len(table)):
        start, left = stop, table[document, WORDS]
        stop += left
        left = max(left - 1, 0)
        for index in range(left):
            grams[index] = mixed(np.uint64(1), words[np.uint64(start + index)])
            places[index] = start + index
        for n in range(2, min(LONGEST_GRAM, stop - start) + 1):
            shift = _clear(slots, left)
            for index in range(left):
                last = words[np.uint64(places[index] + n - 1)]
                grams[index], tallies[index], seen[index] = mixed(grams[index], last), 0, 0
            for index in range(left):
                first = firsts[index] = _first_equal(grams, index, slots, shift)
                tallies[first] += 1
            most, top, chars, free = 1, start, 0, 0
            if n > LONGEST_TOP_GRAM:
                # Repeats do not overlap, and the n-grams inside a repeat are not remembered.
                for index in range(left):
                    place = signed(places[index])
                    if place >= free:
                        if seen[firsts[index]]:
                            chars += signed(before[place + n] - before[place])
                            free = place + n
                        seen[firsts[index]] = 1
            kept, follower, gram = 0, -1, np.uint64(0)
            for index in range(left):
                place, tally = signed(places[index]), signed(tallies[firsts[index]])
                if tally > most:
                    most, top = tally, place
                previous, gram = gram, grams[index]
                grams[np.uint64(kept)], places[np.uint64(kept)] = previous, place - 1
                kept += (tally > 1) & (place == follower)
                follower = place + (tally > 1)
            left = kept
            if n <= LONGEST_TOP_GRAM:
                chars = most * (signed(before[top + n] - before[top]) + n - 1)
            table[document, GRAM_CHARS + n] = chars
