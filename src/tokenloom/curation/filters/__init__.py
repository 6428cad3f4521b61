"""The standard filter sets as rules over attributes, and the attributes computed on demand.

Importing this package loads neither numba nor a model. All four sets share one measure, since most
of the work is the split into words, which they all need.
"""

from dataclasses import dataclass

from tokenloom.core.values import AttributeType
from tokenloom.curation.filters.language import LanguageMeasure
from tokenloom.curation.filters.statistics import TYPES, StatisticsMeasure

_STATISTICS, _LANGUAGE = StatisticsMeasure(), LanguageMeasure()


@dataclass(frozen=True)
class FilterRule:
    reason: str
    """Why a document went. No two rules share a reason."""
    attribute: str
    """The name in `COMPUTED` of the value that is reported with a drop."""
    keeps: str
    """The condition that keeps a document, as `where` understands it."""


@dataclass(frozen=True)
class FilterSet:
    measure: StatisticsMeasure
    rules: tuple[FilterRule, ...]
    """A document goes for the first rule that it fails."""


@dataclass(frozen=True)
class Computed:
    """An attribute that is the array of its own name in a measure's results. It is never null."""

    measure: StatisticsMeasure | LanguageMeasure
    type: AttributeType


COMPUTED: dict[str, Computed] = {
    **{name: Computed(_STATISTICS, kind) for name, kind in TYPES.items()},
    "language": Computed(_LANGUAGE, "string"),
    "language_score": Computed(_LANGUAGE, "float64"),
}


def _set_of(conditions: dict[str, str]) -> FilterSet:
    rules = [
        FilterRule(reason, keeps.removeprefix("not ").split()[0], keeps)
        for reason, keeps in conditions.items()
    ]
    return FilterSet(_STATISTICS, tuple(rules))


FILTERS: dict[str, FilterSet] = {
    "gopher-quality": _set_of(
        {
            "few-words": "word_count >= 50",
            "many-words": "word_count <= 100000",
            "short-words": "mean_word_length >= 3",
            "long-words": "mean_word_length <= 10",
            "hashes": "hashes_per_word <= 0.1",
            "ellipses": "ellipses_per_word <= 0.1",
            "bullet-lines": "bullet_line_fraction <= 0.9",
            "ellipsis-lines": "ellipsis_line_fraction <= 0.3",
            "few-alphabetic-words": "alphabetic_word_fraction >= 0.8",
            "few-stop-words": "stop_word_count >= 2",
        }
    ),
    "gopher-repetition": _set_of(
        {
            "no-text": "char_count > 0",
            "repeated-paragraphs": "repeated_paragraph_fraction <= 0.3",
            "repeated-paragraph-chars": "repeated_paragraph_char_fraction <= 0.2",
            "repeated-lines": "repeated_line_fraction <= 0.3",
            "repeated-line-chars": "repeated_line_char_fraction <= 0.2",
            "top-2gram": "top_2gram_char_fraction <= 0.2",
            "top-3gram": "top_3gram_char_fraction <= 0.18",
            "top-4gram": "top_4gram_char_fraction <= 0.16",
            "repeated-5grams": "repeated_5gram_char_fraction <= 0.15",
            "repeated-6grams": "repeated_6gram_char_fraction <= 0.14",
            "repeated-7grams": "repeated_7gram_char_fraction <= 0.13",
            "repeated-8grams": "repeated_8gram_char_fraction <= 0.12",
            "repeated-9grams": "repeated_9gram_char_fraction <= 0.11",
            "repeated-10grams": "repeated_10gram_char_fraction <= 0.1",
        }
    ),
    "c4": _set_of(
        {
            "lorem-ipsum": "not has_lorem_ipsum",
            "curly-bracket": "not has_curly_bracket",
            "few-sentences": "sentence_count >= 5",
        }
    ),
    "fineweb": _set_of(
        {
            "few-punctuated-lines": "punctuated_line_fraction >= 0.12",
            "short-lines": "short_line_fraction <= 0.67",
            "repeated-nonblank-lines": "repeated_nonblank_line_char_fraction <= 0.01",
            "newlines": "newlines_per_word <= 0.3",
        }
    ),
}
