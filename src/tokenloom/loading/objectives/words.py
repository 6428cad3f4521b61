"""Where words begin, told from the spellings of neighbouring tokens.

Each token has the kind that it `begins` with, and the kinds that it `takes` after itself, as bits.
Two tokens are in one word if those share a bit.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.errors import UsageError
from tokenloom.loading.corpus import Corpus
from tokenloom.loading.objectives.tokens import TokenList, definition_of

LETTER, DIGIT, SYMBOL, SPACE = 1, 2, 4, 8
ANY = LETTER | DIGIT | SYMBOL | SPACE
UNDECIDED = 16
"""The kind of a character whose bytes lie in several tokens."""

Spelling = tuple[int, int, int, int, int, int]
"""What a token begins with and takes; the count and bits of the bytes with which it continues a
character; and the count of missing bytes and the bits so far of a character that it leaves open."""

_ALONE: Spelling = (0, 0, 0, 0, 0, 0)
_CONTRACTIONS = {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"}
_PARTS = re.compile(
    rb"([\x80-\xbf]{0,3})(.*?)([\xc0-\xdf]|[\xe0-\xef][\x80-\xbf]?|[\xf0-\xf7][\x80-\xbf]{0,2})?",
    re.DOTALL,
)
_TABLED_CHARACTERS = 0x20001
"""The last stands for all after it, which are nearly all Chinese letters."""


def word_tables(corpus: Corpus) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
    """Return each id's `Spelling`, and each character's kind. The last of each serves the rest."""
    if not (definition := definition_of(corpus)):
        raise UsageError(
            "whole_words=True needs the data's tokenizer, to tell where words begin. Open the data "
            "with tl.open(path, tokenizer=...)."
        )
    return _tables(definition)


@lru_cache(maxsize=1)
def _tables(definition: str) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
    listed = TokenList.of(definition)
    tokens, added = listed.by_id(), {token.id for token in listed.added_tokens}
    spell = _speller(listed, set(tokens.values()))
    ids = range(max(tokens) + 2)
    own = (spell(tokens[i]) if tokens.get(i) and i not in added else _ALONE for i in ids)
    spellings = np.array(list(own), np.int32)
    if any(step.get("individual_digits") for step in _steps(listed.pre_tokenizer)):
        spellings[:, :2] &= ~DIGIT
    characters = range(_TABLED_CHARACTERS if spellings[:, 4].any() else 1)
    return spellings, np.fromiter(map(_kind, map(chr, characters)), np.uint8)


def _speller(listed: TokenList, tokens: set[str]) -> Callable[[str], Spelling]:
    model = listed.model
    if prefix := model.continuing_subword_prefix:  # WordPiece
        return lambda token: (ANY * (token.startswith(prefix) and token != prefix), ANY, 0, 0, 0, 0)
    if suffix := model.end_of_word_suffix:
        return lambda token: (ANY, ANY * (not token.endswith(suffix)), 0, 0, 0, 0)
    if any(step["type"] == "ByteLevel" for step in _steps(listed.pre_tokenizer)):
        return lambda token: _of_bytes(
            token.translate(_byte_alphabet()).encode("latin-1", "replace")
        )
    if "▁" in tokens:
        return _of_sentence_piece
    if " " in tokens or "<0x20>" in tokens:
        return lambda token: _of_bytes(_unescaped(token))
    if model.type == "WordLevel":
        return lambda token: _ALONE
    raise UsageError(
        "The tokens of this tokenizer do not show where words begin, as those of WordPiece, "
        "byte-level BPE and SentencePiece do. Leave out whole_words."
    )


def _of_sentence_piece(token: str) -> Spelling:
    if _unescaped(token).isspace():  # a line break or a tab
        return _ALONE
    return ANY * (token[0] != "▁"), ANY, 0, 0, 0, 0


def _of_bytes(token: bytes) -> Spelling:
    """Follow GPT-2: a word is a run of one kind of character, with the space before it."""
    parts = _PARTS.fullmatch(token)
    assert parts
    rest, whole, opened = parts.groups(b"")
    text = whole.decode(errors="replace")
    begins = takes = UNDECIDED
    if text:
        begins, last = _kind(text[0]), _kind(text[-1])
        if begins != last or (opened and begins == SPACE):
            begins = 0  # such as " word", or "(word" in the tokenizers that have it
        takes = 0 if text in _CONTRACTIONS else ANY if text[-1] == " " else last
    size = 0 if not opened else 2 + (opened[0] >= 0xE0) + (opened[0] >= 0xF0)
    bits = _bits(opened[1:], opened[0] & (0x7F >> size)) if opened else 0
    return begins, takes, len(rest), _bits(rest, 0), size - len(opened), bits


def _bits(continuation: bytes, bits: int) -> int:
    for byte in continuation:
        bits = bits << 6 | byte & 0x3F
    return bits


def _kind(character: str) -> int:
    group = unicodedata.category(character)[0]
    if group in "LN":
        return LETTER if group == "L" else DIGIT
    return SPACE if character.isspace() else SYMBOL


def _unescaped(token: str) -> bytes:
    is_byte = token.startswith("<0x") and re.fullmatch(r"<0x[0-9A-F]{2}>", token)
    return bytes.fromhex(token[3:5]) if is_byte else token.encode()


@cache
def _byte_alphabet() -> dict[int, int]:
    """Map the characters that stand for unprintable bytes back to those."""
    return dict(enumerate([*range(33), *range(127, 161), 173], 256))


def _steps(pre_tokenizer: Any) -> Iterator[dict[str, Any]]:
    if pre_tokenizer:
        yield pre_tokenizer
        for step in pre_tokenizer.get("pretokenizers", ()):
            yield from _steps(step)
