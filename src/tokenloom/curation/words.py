"""Texts as hashes of their words, so that copies match whatever their case, spacing or punctuation.

A word is a run of letters, digits and marks, after case folding and NFKD. White space, punctuation,
controls and the signs of mathematics and currency separate words. Invisible characters, such as a
soft hyphen, are left out. In scripts without spaces (Chinese, Japanese, Thai, Lao, Khmer and
Burmese) each letter is a word, with the marks that follow it. So is each emoji or other symbol.
"""

import unicodedata
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices
from tokenloom.core.records import Texts
from tokenloom.curation.texts import UNKNOWN

WORD_RECIPE = f"words 1, Unicode {unicodedata.unidata_version}"
"""What the hashes depend on. It belongs in the key of anything that is made from them."""

_WITHOUT_SPACES = (
    (0x0E00, 0x0EFF),  # Thai and Lao
    (0x1000, 0x109F),  # Burmese
    (0x1780, 0x17FF),  # Khmer
    (0x3005, 0x312F),  # kana and Bopomofo
    (0x31F0, 0x9FFF),  # Han, as are the others
    (0xF900, 0xFAFF),
    (0x20000, 0x3FFFF),
)
_VARIATION_SELECTORS = ((0xFE00, 0xFE0F), (0xE0100, 0xE01EF))
_ZERO_WIDTH_SPACE = "\u200b"
_BLOCK = 64
"""How many characters get their entries when one of them is first met."""
_GROWTH = 6
"""The most bytes that folding makes of one."""


class Words(NamedTuple):
    """The words of text i are `hashes[offsets[i] : offsets[i + 1]]`.

    A word with an unknown token in it has the hash 0, and must never match.
    """

    hashes: NDArray[np.uint64]
    offsets: Indices


def hash_words(texts: Texts) -> Words:
    """Split texts into folded words, and give each a well-mixed hash of 64 bits."""
    from tokenloom.curation.words_kernel import DONE, NO_ROOM, hash_texts

    data = np.frombuffer(texts.data, np.uint8)
    data.flags.writeable = False  # the kernel is compiled for one type
    starts = np.array(texts.offsets, np.int64)
    room = _GROWTH * int(texts.sizes.max(initial=0)) + 128
    folded, edges = np.empty(room, np.uint8), np.empty(room, np.int64)
    hashes = np.empty(len(data) // 4 + 16, np.uint64)
    offsets = np.zeros(len(starts), np.int64)
    text = 0
    while True:
        text, reason = hash_texts(data, starts, text, _folds(), folded, edges, hashes, offsets)
        if reason == DONE:
            return Words(hashes[: offsets[-1]], offsets)
        if reason == NO_ROOM:
            hashes = np.concatenate([hashes, np.empty_like(hashes)])
        else:  # all of the text's characters at once, since the kernel starts the text again
            rest = str(data[starts[text] : starts[text + 1]].data, "utf-8", "ignore")
            for block in {code // _BLOCK for code in (reason, *map(ord, set(rest)))}:
                _add_entries(block)


@cache
def _folds() -> NDArray[np.uint8]:
    """Return the table of what each character becomes. Only pages with entries take memory."""
    import mmap

    from tokenloom.curation.words_kernel import ENTRY

    return np.frombuffer(mmap.mmap(-1, ENTRY << 21, mmap.MAP_PRIVATE), np.uint8)


@cache
def _add_entries(block: int) -> None:
    from tokenloom.curation.words_kernel import ENTRY

    entries = b"".join(map(_entry, range(block * _BLOCK, (block + 1) * _BLOCK)))
    _folds()[block * _BLOCK * ENTRY :][: len(entries)] = np.frombuffer(entries, np.uint8)


def _entry(code: int) -> bytes:
    from tokenloom.curation.words_kernel import ATTACHES, IS_UNKNOWN, KNOWN, LENGTH, UNKNOWN_BYTE

    if code == ord(UNKNOWN) or code > 0x10FFFF or 0xD800 <= code <= 0xDFFF:
        return bytes([UNKNOWN_BYTE]).ljust(LENGTH) + bytes([KNOWN | IS_UNKNOWN | 1])
    character = chr(code)
    parts = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())
    if unicodedata.category(character) == "Sk":  # a lone accent, as typed for an apostrophe
        parts = " "
    folded = _spaced(parts)
    if len(folded) > min(LENGTH, _GROWTH * len(character.encode())):  # a ligature of whole words
        parts, folded = character, f" {character} ".encode()
    return folded.ljust(LENGTH) + bytes([KNOWN | ATTACHES * _attaches(parts[0]) | len(folded)])


def _spaced(characters: str) -> bytes:
    """Put spaces in the place of separators, and around letters that are words by themselves."""
    text = ""
    for character in characters:
        category = unicodedata.category(character)
        if category[0] in "PZ" or category in ("Cc", "Sm", "Sc", "Sk"):
            text += " "
        elif category == "Cf" or _is_in(character, _VARIATION_SELECTORS):
            text += " " * (character == _ZERO_WIDTH_SPACE)
        elif _attaches(character):
            text = f"{text.removesuffix(' ')}{character} "
        elif category == "So" or _is_in(character, _WITHOUT_SPACES):
            text = f"{text.removesuffix(' ')} {character} "
        else:
            text += character
    return text.encode()


def _attaches(character: str) -> bool:
    return unicodedata.category(character)[0] == "M" and _is_in(character, _WITHOUT_SPACES)


def _is_in(character: str, ranges: tuple[tuple[int, int], ...]) -> bool:
    code = ord(character)
    return any(low <= code <= high for low, high in ranges)
