"""Split text into words as spaCy's English tokenizer does, which is how datatrove counts them.

White space cuts a text into chunks. Prefixes and suffixes are peeled from a chunk until a known
word is left, and what remains is cut at its infixes unless it is a URL. Each of those parts is a
word, punctuation included. Every character is looked at a bounded number of times.
"""

from typing import Any

import numpy as np

from tokenloom.core.intrinsics import bytes_equal, first_flagged, inlined
from tokenloom.curation.filters.characters_kernel import (
    APOSTROPHE,
    BEFORE_PERIOD,
    CURRENCY,
    DIGIT,
    HYPHEN,
    INFIX,
    LETTER,
    LOWER,
    PREFIX,
    QUOTE,
    SUFFIX,
    UPPER,
    between,
    flags_at,
    is_in,
    kind_at,
    packed,
    word_set,
)

_UNSPLIT = word_set(
    "Mr. Mrs. Ms. Dr. Jr. St. Mt. Prof. Gen. Gov. Sen. Rep. Rev. Adm. Messrs. Ph.D. "
    "Inc. Ltd. Corp. Bros. Co. co. vs. v.s. e.g. E.g. i.e. I.e. a.m. p.m. "
    "Jan. Feb. Mar. Apr. Jun. Jul. Aug. Sep. Sept. Oct. Nov. Dec. "
    "Ala. Ariz. Ark. Calif. Colo. Conn. Del. Fla. Ga. Ill. Ind. Kan. Ky. La. Mass. Md. Mich. "
    "Minn. Miss. Mo. Mont. Neb. Nev. Okla. Ore. Pa. Tenn. Va. Wash. Wis. "
    "and/or w/o C++ '' 's 'em :) :-) ;) ;-) :( :-( :D :P :p :/ =) <3 (: ): 8) ^_^"
)
_UNITS = word_set(
    "nm mm cm dm m km ha in ft yd mg g kg t oz lb mph kmh km/h m/s Pa hPa mbar "
    "kb KB mb MB gb GB tb TB K M G T % am pm a.m. p.m."
)
_CLITICS = word_set("d m ll re ve")
_PERIOD, _COMMA, _PLUS, _MINUS, _SLASH, _COLON, _AT, _UNDERSCORE = b".,+-/:@_"
_OPERATORS, _JOINERS, _PATH_STARTS = word_set("+ - * ^"), word_set(": < > = /"), word_set("/ ? #")
_N, _S, _T = b"nst"


@inlined
def _name_characters(text: Any, at: int) -> Any:
    """Flag the letters and digits of ASCII, and underscores. None of them is an infix."""
    letters = between(text, at, 0x61, 0x7A) | between(text, at, 0x41, 0x5A)
    return letters | between(text, at, 0x30, 0x39) | bytes_equal(text, at, _UNDERSCORE)


@inlined
def _is_unsplit(text: Any, start: int, stop: int) -> bool:
    """Tell whether a span is an abbreviation or another known word that has punctuation in it."""
    if (
        stop - start == 2
        and kind_at(text, start + 1) == _PERIOD
        and 0x61 <= kind_at(text, start) <= 0x7A
    ):
        return True
    return 2 <= stop - start <= 8 and is_in(packed(text, start, stop), _UNSPLIT)


@inlined
def _periods(text: Any, at: int, end: int, step: int) -> int:
    """Measure a run of two or more periods, in either direction. A single one gives 0."""
    size = 0
    while at + size * step != end and kind_at(text, at + size * step) == _PERIOD:
        size += 1
    return size if size > 1 else 0


@inlined
def _prefix(text: Any, flags: Any, start: int, stop: int) -> int:
    if kind_at(text, start) == _PLUS:
        return 0 if start + 1 < stop and flags_at(text, flags, start + 1) & DIGIT else 1
    return 1 if flags_at(text, flags, start) & PREFIX else _periods(text, start, stop, 1)


@inlined
def _suffix(text: Any, flags: Any, start: int, stop: int) -> int:
    last = kind_at(text, stop - 1)
    if flags[last] & SUFFIX:
        return 1
    if stop - start < 2:
        return 0
    before = flags_at(text, flags, stop - 2)
    if last == _PERIOD:
        if before & BEFORE_PERIOD or (
            stop - start > 2 and before & flags_at(text, flags, stop - 3) & UPPER
        ):
            return 1
        return _periods(text, stop - 1, start - 1, -1)
    if last | 0x20 == _S and before & APOSTROPHE:
        return 2
    if before & DIGIT and (last == _PLUS or flags[last] & CURRENCY):
        return 1
    for at in range(stop - 1, max(start, stop - 5), -1):
        if flags_at(text, flags, at - 1) & DIGIT:
            return stop - at if is_in(packed(text, at, stop), _UNITS) else 0
    return 0


