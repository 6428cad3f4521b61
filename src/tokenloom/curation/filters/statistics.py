"""The statistics of a document that the filter sets judge."""

import unicodedata
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.records import Texts
from tokenloom.core.values import AttributeType

if TYPE_CHECKING:
    from tokenloom.curation.filters.characters import CharacterKinds

_GRAMS = {n: f"{'top' if n < 5 else 'repeated'}_{n}gram_char_fraction" for n in range(2, 11)}
TYPES: dict[str, AttributeType] = {
    **dict.fromkeys(["char_count", "word_count", "stop_word_count", "sentence_count"], "int64"),
    **dict.fromkeys(["has_lorem_ipsum", "has_curly_bracket"], "bool"),
    **dict.fromkeys(
        [
            *("mean_word_length", "hashes_per_word", "ellipses_per_word", "newlines_per_word"),
            *("alphabetic_word_fraction", "bullet_line_fraction", "ellipsis_line_fraction"),
            *("repeated_paragraph_fraction", "repeated_paragraph_char_fraction"),
            *("repeated_line_fraction", "repeated_line_char_fraction"),
            *_GRAMS.values(),
            *("punctuated_line_fraction", "short_line_fraction"),
            "repeated_nonblank_line_char_fraction",
        ],
        "float64",
    ),
}


@dataclass(frozen=True)
class StatisticsMeasure:
    """Computes every attribute in `TYPES`, in time that is linear in the size of any text."""

    name: str = "statistics"
    key: str = f"statistics 1, Unicode {unicodedata.unidata_version}"
    speed: float = 40e6
    whole: bool = False

    def measure(self, texts: Texts) -> dict[str, NDArray[Any]]:
        from tokenloom.curation.filters import statistics_kernel as k

        counts = _count(texts)

        def ratio(part: int, whole: NDArray[np.int64]) -> NDArray[np.float64]:
            """Divide a column by another. A share of nothing is 0."""
            return counts[part] / np.maximum(whole, 1)

        chars, words, lines = counts[k.CHARS], counts[k.WORDS], counts[k.LINES]
        nonblank = counts[k.NONBLANK_LINES]
        return {
            "char_count": chars,
            "word_count": counts[k.FULL_WORDS],
            "stop_word_count": np.bitwise_count(counts[k.STOP_WORD_BITS]).astype(np.int64),
            "sentence_count": counts[k.SENTENCES],
            "has_lorem_ipsum": counts[k.C4_PHRASES] & k.LOREM_IPSUM != 0,
            "has_curly_bracket": counts[k.C4_PHRASES] & k.CURLY_BRACKET != 0,
            "mean_word_length": ratio(k.FULL_WORD_CHARS, counts[k.FULL_WORDS]),
            "hashes_per_word": ratio(k.HASH_SIGNS, words),
            "ellipses_per_word": ratio(k.ELLIPSES, words),
            "newlines_per_word": ratio(k.LINE_FEEDS, words),
            "alphabetic_word_fraction": ratio(k.ALPHABETIC_WORDS, words),
            "bullet_line_fraction": ratio(k.BULLET_LINES, lines),
            "ellipsis_line_fraction": ratio(k.ELLIPSIS_LINES, lines),
            "repeated_paragraph_fraction": ratio(k.REPEATED_PARAGRAPHS, counts[k.PARAGRAPHS]),
            "repeated_paragraph_char_fraction": ratio(k.REPEATED_PARAGRAPH_CHARS, chars),
            "repeated_line_fraction": ratio(k.REPEATED_LINES, counts[k.FED_LINES]),
            "repeated_line_char_fraction": ratio(k.REPEATED_LINE_CHARS, chars),
            **{name: ratio(k.GRAM_CHARS + n, chars) for n, name in _GRAMS.items()},
            "punctuated_line_fraction": ratio(k.PUNCTUATED_LINES, nonblank),
            "short_line_fraction": ratio(k.SHORT_LINES, nonblank),
            "repeated_nonblank_line_char_fraction": ratio(
                k.REPEATED_NONBLANK_CHARS, chars - counts[k.LINE_FEEDS]
            ),
        }


def _count(texts: Texts) -> NDArray[np.int64]:
    """Return a row for each of the kernel's counts, with a column for each text."""
    from tokenloom.core.intrinsics import PADDING
    from tokenloom.curation.filters.statistics_kernel import CHARS, COLUMNS, count_texts

    data = np.frombuffer(texts.data, np.uint8)
    data.flags.writeable = False  # the kernel is compiled for one type
    offsets, kinds = np.array(texts.offsets, np.int64), _kinds()
    # This is room for a word in every byte. Only the part that a text needs takes memory.
    room = int(texts.sizes.max(initial=0)) + PADDING
    scratch = (
        np.empty(2 * room, np.uint8),
        *(np.empty(room, np.uint64) for _ in range(2)),
        *(np.empty(room, np.uint32) for _ in range(5)),
        np.empty(max(4 * room, 1 << 13), np.uint32),
    )
    table = np.zeros((len(texts), COLUMNS), np.int64)
    table[:, CHARS] = -1
    while True:
        count_texts(data, offsets, kinds.kind_of, kinds.flags, *scratch, table)
        if (table[:, CHARS] >= 0).all():
            return np.ascontiguousarray(table.T)
        kinds.add_wanted()


@cache
def _kinds() -> "CharacterKinds":
    from tokenloom.curation.filters.characters import CharacterKinds

    return CharacterKinds()
