"""What, in a character and its two neighbours, can make ftfy change a line.

Everything is derived from ftfy's own fixers and from its pattern for mojibake, one character at a
time as characters are met.
"""

import re
import unicodedata
from functools import cache
from typing import Any

import numpy as np
from ftfy import badness, fixes
from numpy.typing import NDArray

KNOWN, SWAPPED, UNSTABLE, HARD = 1, 2, 4, 8
"""Flags of a character: a fixer replaces it; normalising may change it; only ftfy can handle it."""

_ASCII = "".join(map(chr, range(128)))
_FIXERS = (
    fixes.fix_latin_ligatures,
    fixes.fix_character_width,
    fixes.uncurl_quotes,
    fixes.fix_line_breaks,
    fixes.remove_control_chars,
)
_ANY = "(?s:.)"


@cache
def swapped(character: str) -> str:
    """What ftfy's character-by-character fixers make of it."""
    for fixer in _FIXERS:
        character = fixer(character)
    return character


@cache
def _joiners() -> set[str]:
    """The characters that can compose with the one before. Hangul's do so by rule."""
    pairs = (unicodedata.decomposition(chr(point)).split() for point in range(0x20000))
    seconds = {int(pair[1], 16) for pair in pairs if len(pair) == 2 and pair[0][0] != "<"}
    return set(map(chr, [*seconds, *range(0x1160, 0x1200)]))


@cache
def _shapes() -> list[tuple[str, str, str]]:
    """For each alternative of the pattern: its first set without ASCII, and the sets beside it."""
    tokens = re.findall(r"#.*|((?:\[\^?[^\]]+\]|\\.|\S)\??)", badness.BADNESS_RE.pattern)
    alternatives: list[list[str]] = [[]]
    for token in filter(None, tokens):
        if token[0] in "(){}*+$":
            raise RuntimeError("this release of ftfy has a pattern that tokenloom cannot follow")
        if token == "|":
            alternatives.append([])
        else:
            alternatives[-1].append(_ANY if token == "^" or token[1:].endswith("?") else token)
    shapes = []
    for sets in alternatives:
        sets = [_ANY, *sets, _ANY]
        at = next(i for i, token in enumerate(sets) if not re.search(token, _ASCII))
        shapes.append((sets[at - 1], sets[at], sets[at + 1]))
    return shapes


class Triggers:
    def __init__(self, form: Any) -> None:
        self._form = form
        self._flags = np.zeros(0x110000, np.uint8)
        # For the place before, the middle and the place after: a bit for each shape.
        self._fits = np.zeros((3, 0x110000), np.uint64)

    def flags(self, points: NDArray[np.uint32], places: NDArray[np.intp]) -> NDArray[np.uint8]:
        """Of the characters at `places`, none first or last. What may be mojibake is HARD."""
        trios = points[places + np.arange(-1, 2)[:, None]]
        flags: NDArray[np.uint8] = self._flags[trios]
        if not flags.all():
            self._learn(np.unique(trios[flags == 0]))
            flags = self._flags[trios]
        fits = self._fits[0][trios[0]] & self._fits[1][trios[1]] & self._fits[2][trios[2]]
        return np.array(flags[1] | HARD * (fits != 0), np.uint8)

    def _learn(self, points: NDArray[np.uint32]) -> None:
        characters = "".join(map(chr, points.tolist()))
        for bit, shape in enumerate(_shapes()):
            for fits, token in zip(self._fits, shape, strict=True):
                found = list(map(ord, re.findall(token, characters)))
                fits[found] |= np.uint64(1 << bit)
        self._flags[points] = list(map(self._flag, characters))

    def _flag(self, character: str) -> int:
        if character == "\x1b" or "\ud800" <= character <= "\udfff":
            return KNOWN | HARD
        unstable = (
            self._form
            and not character.isascii()
            and (
                unicodedata.combining(character)
                or character in _joiners()
                or not unicodedata.is_normalized(self._form, character)
            )
        )
        return KNOWN | SWAPPED * (swapped(character) != character) | UNSTABLE * bool(unstable)
