"""Split text into words exactly as the pre-tokenizers do. `patterns.py` has their expressions.

A matcher returns the end of the word that starts at `at`. If it finds none, the word is one
character. It follows its pattern alternative by alternative, and reads no character more than a
few times.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.intrinsics import called, inlined
from tokenloom.tokenization.engines.native.characters import (
    ALONE,
    ASCII_LETTER,
    HAN_OR_KANA,
    LETTER,
    LOWER,
    NAME,
    NEWLINE,
    NUMBER,
    OTHER,
    SIGN,
    UPPER,
    WHITE,
)
from tokenloom.tokenization.engines.native.shape import Rule
from tokenloom.tokenization.engines.native.tables import ROOT, Trie, longest
from tokenloom.tokenization.engines.native.text import SPACE, Bytes, Points, character_at

_TAB, _LF, _QUOTE, _APOSTROPHE, _PLUS, _MINUS, _DOT, _SLASH, _BACKSLASH = b"\t\n\"'+-./\\"
_LONG_S = ord("\u017f")  # it is an s when case is ignored
_D, _E, _L, _M, _P, _R, _S, _T, _V = b"delmprstv"


class Splitter(NamedTuple):
    kind: int
    """A `Rule`."""
    digits: int
    contractions: bool
    classes: NDArray[np.int32]
    listed: Trie


class Characters(NamedTuple):
    """Room for a chunk of text, decoded."""

    points: Points
    flags: NDArray[np.int32]
    places: NDArray[np.int32]
    """The byte at which each character starts, and then the end."""


@called
def split_into_words(
    splitter: Splitter, data: Bytes, start: int, stop: int, text: Characters, ends: Points
) -> int:
    """Write where each word ends to `ends`, as a byte of `data`, and return how many there are."""
    size = 0
    while start < stop:
        text.places[size] = start
        text.points[size], start = character_at(data, start)
        text.flags[size] = splitter.classes[text.points[size]]
        size += 1
    text.places[size] = stop
    at = count = section = unclosed = 0
    while at < size:
        if at == section:
            section = _section(splitter, text, at, size)
        if splitter.kind == Rule.CODE and at >= unclosed and text.points[at] == _QUOTE:
            # If this string is not closed, neither is any that starts inside it.
            unclosed = _quoted(text, at, size, size)
            is_closed = unclosed < size and text.points[unclosed] == _QUOTE
            at = unclosed + 1 if is_closed else at + 1
        else:
            at = max(_word(splitter, text, at, section), at + 1)
        ends[count] = text.places[at]
        count += 1
    return count


@inlined
def _section(splitter: Splitter, text: Characters, at: int, stop: int) -> int:
    """Return the end of the stretch that earlier pre-tokenizers hand to the last one."""
    flags = text.flags[at]
    if splitter.kind == Rule.GPT_2 and splitter.digits:
        return at + 1 if flags & ALONE else _until(text, at, stop, ALONE)
    if splitter.kind != Rule.DEEPSEEK:
        return stop
    if flags & NUMBER:
        return _run(text, at, min(at + splitter.digits, stop), NUMBER)
    if flags & HAN_OR_KANA:
        return _run(text, at, stop, HAN_OR_KANA)
    return _until(text, at, stop, NUMBER | HAN_OR_KANA)


@inlined
def _word(splitter: Splitter, text: Characters, at: int, stop: int) -> int:
    kind = splitter.kind
    if kind == Rule.GPT_2:
        return _gpt_2(text, at, stop)
    if kind == Rule.LLAMA_3:
        end = _llama_3_letters(text, at, stop)
        return end if end > at else _no_letters(text, at, stop, splitter.digits, False)
    if kind == Rule.O200K:
        end = _o200k_letters(text, at, stop)
        if end == at:
            return _no_letters(text, at, stop, splitter.digits, True)
        return _contraction(text, end, stop, True) if splitter.contractions else end
    if kind == Rule.DEEPSEEK:
        end = _deepseek(text, at, stop)
        if end == at:  # what lies between matches is a word too
            while end < stop and _deepseek(text, end, stop) == end:
                end += 1
        return end
    if kind == Rule.BERT:
        return _bert(text, at, stop)
    end = _code(text, at, stop) if kind == Rule.CODE else at
    return end if end > at else longest(splitter.listed, ROOT, text.points, at, stop)[0]


@inlined
def _flags(text: Characters, at: int, stop: int) -> int:
    return text.flags[at] if at < stop else 0


@inlined
def _point(text: Characters, at: int, stop: int) -> int:
    return text.points[at] if at < stop else -1


@inlined
def _run(text: Characters, at: int, stop: int, wanted: int) -> int:
    """Pass over characters that have any of the `wanted` flags."""
    while at < stop and text.flags[at] & wanted:
        at += 1
    return at


@inlined
def _until(text: Characters, at: int, stop: int, unwanted: int) -> int:
    while at < stop and not text.flags[at] & unwanted:
        at += 1
    return at


@inlined
def _contraction(text: Characters, at: int, stop: int, any_case: bool) -> int:
    """Pass over `'s|'t|'re|'ve|'m|'ll|'d`, if it is there."""
    if _point(text, at, stop) != _APOSTROPHE:
        return at
    first, second = _point(text, at + 1, stop), _point(text, at + 2, stop)
    if any_case:
        first, second = _S if first == _LONG_S else first | 0x20, second | 0x20
    if first in (_S, _T, _M, _D):
        return at + 2
    return at + 3 if (first in (_R, _V) and second == _E) or first == second == _L else at


@inlined
def _white(text: Characters, at: int, stop: int, to_line_end: bool) -> int:
    r"""Match `\s+(?!\S)|\s+`, but with `to_line_end` first try `\s*[\r\n]+`."""
    end = _run(text, at, stop, WHITE)
    if to_line_end:
        for last in range(end - 1, at - 1, -1):
            if text.flags[last] & NEWLINE:
                return last + 1
    return end - 1 if at + 1 < end < stop else end


@inlined
def _gpt_2(text: Characters, at: int, stop: int) -> int:
    end = _contraction(text, at, stop, False)
    if end > at:
        return end
    first = at + (text.points[at] == SPACE)
    kind = _flags(text, first, stop) & (LETTER | NUMBER | OTHER)
    if kind:
        return _run(text, first, stop, kind)
    return _white(text, at, stop, False)


@inlined
def _after_lead(text: Characters, at: int) -> int:
    r"""Pass over `[^\r\n\p{L}\p{N}]?`."""
    return at if text.flags[at] & (NEWLINE | LETTER | NUMBER) else at + 1


@inlined
def _llama_3_letters(text: Characters, at: int, stop: int) -> int:
    """Match a contraction or a word of letters, or return `at`."""
    end = _contraction(text, at, stop, True)
    if end > at:
        return end
    first = _after_lead(text, at)
    return _run(text, first, stop, LETTER) if _flags(text, first, stop) & LETTER else at


@inlined
def _o200k_letters(text: Characters, at: int, stop: int) -> int:
    """Match capitals and then small letters, or return `at`. Many characters count as both."""
    first = _after_lead(text, at)
    capitals = _run(text, first, stop, UPPER)
    if _flags(text, capitals, stop) & LOWER:
        return _run(text, capitals, stop, LOWER)
    # The pattern backs up to one that counts as small. That may be the lead, if it is an accent.
    for last in range(capitals - 1, at - 1, -1):
        if text.flags[last] & LOWER:
            return last + 1
    return capitals if capitals > first else at


@inlined
def _no_letters(text: Characters, at: int, stop: int, digits: int, slashes: bool) -> int:
    """Match digits, or signs with the line ends after them, or white space."""
    if text.flags[at] & NUMBER:
        return _run(text, at, min(at + digits, stop), NUMBER)
    first = at + (text.points[at] == SPACE)
    if not _flags(text, first, stop) & OTHER:
        return _white(text, at, stop, True)
    end = _run(text, first, stop, OTHER)
    while _flags(text, end, stop) & NEWLINE or (slashes and _point(text, end, stop) == _SLASH):
        end += 1
    return end


@called
def _deepseek(text: Characters, at: int, stop: int) -> int:
    """Match the last of DeepSeek's patterns, or return `at`."""
    flags, following = text.flags[at], _flags(text, at + 1, stop)
    if text.points[at] < 0x80 and flags & SIGN and following & ASCII_LETTER:
        return _run(text, at + 1, stop, ASCII_LETTER)
    if flags & LETTER or (following & LETTER and not flags & (NEWLINE | SIGN)):
        return _run(text, at + 1, stop, LETTER)
    if flags & SIGN or (text.points[at] == SPACE and following & SIGN):
        return _run(text, _run(text, at + 1, stop, SIGN), stop, NEWLINE)
    return _white(text, at, stop, True)


