"""The statistics of a document that the filter sets judge."""

import unicodedata
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.records import Texts
from tokenloom.core.values import AttributeType
from tokenloom.curation.filters import columns_kernel as k
from tokenloom.curation.texts import Reading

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
    speed: float = 35e6
    reading: Reading = "chosen"

    def measure(self, texts: Texts) -> dict[str, NDArray[Any]]:
        from tokenloom.curation.filters.counting import count_texts

        counts = count_texts(texts)

        def ratio(part: int, whole: NDArray[np.int64]) -> NDArray[np.float64]:
            """Divide a column by another. A share of nothing is 0."""
            return np.asarray(counts[part] / np.maximum(whole, 1))

        chars, words, lines = counts[k.CHARS], counts[k.WORDS], counts[k.LINES]
        nonblank, full_words = counts[k.NONBLANK_LINES], words - counts[k.SIGNS]
        return {
            "char_count": chars,
            "word_count": full_words,
            "stop_word_count": counts[k.STOP_WORDS],
            "sentence_count": counts[k.SENTENCES],
            "has_lorem_ipsum": counts[k.C4_PHRASES] & k.LOREM_IPSUM != 0,
            "has_curly_bracket": counts[k.C4_PHRASES] & k.CURLY_BRACKET != 0,
            "mean_word_length": (counts[k.WORD_CHARS] - counts[k.SIGN_CHARS])
            / np.maximum(full_words, 1),
            "hashes_per_word": ratio(k.HASH_SIGNS, words),
            "ellipses_per_word": ratio(k.ELLIPSES, words),
            "newlines_per_word": ratio(k.LINE_FEEDS, words),
            "alphabetic_word_fraction": (words - counts[k.LETTERLESS_WORDS]) / np.maximum(words, 1),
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
