"""The statistics of a document that the filter sets judge."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from tokenloom.core.records import Texts
from tokenloom.core.values import AttributeType

TYPES: dict[str, AttributeType] = {
    **dict.fromkeys(["char_count", "word_count", "stop_word_count", "sentence_count"], "int64"),
    **dict.fromkeys(["has_lorem_ipsum", "has_curly_bracket"], "bool"),
    **dict.fromkeys(
        [
            *("mean_word_length", "hashes_per_word", "ellipses_per_word", "newlines_per_word"),
            *("alphabetic_word_fraction", "bullet_line_fraction", "ellipsis_line_fraction"),
            *("repeated_paragraph_fraction", "repeated_paragraph_char_fraction"),
            *("repeated_line_fraction", "repeated_line_char_fraction"),
            *(f"top_{n}gram_char_fraction" for n in range(2, 5)),
            *(f"repeated_{n}gram_char_fraction" for n in range(5, 11)),
            *("punctuated_line_fraction", "short_line_fraction"),
            "repeated_nonblank_line_char_fraction",
        ],
        "float64",
    ),
}


@dataclass(frozen=True)
class StatisticsMeasure:
    name: str = "statistics"
    key: str = "statistics 0"
    speed: float = 40e6
    whole: bool = False

    def measure(self, texts: Texts) -> dict[str, NDArray[Any]]:
        raise NotImplementedError