@inlined
def _bert(text: Characters, at: int, stop: int) -> int:
    """White space is a word here, which the model then leaves out."""
    if text.flags[at] & WHITE:
        return _run(text, at, stop, WHITE)
    return at + 1 if text.flags[at] & ALONE else _until(text, at, stop, WHITE | ALONE)


@inlined
def _quoted(text: Characters, at: int, stop: int, most: int) -> int:
    """Pass over a quotation mark and up to `most` characters or escapes, within the line."""
    mark, end = text.points[at], at + 1
    for _ in range(most):
        size = 2 if _point(text, end, stop) == _BACKSLASH else 1
        if _point(text, end, stop) == mark or _point(text, end + size - 1, stop) in (_LF, -1):
            break
        end += size
    return end


@inlined
def _is_digit(point: int) -> bool:
    return 0x30 <= point <= 0x39


@called
def _code(text: Characters, at: int, stop: int) -> int:
    """Match a character in quotes, a number, a name or indentation, or return `at`."""
    point, end = text.points[at], at + 1
    if point == _APOSTROPHE:
        end = _quoted(text, at, stop, 8)
        return end + 1 if end > at + 1 and _point(text, end, stop) == _APOSTROPHE else at
    if _is_digit(point) or (point == _DOT and _is_digit(_point(text, end, stop))):
        while _flags(text, end, stop) & NAME or _point(text, end, stop) == _DOT:
            is_exponent = text.points[end] | 0x20 in (_E, _P)
            end += 2 if is_exponent and _point(text, end + 1, stop) in (_PLUS, _MINUS) else 1
        return end
    if text.flags[at] & NAME:
        return _run(text, at, stop, NAME)
    if point == _LF:
        while end < at + 33 and _point(text, end, stop) in (SPACE, _TAB):
            end += 1
        return end
    while point == SPACE and end < at + 16 and _point(text, end, stop) == SPACE:
        end += 1
    return end if end > at + 1 else at
