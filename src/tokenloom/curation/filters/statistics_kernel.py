"""The kernels that count what the filter sets judge. `statistics.py` turns counts into fractions.

Each recipe has its own idea of a line. Gopher's quality rules and C4 cut at every line break of
Unicode, and the rules on repetition and FineWeb's cut at line feeds only.
"""

from typing import Any

import numpy as np

from tokenloom.core.intrinsics import VECTOR, bytes_equal, called, first_flagged, inlined
from tokenloom.curation.filters.characters_kernel import (
    BULLET,
    DIGIT,
    ELLIPSIS,
    LETTER,
    LINE_BREAK,
    NO_PUNCTUATION,
    SPACE,
    TERMINAL,
    WORD_PART,
    between,
    decode,
    hash_span,
    mixed,
    packed,
)
from tokenloom.curation.filters.splitting_kernel import pack, split_line
from tokenloom.io.machine_code import kernel

# The columns of a document's counts.
CHARS, WORDS, FULL_WORDS, FULL_WORD_CHARS, ALPHABETIC_WORDS, STOP_WORD_BITS = range(6)
HASH_SIGNS, ELLIPSES, LINES, BULLET_LINES, ELLIPSIS_LINES, SENTENCES, C4_PHRASES = range(6, 13)
LINE_FEEDS, FED_LINES, REPEATED_LINES, REPEATED_LINE_CHARS = range(13, 17)
NONBLANK_LINES, PUNCTUATED_LINES, SHORT_LINES, REPEATED_NONBLANK_CHARS = range(17, 21)
PARAGRAPHS, REPEATED_PARAGRAPHS, REPEATED_PARAGRAPH_CHARS = range(21, 24)
GRAM_CHARS = 22
"""The characters in the top or repeated n-grams are in column `GRAM_CHARS + n`."""
LONGEST_TOP_GRAM, LONGEST_GRAM = 4, 10
COLUMNS = GRAM_CHARS + LONGEST_GRAM + 1

LOREM_IPSUM, CURLY_BRACKET, _JAVASCRIPT, _POLICY = 1, 2, 4, 8
"""The bits of `C4_PHRASES`."""
_MEANINGS = {
    "lorem ipsum": LOREM_IPSUM,
    "{": CURLY_BRACKET,
    "javascript": _JAVASCRIPT,
    **dict.fromkeys(["terms of use", "privacy policy", "cookie policy"], _POLICY),
    **dict.fromkeys(["uses cookies", "use of cookies", "use cookies"], _POLICY),
    "[edit]": 0,
    "[citation needed]": 0,
}
_PHRASES = np.array([list(phrase.encode().ljust(17)) for phrase in _MEANINGS], np.uint8)
_PHRASE_SIZES = np.array([len(phrase) for phrase in _MEANINGS])
_PHRASE_BITS = np.array(list(_MEANINGS.values()))
_FIRST_CITATION = len(_MEANINGS) - 2
_STOP_WORDS = pack("the be to of and that have with")
_THREE_PERIODS = pack("...")[0]
_FEWEST_CHUNKS, _LONGEST_CHUNK, _SHORT_LINE = 3, 1000, 30
_MOST_PROBES = 256
"""Chance never fills so many slots in a row. Text that was made to do so gains no time by it."""
_LINE_FEED, _RETURN, _PERIOD, _HASH_SIGN, _OPEN, _CLOSE = b"\n\r.#[]"


@called
def _find_firsts(hashes: Any, count: int, slots: Any, firsts: Any) -> None:
    """Find for each hash the index of the first that equals it.

    This needs `4 * count` slots, and no fewer than 2^13.
    """
    bits = 1
    while 1 << bits < 2 * count:
        bits += 1
    bits += bits < 13  # fewer collisions, while the slots fit the processor's first cache
    for slot in range(1 << bits):
        slots[slot] = 0
    for index in range(count):
        slot, first = hashes[index] >> np.uint64(64 - bits), index
        for _ in range(_MOST_PROBES):
            if not slots[slot]:
                slots[slot] = index + 1
                break
            if hashes[slots[slot] - 1] == hashes[index]:
                first = slots[slot] - 1
                break
            slot = (slot + np.uint64(1)) & np.uint64((1 << bits) - 1)
        firsts[index] = first