@inlined
def _infix(text: Any, flags: Any, at: int, stop: int) -> int:
    """Measure the infix at a character that is no letter or digit, or return 0."""
    kind = kind_at(text, at)
    if flags[kind] & INFIX:
        return 1
    if at + 1 == stop:
        return 0
    before, after = flags_at(text, flags, at - 1), flags_at(text, flags, at + 1)
    if kind == _PERIOD:
        joins_sentences = before & (LOWER | QUOTE) and after & (UPPER | QUOTE)
        return 1 if joins_sentences else _periods(text, at, stop, 1)
    if kind == _COMMA:
        return 1 if before & after & LETTER else 0
    if (
        before & DIGIT
        and (after & DIGIT or kind_at(text, at + 1) == _MINUS)
        and is_in(np.uint64(kind), _OPERATORS)
    ):
        return 1
    if not before & (LETTER | DIGIT):
        return 0
    if flags[kind] & HYPHEN:
        end = at + 1
        while end < min(at + 3, stop - 1) and kind_at(text, end) == kind:
            end += 1
        return end - at if flags_at(text, flags, end) & LETTER else 0
    return 1 if after & LETTER and is_in(np.uint64(kind), _JOINERS) else 0


@inlined
def _clitic(text: Any, flags: Any, start: int, stop: int) -> int:
    """Measure the second word of a contraction, such as the n't of "don't", or return 0."""
    at = stop - 2 if flags_at(text, flags, stop - 2) & APOSTROPHE else stop - 3
    if (
        at <= start
        or not flags_at(text, flags, at) & APOSTROPHE
        or not flags_at(text, flags, at - 1) & LETTER
    ):
        return 0
    if (
        at == stop - 2
        and kind_at(text, at + 1) == _T
        and kind_at(text, at - 1) == _N
        and at - 1 > start
    ):
        return 3
    return stop - at if is_in(packed(text, at + 1, stop), _CLITICS) else 0


@inlined
def _is_url(text: Any, flags: Any, start: int, stop: int) -> bool:
    """Tell whether a span has a host name, after any scheme or user and before any port or path."""
    label, periods, is_lower = start, 0, True
    at = start
    while at < stop:
        kind = kind_at(text, at)
        if kind == _PERIOD and at > label:
            label, periods, is_lower = at + 1, periods + 1, True
        elif kind == _AT:
            label, periods, is_lower = at + 1, 0, True
        elif (
            kind == _COLON
            and at + 2 < stop
            and kind_at(text, at + 1) == kind_at(text, at + 2) == _SLASH
        ):
            at += 2
            label, periods, is_lower = at + 1, 0, True
        elif kind >= 0x80 or flags[kind] & (LETTER | DIGIT) or kind in (_MINUS, _UNDERSCORE):
            is_lower &= flags[kind] & LOWER != 0
        else:
            break
        at += 1
    has_host = periods > 0 and is_lower and at - label >= 2
    if at + 2 < stop and kind_at(text, at) == _COLON and flags_at(text, flags, at + 1) & DIGIT:
        at += 1
        while at < stop and flags_at(text, flags, at) & DIGIT:
            at += 1
    return has_host and (at == stop or is_in(np.uint64(kind_at(text, at)), _PATH_STARTS))


@inlined
def split_chunk(text: Any, flags: Any, start: int, plain: int, stop: int, ends: Any) -> int:
    """Write where each word of a chunk ends, and return their number.

    The characters before `plain` are letters. Suffixes are found last to first, so they wait at the
    end of the room that the chunk can need.
    """
    count = 0
    waiting = room = stop - start
    is_whole = False
    while stop > max(start + 1, plain):
        if _is_unsplit(text, start, stop):
            is_whole = True
            break
        prefix = _prefix(text, flags, start, stop)
        if prefix:
            start += prefix
            ends[np.uint64(count)] = start
            count += 1
            if start == stop or _is_unsplit(text, start, stop):
                continue
        suffix = _suffix(text, flags, start, stop)
        if suffix:
            waiting -= 1
            ends[np.uint64(waiting)] = stop
            stop -= suffix
        elif not prefix:
            break
    if not is_whole and stop > max(start + 1, plain):
        clitic = _clitic(text, flags, start, stop) if stop - start > 2 else 0
        if clitic:
            waiting -= 1
            ends[np.uint64(waiting)] = stop
            stop -= clitic
        at, is_cut = max(start + 1, plain), False
        while at < stop:
            at += first_flagged(~_name_characters(text, at))
            if at >= stop:
                break
            is_plain = flags_at(text, flags, at) & (LETTER | DIGIT)
            infix = 0 if is_plain else _infix(text, flags, at, stop)
            if infix and not is_cut:
                if _is_url(text, flags, start, stop):
                    break
                is_cut = True
            if infix:
                if at > start:
                    ends[np.uint64(count)] = at
                    count += 1
                start = ends[np.uint64(count)] = at + infix
                count += 1
            at += max(infix, 1)
    if start < stop:
        ends[np.uint64(count)] = stop
        count += 1
    for place in range(waiting, room):
        ends[np.uint64(count)] = ends[np.uint64(place)]
        count += 1
    return count
