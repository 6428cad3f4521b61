"""Cut a long text into pieces without changing its token ids.

The reference engine needs 100 times a text's size in memory, so long documents are encoded in
pieces. A cut is tried where the class of character changes. It is kept only if the text around it
gets the same ids whole as in two parts.
"""

import re
from collections.abc import Callable, Generator, Sequence
from itertools import islice

import numpy as np

from tokenloom.tokenization.engines.base import Ids

Encode = Callable[[Sequence[str]], list[Ids]]

LONG = 1 << 18  # texts of up to this many characters stay whole
MAX_UNCUT = 1 << 22  # the longest allowed stretch without a place to cut, in bytes

_PIECE = 1 << 17
_CONTEXTS = (255, 512)  # one odd and one even, because a repeated character merges in pairs
_CANDIDATES = [
    re.compile(pattern)
    for pattern in (
        r"(?<=[^\W\d_])(?= [^\W\d_])",
        r"(?<=\S)(?=\s)",
        r"(?<=\n)(?=\S)",
        r"(?<=\w)(?=[^\w\s])|(?<=[^\W\d_])(?=\d)|(?<=\d)(?=[^\W\d_])",
    )
]


class Uncuttable(Exception):
    """More than `MAX_UNCUT` bytes have no place to cut. The argument is where they start."""


def cut_text(
    text: str, encode: Encode, *, more: bool = False, whole_lines: bool = False
) -> Generator[str, None, str]:
    """Yield pieces of `text` whose ids, concatenated, are the ids of the whole text.

    If `more` text follows, stop where it could affect a cut, and return the rest. With
    `whole_lines`, cut no line that fits in `MAX_UNCUT`. It is for tokenizers in which a character
    can affect the whole rest of its line, as a quotation mark does in code.
    """
    start = 0
    while len(text) - start > (MAX_UNCUT + LONG if more else LONG):
        cut = _line_end(text, start) if whole_lines else None
        for low in range(start + _PIECE, min(start + MAX_UNCUT, len(text)), _PIECE // 4):
            if cut := cut or _find_cut(text, low, low + _PIECE // 4, encode):
                break
        stop, resume = cut or (len(text), len(text))
        if stop - start > MAX_UNCUT or len((piece := text[start:stop]).encode()) > MAX_UNCUT:
            raise Uncuttable(start)
        yield piece
        start = resume
    if start < len(text) and not more:
        yield text[start:]
    return text[start:]


def _line_end(text: str, start: int) -> tuple[int, int] | None:
    """Return the cut before a line break, or at the end, unless the piece would be too large."""
    stop = text.rfind("\n", start + 1, start + _PIECE)
    stop = text.find("\n", start + 1, start + MAX_UNCUT) if stop < 0 else stop
    stop = len(text) if stop < 0 else stop
    fits = stop - start <= MAX_UNCUT and len(text[start:stop].encode()) <= MAX_UNCUT
    return (stop, stop) if fits else None


def _find_cut(text: str, low: int, high: int, encode: Encode) -> tuple[int, int] | None:
    """Return where a piece can stop and where the next then starts, between `low` and `high`."""
    for candidates in _CANDIDATES:
        for match in islice(candidates.finditer(text, low, high), 3):
            at = match.start()
            # A tokenizer that prefixes every text with a space restores a skipped space.
            for resume in (at, at + 1) if text[at] == " " else (at,):
                if all(_keeps_ids(text, at, resume, width, encode) for width in _CONTEXTS):
                    return at, resume
    return None


def _keeps_ids(text: str, stop: int, resume: int, width: int, encode: Encode) -> bool:
    low, high = stop - width, resume + width
    whole, left, right = encode([text[low:high], text[low:stop], text[resume:high]])
    return np.array_equal(whole, np.concatenate([left, right]))