@inlined
def _is_phrase(text: Any, at: int, phrase: int, case_bit: int) -> bool:
    """Compare with a phrase. A `case_bit` of 0x20 lets capitals match too."""
    for offset in range(_PHRASE_SIZES[phrase]):
        kind = text[at + offset]
        if (kind | case_bit if 0x41 <= kind <= 0x5A else kind) != _PHRASES[phrase, offset]:
            return False
    return True


@inlined
def _either_case(text: Any, at: int, phrase: int, offset: int) -> Any:
    kind = np.int64(_PHRASES[phrase, offset])
    return bytes_equal(text, at + offset, kind) | bytes_equal(text, at + offset, kind - 0x20)


@inlined
def _phrases_in(text: Any, start: int, stop: int) -> int:
    """Return the bits of the phrases in a line, which a line break must follow."""
    found = 0
    for at in range(start, stop, VECTOR):
        for phrase in range(_FIRST_CITATION):
            last = _PHRASE_SIZES[phrase] - 1
            places = _either_case(text, at, phrase, 0) & _either_case(text, at, phrase, last)
            while places:
                place = at + first_flagged(places)
                if place < stop and _is_phrase(text, place, phrase, 0x20):
                    found |= _PHRASE_BITS[phrase]
                places &= places - 1
    return found


@inlined
def _find(text: Any, at: int, stop: int, low: int, high: int) -> int:
    """Find the next character in a range of ASCII, or return `stop`."""
    while at < stop:
        offset = first_flagged(between(text, at, low, high))
        at += offset
        if offset < VECTOR:
            break
    return min(at, stop)


@inlined
def _copy_without_citations(text: Any, flags: Any, at: int, stop: int, to: int) -> int:
    """Copy a line but for marks such as [12] and [edit], and return where the copy ends."""
    while at < stop:
        end = at
        if text[at] == _OPEN:
            end += 1
            while flags[text[end]] & DIGIT:
                end += 1
            end = end + 1 if text[end] == _CLOSE else at
            for phrase in range(_FIRST_CITATION, len(_PHRASES)):
                if _is_phrase(text, at, phrase, 0):
                    end = at + _PHRASE_SIZES[phrase]
        if end == at:
            text[to] = text[at]
            to += 1
        at = max(end, at + 1)
    text[to] = _LINE_FEED
    return to


@inlined
def _flags_in(text: Any, flags: Any, start: int, stop: int) -> Any:
    """Join the flags of a word's characters, as far as its first letter."""
    found = flags[text[start]]
    while not found & LETTER and start + 1 < stop:
        start += 1
        found |= flags[text[start]]
    return found


@inlined
def _count_sentences(text: Any, flags: Any, starts: Any, ends: Any, words: int) -> int:
    """Count as spaCy does: a sentence starts at the first word after a terminal mark."""
    sentences, has_ended = 1, False
    for word in range(words):
        start, stop = np.int64(starts[word]), np.int64(ends[word])
        if flags[text[start]] & TERMINAL and stop == start + 1:
            has_ended = True
        elif has_ended and _flags_in(text, flags, start, stop) & NO_PUNCTUATION:
            sentences, has_ended = sentences + 1, False
    return sentences


@inlined
def _count_signs(text: Any, size: int, counts: Any) -> None:
    free = 0
    for at in range(0, size, VECTOR):
        places = bytes_equal(text, at, _PERIOD) & bytes_equal(text, at + 1, _PERIOD)
        places &= bytes_equal(text, at + 2, _PERIOD)
        places |= bytes_equal(text, at, _HASH_SIGN) | bytes_equal(text, at, ELLIPSIS)
        while places:
            place = at + first_flagged(places)
            if free <= place < size:
                counts[HASH_SIGNS if text[place] == _HASH_SIGN else ELLIPSES] += 1
                free = place + (3 if text[place] == _PERIOD else 1)
            places &= places - 1


