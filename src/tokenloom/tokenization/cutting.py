"""Cutting a long text at places where that leaves its ids as they are.

The reference needs a hundred times a text's size in memory, so a long document goes through in
pieces. A cut is tried where the kind of character changes, and is kept only if the tokenizer
gives the text around it the same ids whole as in two parts.
"""

import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tokenloom.tokenization.engines.reference import Ids

Encode = Callable[[Sequence[str]], list[Ids]]

LONG = 1 << 18
"""Texts of up to this many characters stay whole."""
MAX_UNCUT = 1 << 22
"""The most bytes in a row without a place to cut."""

_PIECE = 1 << 17
_CONTEXTS = (255, 512)  # odd and even, since a run of one character merges in pairs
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
    """Its argument is the position of a stretch longer than `MAX_UNCUT`."""


def pieces(text: str, encode: Encode) -> Iterator[str]:
    """Pieces whose ids, joined, are those of `text`."""
    start = 0
    while len(text) - start > LONG:
        cut = None
        for low in range(start + _PIECE, min(start + MAX_UNCUT, len(text)), _PIECE // 4):
            if cut := _find_cut(text, low, low + _PIECE // 4, encode):
                break
        stop, resume = cut or (len(text), len(text))
        if stop - start > MAX_UNCUT or len((piece := text[start:stop]).encode()) > MAX_UNCUT:
            raise Uncuttable(start)
        yield piece
        start = resume
    if start < len(text):
        yield text[start:]


def _find_cut(text: str, low: int, high: int, encode: Encode) -> tuple[int, int] | None:
    """Where one piece stops and the next starts."""
    for candidates in _CANDIDATES:
        for _, match in zip(range(3), candidates.finditer(text, low, high), strict=False):
            at = match.start()
            # A tokenizer that puts a space before every text gives this one back.
            for resume in (at, at + 1) if text[at] == " " else (at,):
                if all(_harmless(text, at, resume, width, encode) for width in _CONTEXTS):
                    return at, resume
    return None


def _harmless(text: str, stop: int, resume: int, width: int, encode: Encode) -> bool:
    low, high = stop - width, resume + width
    whole, left, right = encode([text[low:high], text[low:stop], text[resume:high]])
    return np.array_equal(whole, np.concatenate([left, right]))
