"""Texts as hashes of their words, so that copies match whatever their case, spacing or punctuation.

A word is a run of letters, digits and marks, after case folding and NFKD. White space, punctuation,
controls and the signs of mathematics and currency separate words. Invisible characters, such as a
soft hyphen, are left out. In scripts without spaces (Chinese, Japanese, Thai, Lao, Khmer and
Burmese) each letter is a word, with the marks that follow it. So is each emoji or other symbol.
"""

import mmap
import re
import unicodedata
from bisect import bisect_right
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices
from tokenloom.core.records import Texts
from tokenloom.curation.texts import UNKNOWN

WORD_RECIPE = f"words 1, Unicode {unicodedata.unidata_version}"
"""What the hashes depend on. It belongs in the key of anything that is made from them."""

_WITHOUT_SPACES = (
    *(0x0E00, 0x0F00),  # Thai and Lao
    *(0x1000, 0x10A0),  # Burmese
    *(0x1780, 0x1800),  # Khmer
    *(0x3005, 0x3130),  # kana and Bopomofo
    *(0x31F0, 0xA000),  # Han, as are the others
    *(0xF900, 0xFB00),
    *(0x20000, 0x40000),
)
"""Where each range of such characters starts and stops."""
_VARIATION_SELECTOR = re.compile("[\ufe00-\ufe0f\U000e0100-\U000e01ef]")
_ZERO_WIDTH_SPACE = "\u200b"
_BACKSPACE = "\b"
"""Leads a mark that takes the place of the space before it."""
_LONGEST = 15
"""The most bytes that a character becomes, so that an entry of the kernel's table holds them."""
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

    _keep_freed_memory()
    data = np.frombuffer(texts.data, np.uint8)
    data.flags.writeable = False  # the kernel is compiled for one type
    starts = np.array(texts.offsets, np.int64)
    room = _GROWTH * int(texts.sizes.max(initial=0)) + 128
    folded, edges = np.empty(room, np.uint8), np.empty(room, np.int64)
    hashes = np.empty((starts[-1] - starts[0]) // 4 + 16, np.uint64)
    offsets = np.zeros(len(starts), np.int64)
    text = 0
    while True:
        text, reason = hash_texts(data, starts, text, _folds(), folded, edges, hashes, offsets)
        if reason == DONE:
            return Words(hashes[: offsets[-1]], offsets)
        if reason == NO_ROOM:
            hashes = np.concatenate([hashes, np.empty_like(hashes)])
        else:
            _add_entries(set(edges[:reason].tolist()))


def split_words(text: str) -> list[str]:
    """Return the words that `hash_words` hashes. It is far slower, but needs no compiled code."""
    folded = text.translate({ord(character): _fold(character) for character in set(text)})
    return folded.replace(" " + _BACKSPACE, "").replace(_BACKSPACE, "").split()


@cache
def _keep_freed_memory() -> None:
    """Keep glibc from returning the buffers of each run of texts, only to fault them in again.

    It keeps twice the largest mapped block that was ever freed, if that was under 32 MiB. See
    `M_MMAP_THRESHOLD` in mallopt(3). This block is never touched, so it costs nothing.
    """
    np.empty(31 << 20, np.uint8)


@cache
def _folds() -> NDArray[np.uint8]:
    """Return the table of the characters met so far. Only pages with entries take memory."""
    from tokenloom.curation.words_kernel import ENTRY

    return np.frombuffer(mmap.mmap(-1, ENTRY << 21, mmap.MAP_PRIVATE), np.uint8)


def _add_entries(codes: set[int]) -> None:
    from tokenloom.curation.words_kernel import ATTACHES, ENTRY, IS_UNKNOWN, KNOWN, UNKNOWN_BYTE

    table = _folds().data
    for code in codes:
        if code == ord(UNKNOWN) or code > 0x10FFFF or 0xD800 <= code <= 0xDFFF:
            data, flags = bytes([UNKNOWN_BYTE]), IS_UNKNOWN
        else:
            text = _fold(chr(code))
            data, flags = text.lstrip(_BACKSPACE).encode(), ATTACHES * text.startswith(_BACKSPACE)
        entry = data.ljust(_LONGEST) + bytes([KNOWN | flags | len(data)])
        table[code * ENTRY : (code + 1) * ENTRY] = entry


@lru_cache(1 << 14)
def _fold(character: str) -> str:
    """Fold a character. A separator becomes a line break, and a word by itself gets spaces."""
    if unicodedata.category(character) == "Sk":  # a lone accent, as typed for an apostrophe
        return "\n"
    text = ""
    for part in unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold()):
        category = unicodedata.category(part)
        if category[0] in "PZ" or category in ("Cc", "Sm", "Sc", "Sk"):
            text += "\n"
        elif category == "Cf" or _VARIATION_SELECTOR.match(part):
            text += "\n" * (part == _ZERO_WIDTH_SPACE)
        elif category != "So" and not _is_without_spaces(part):
            text += part
        elif category[0] == "M":
            text = f"{text.removesuffix(' ') if text else _BACKSPACE}{part} "
        else:
            text = f"{text.removesuffix(' ')} {part} "
    if len(text.encode()) > min(_LONGEST, _GROWTH * len(character.encode())):
        return f" {character} "  # a ligature of whole words
    return text


def _is_without_spaces(character: str) -> bool:
    return bisect_right(_WITHOUT_SPACES, ord(character)) % 2 == 1