@inlined
def _count_words(
    text: Any,
    codes: Any,
    flags: Any,
    starts: Any,
    ends: Any,
    words: int,
    hashes: Any,
    before: Any,
    counts: Any,
) -> None:
    """Count a line's words. Append their hashes, and the characters in all words before each."""
    index, chars = counts[WORDS], np.int64(before[counts[WORDS]])
    full = full_chars = alphabetic = stop_words = 0
    for word in range(words):
        start, stop = np.int64(starts[word]), np.int64(ends[word])
        found = _flags_in(text, flags, start, stop)
        alphabetic += found & LETTER != 0
        full += found & WORD_PART != 0
        full_chars += (stop - start) * (found & WORD_PART != 0)
        head = packed(text, start, min(stop, start + 8))
        for bit in range(len(_STOP_WORDS)):
            stop_words |= (head == _STOP_WORDS[bit]) << bit
        chars += stop - start
        hashes[index + word], before[index + word + 1] = hash_span(text, codes, start, stop), chars
    counts[WORDS] += words
    counts[FULL_WORDS] += full
    counts[FULL_WORD_CHARS] += full_chars
    counts[ALPHABETIC_WORDS] += alphabetic
    counts[STOP_WORD_BITS] |= stop_words


@inlined
def _count_lines_and_words(
    text: Any,
    codes: Any,
    flags: Any,
    size: int,
    starts: Any,
    ends: Any,
    hashes: Any,
    before: Any,
    counts: Any,
) -> None:
    """Count for Gopher's quality rules and for C4, line by line."""
    at = before[0] = 0
    while at < size:
        start, stop = at, at - 1
        while stop < start or not flags[text[stop]] & LINE_BREAK:
            stop = _find(text, stop + 1, size, _LINE_FEED, 0x1E)
        at = stop + 1 + (text[stop] == _RETURN and text[stop + 1] == _LINE_FEED)
        counts[LINES] += 1
        words, chunks, longest = split_line(text, flags, start, stop, starts, ends)
        if not words:
            continue
        _count_words(text, codes, flags, starts, ends, words, hashes, before, counts)
        end = np.int64(ends[words - 1])
        counts[BULLET_LINES] += flags[text[starts[0]]] & BULLET != 0
        counts[ELLIPSIS_LINES] += (
            text[end - 1] == ELLIPSIS or packed(text, max(end - 3, start), end) == _THREE_PERIODS
        )
        if chunks < _FEWEST_CHUNKS or longest > _LONGEST_CHUNK:
            continue
        if _find(text, start, stop, _OPEN, _OPEN) < stop:
            end = _copy_without_citations(text, flags, start, stop, size + 1)
            if end - size - 1 < stop - start:
                start, stop = size + 1, end
                words = split_line(text, flags, start, stop, starts, ends)[0]
        found = _phrases_in(text, start, stop)
        # C4 removes a line about JavaScript before it looks for brackets.
        counts[C4_PHRASES] |= found & LOREM_IPSUM if found & _JAVASCRIPT else found
        if not found & (_JAVASCRIPT | _POLICY):
            counts[SENTENCES] += _count_sentences(text, flags, starts, ends, words)


@inlined
def _count_repeated_lines(
    text: Any,
    codes: Any,
    flags: Any,
    size: int,
    hashes: Any,
    sizes: Any,
    nonblank: Any,
    slots: Any,
    firsts: Any,
    counts: Any,
) -> None:
    """Count for FineWeb's rules, and for repeated lines. Only the first and last may be empty."""
    at = lines = 0
    while at <= size:
        stop = _find(text, at, size, _LINE_FEED, _LINE_FEED)
        counts[LINE_FEEDS] += stop < size
        if at < stop or at == 0 or at == size:
            hashes[lines], sizes[lines] = hash_span(text, codes, at, stop), stop - at
            while at < stop and flags[text[at]] & SPACE:
                at += 1
            nonblank[lines] = at < stop
            if at < stop:
                counts[NONBLANK_LINES] += 1
                counts[PUNCTUATED_LINES] += flags[text[stop - 1]] & TERMINAL != 0
                counts[SHORT_LINES] += sizes[lines] <= _SHORT_LINE
            lines += 1
        at = stop + 1
    counts[FED_LINES] = lines
    _find_firsts(hashes, lines, slots, firsts)
    for line in range(lines):
        if firsts[line] != line:
            counts[REPEATED_LINES] += 1
            counts[REPEATED_LINE_CHARS] += sizes[line]
            counts[REPEATED_NONBLANK_CHARS] += sizes[line] if nonblank[line] else 0


