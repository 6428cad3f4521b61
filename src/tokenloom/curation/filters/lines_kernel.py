"""The kernel that finds lines, and counts what the filters ask of them apart from their words."""

from typing import Any

import numpy as np

from tokenloom.core.intrinsics import VECTOR, bytes_equal, first_flagged, inlined
from tokenloom.curation.filters.characters_kernel import (
    BULLET,
    DIGIT,
    ELLIPSIS,
    LINE_BREAK,
    LINE_FEED,
    SPACE,
    find,
    flags_at,
    pack,
    packed,
    signed,
)
from tokenloom.curation.filters.columns_kernel import (
    BULLET_LINES,
    CURLY_BRACKET,
    ELLIPSES,
    ELLIPSIS_LINES,
    HAS_COPY,
    HASH_SIGNS,
    JAVASCRIPT,
    LINES,
    LOREM_IPSUM,
    POLICY,
)
from tokenloom.io.machine_code import kernel

_MEANINGS = {
    "lorem ipsum": LOREM_IPSUM,
    "{": CURLY_BRACKET,
    "javascript": JAVASCRIPT,
    **dict.fromkeys(["terms of use", "privacy policy", "cookie policy"], POLICY),
    **dict.fromkeys(["uses cookies", "use of cookies", "use cookies"], POLICY),
    "[edit]": 0,
    "[citation needed]": 0,
}
_PHRASES = np.array([list(phrase.encode().ljust(17)) for phrase in _MEANINGS], np.uint8)
_PHRASE_SIZES = np.array([len(phrase) for phrase in _MEANINGS])
_PHRASE_BITS = np.array(list(_MEANINGS.values()))
_FIRST_CITATION = len(_MEANINGS) - 2
_PERIODS = pack("...")
_A, _C, _E, _F, _J, _K, _L, _M, _P, _S, _U, _V, _Y = b"acefjklmpsuvy"
_PERIOD, _HASH_SIGN = b".#"
_RETURN, _LAST_LINE_BREAK, _OPEN, _CLOSE = b"\r\x1e[]"


@inlined
def _is_phrase(text: Any, at: int, phrase: int, case_bit: int) -> bool:
    """Compare with a phrase. A `case_bit` of 0x20 lets capitals match too."""
    for offset in range(_PHRASE_SIZES[phrase]):
        kind = text[at + offset]
        if (kind | case_bit if 0x41 <= kind <= 0x5A else kind) != _PHRASES[phrase, offset]:
            return False
    return True


@inlined
def _three(lower: Any, at: int, first: int, second: int, third: int) -> Any:
    """Flag the places that have a letter, any character, and two more letters."""
    places = bytes_equal(lower, at, first) & bytes_equal(lower, at + 2, second)
    return places & bytes_equal(lower, at + 3, third)


@inlined
def _next_suspect(lower: Any, at: int, stop: int) -> int:
    """Find the next bracket, or letters that may be part of a phrase. Few lines have either."""
    while at < stop:
        places = bytes_equal(lower, at, _OPEN | 0x20)  # which is also the curly bracket
        places |= _three(lower, at, _P, _U, _M)  # ipsum
        places |= _three(lower, at, _J, _V, _A)  # javascript
        places |= _three(lower, at, _F, _U, _S)  # of use
        places |= _three(lower, at, _L, _C, _Y)  # policy
        places |= _three(lower, at, _K, _E, _S)  # cookies
        if places:
            return int(at + first_flagged(places))
        at += VECTOR
    return stop


@inlined
def _either_case(text: Any, at: int, kind: int) -> Any:
    return bytes_equal(text, at, kind) | bytes_equal(text, at, kind - 0x20)


@inlined
def _phrases_in(text: Any, start: int, stop: int) -> int:
    """Return the bits of the phrases in a line."""
    found = 0
    for at in range(start, stop, VECTOR):
        for phrase in range(_FIRST_CITATION):
            last = _PHRASE_SIZES[phrase] - 1
            places = _either_case(text, at, signed(_PHRASES[phrase, 0]))
            places &= _either_case(text, at + last, signed(_PHRASES[phrase, last]))
            while places:
                place = at + first_flagged(places)
                if place + last < stop and _is_phrase(text, place, phrase, 0x20):
                    found |= _PHRASE_BITS[phrase]
                places &= places - 1
    return found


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
    text[to] = LINE_FEED
    return to


@inlined
def _count_signs(text: Any, free: int, stop: int) -> tuple[int, int]:
    """Count hash signs and ellipses."""
    hash_signs = ellipses = 0
    for at in range(free, stop, VECTOR):
        places = bytes_equal(text, at, _PERIOD) & bytes_equal(text, at + 1, _PERIOD)
        places &= bytes_equal(text, at + 2, _PERIOD)
        places |= bytes_equal(text, at, _HASH_SIGN) | bytes_equal(text, at, ELLIPSIS)
        while places:
            place = at + first_flagged(places)
            if free <= place < stop:
                hash_signs += text[place] == _HASH_SIGN
                ellipses += text[place] != _HASH_SIGN
                free = place + (3 if text[place] == _PERIOD else 1)
            places &= places - 1
    return hash_signs, ellipses


@kernel
def find_lines(text: Any, lower: Any, flags: Any, edges: Any, lines: Any, table: Any) -> int:
    """List the lines that are not blank, and return their number. `lower` is `text | 0x20`.

    A row of `lines` has the document, the start, the stop and the bits of C4's phrases. C4 judges
    a line without its citations, so such a copy is put after all texts and listed after the line.
    """
    count, size = 0, edges[len(table)]
    spare, suspect = size, -1
    for document in range(len(table)):
        at, limit = edges[document], edges[document + 1] - 1
        table[document, HASH_SIGNS], table[document, ELLIPSES] = _count_signs(text, at, limit)
        while at < limit:
            start, stop = at, at - 1
            while stop < start or not flags_at(text, flags, stop) & LINE_BREAK:
                stop = find(text, stop + 1, limit, LINE_FEED, _LAST_LINE_BREAK)
            at = stop + 1 + (text[stop] == _RETURN and text[stop + 1] == LINE_FEED)
            table[document, LINES] += 1
            while start < stop and flags_at(text, flags, stop - 1) & SPACE:
                stop -= 1
            if start == stop:
                continue
            while flags_at(text, flags, start) & SPACE:
                start += 1
            table[document, BULLET_LINES] += flags_at(text, flags, start) & BULLET != 0
            if text[stop - 1] == ELLIPSIS or packed(text, max(stop - 3, start), stop) == _PERIODS:
                table[document, ELLIPSIS_LINES] += 1
            if suspect < start:
                suspect = _next_suspect(lower, start, size)
            phrases = 0
            if suspect < stop:
                end = spare + stop - start
                if find(text, start, stop, _OPEN, _OPEN) < stop:
                    end = _copy_without_citations(text, flags, start, stop, spare)
                if end - spare < stop - start:
                    lines[count, 0], lines[count, 1], lines[count, 2] = document, start, stop
                    lines[count, 3] = HAS_COPY
                    count += 1
                    start, stop, spare = spare, end, end + 1
                phrases = _phrases_in(text, start, stop)
            lines[count, 0], lines[count, 1], lines[count, 2] = document, start, stop
            lines[count, 3] = phrases
            count += 1
    return count
