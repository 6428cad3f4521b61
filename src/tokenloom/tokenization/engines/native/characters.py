"""The classes of characters that splitting goes by.

`tokenizers` is asked about each character when it is first met, so that its version of Unicode is
the one that counts.
"""

import numpy as np
from tokenizers import Regex, normalizers, pre_tokenizers

from tokenloom.tokenization import patterns
from tokenloom.tokenization.engines.native.shape import Rule, Splitting
from tokenloom.tokenization.engines.native.text import (
    CODE_POINTS,
    Buffer,
    Text,
    new_characters,
    points_of,
)

KNOWN = 1 << 0
LETTER = 1 << 1
NUMBER = 1 << 2
WHITE = 1 << 3
OTHER = 1 << 4
"""None of the three above."""
NEWLINE = 1 << 5
UPPER = 1 << 6
LOWER = 1 << 7
SIGN = 1 << 8
"""Punctuation and symbols."""
HAN_OR_KANA = 1 << 9
ASCII_LETTER = 1 << 10
NAME = 1 << 11
"""It can be part of a name in C."""
ALONE = 1 << 12
"""A pre-tokenizer makes a word of it: BERT's of punctuation, and `Digits` of digits."""

_PATTERNS = {
    NUMBER: r"\p{N}",
    WHITE: r"\s",
    NEWLINE: r"[\r\n]",
    UPPER: patterns.UPPER,
    LOWER: patterns.LOWER,
    SIGN: r"[\p{P}\p{S}]",
    HAN_OR_KANA: patterns.HAN_OR_KANA,
    ASCII_LETTER: "[A-Za-z]",
    NAME: "[0-9A-Za-z_]",
}


class Classes:
    def __init__(self, splitting: Splitting) -> None:
        self.table = np.zeros(CODE_POINTS, np.int32)
        """The flags of each code point that has been met."""
        letter = r"[\p{L}\p{M}]" if splitting.marks_are_letters else r"\p{L}"
        self._removers = {
            flag: normalizers.Replace(Regex(pattern), "")
            for flag, pattern in {LETTER: letter, **_PATTERNS}.items()
        }
        self._isolator = (
            pre_tokenizers.BertPreTokenizer()
            if splitting.kind == Rule.BERT
            else pre_tokenizers.Digits(individual_digits=True)
        )
        self._found = Buffer(np.int32)
        self._ask("".join(map(chr, range(128))))

    def learn(self, text: Text) -> None:
        """Make sure that the table has every character of a text."""
        if new := new_characters(text, self.table, self._found):
            self._ask(new)

    def _ask(self, characters: str) -> None:
        table, points = self.table, points_of(characters)
        table[points] = KNOWN | sum(self._removers)
        for flag, remover in self._removers.items():
            table[points_of(remover.normalize_str(characters))] &= ~flag
        table[points[table[points] & (LETTER | NUMBER | WHITE) == 0]] |= OTHER
        words = self._isolator.pre_tokenize_str(f"xx{'xx'.join(characters)}xx")
        table[[ord(word) for word, _ in words if len(word) == 1]] |= ALONE