@inlined
def _count_repeated_paragraphs(
    text: Any,
    codes: Any,
    flags: Any,
    size: int,
    hashes: Any,
    sizes: Any,
    slots: Any,
    firsts: Any,
    counts: Any,
) -> None:
    at = paragraphs = 0
    while size and flags[text[size - 1]] & SPACE:
        size -= 1
    while at < size and flags[text[at]] & SPACE:
        at += 1
    while at < size:
        stop = at
        while stop == at or (stop < size and text[stop + 1] != _LINE_FEED):
            stop = _find(text, stop + 1, size, _LINE_FEED, _LINE_FEED)
        hashes[paragraphs], sizes[paragraphs] = hash_span(text, codes, at, stop), stop - at
        paragraphs += 1
        at = stop
        while at < size and text[at] == _LINE_FEED:
            at += 1
    counts[PARAGRAPHS] = paragraphs
    _find_firsts(hashes, paragraphs, slots, firsts)
    for paragraph in range(paragraphs):
        if firsts[paragraph] != paragraph:
            counts[REPEATED_PARAGRAPHS] += 1
            counts[REPEATED_PARAGRAPH_CHARS] += sizes[paragraph]


@inlined
def _count_grams(
    words: Any,
    before: Any,
    grams: Any,
    places: Any,
    tallies: Any,
    slots: Any,
    firsts: Any,
    counts: Any,
) -> None:
    """Count the characters in the most common n-gram, or for a larger n, in repeated n-grams.

    An n-gram can repeat only where its first n - 1 words do, so each n has fewer places to try.
    """
    total = left = counts[WORDS]
    for word in range(total):
        grams[word], places[word] = words[word], word
    for n in range(2, min(LONGEST_GRAM, total) + 1):
        if left and places[left - 1] + n > total:
            left -= 1
        for index in range(left):
            grams[index] = mixed(grams[index] * np.uint64(3), words[places[index] + n - 1])
            tallies[index] = 0
        _find_firsts(grams, left, slots, firsts)
        chars = 0
        if n > LONGEST_TOP_GRAM:
            free = 0  # repeats do not overlap, and the n-grams that one covers are not remembered
            for index in range(left):
                place = np.int64(places[index])
                if place >= free:
                    if tallies[firsts[index]]:
                        chars += before[place + n] - before[place]
                        free = place + n
                    tallies[firsts[index]] = 1
            for index in range(left):
                tallies[index] = 0
        for index in range(left):
            tallies[firsts[index]] += 1
        most, top, kept = 1, 0, 0
        for index in range(left):
            tally = np.int64(tallies[firsts[index]])
            if tally > most:
                most, top = tally, np.int64(places[index])
            grams[kept], places[kept] = grams[index], places[index]
            kept += tally > 1
        left = kept
        if n <= LONGEST_TOP_GRAM:
            chars = most * (np.int64(before[top + n]) - np.int64(before[top]) + n - 1)
        counts[GRAM_CHARS + n] = chars


@kernel
def count_texts(
    data: Any,
    offsets: Any,
    kind_of: Any,
    flags: Any,
    text: Any,
    words: Any,
    grams: Any,
    codes: Any,
    starts: Any,
    ends: Any,
    before: Any,
    firsts: Any,
    slots: Any,
    table: Any,
) -> None:
    """Fill each row of `table` whose `CHARS` is -1. It stays so if a character has no kind yet.

    The arrays from `text` to `slots` are room to work in, which later stages use again.
    """
    for document in range(len(table)):
        counts = table[document]
        if counts[CHARS] >= 0:
            continue
        size = decode(data, offsets[document], offsets[document + 1], kind_of, text, codes)
        if size < 0:
            continue
        counts[CHARS], text[size] = size, _LINE_FEED
        _count_signs(text, size, counts)
        _count_lines_and_words(text, codes, flags, size, starts, ends, words, before, counts)
        _count_repeated_lines(text, codes, flags, size, grams, starts, ends, slots, firsts, counts)
        _count_repeated_paragraphs(text, codes, flags, size, grams, starts, slots, firsts, counts)
        _count_grams(words, before, grams, starts, ends, slots, firsts, counts)
