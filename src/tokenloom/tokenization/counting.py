"""Count what a tokenizer does silently: unknown tokens, and control tokens that stay text."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.records import Texts
from tokenloom.tokenization.searching import Search
from tokenloom.tokenization.tokenizer import Tokenizer

_EXAMPLES = 3


@dataclass
class Tally:
    """The counts of one block's documents."""

    unknown_tokens: int = 0
    spelled_out: dict[str, int] = field(default_factory=dict)
    """How many documents spell out a control token, by the first one that they hold."""
    examples: list[tuple[int, str]] = field(default_factory=list)
    """The index of each of the first such documents, with its token."""


class TokenCounter:
    """One process's counter. It works on whole buffers, and makes no object for each document."""

    def __init__(self, tokenizer: Tokenizer, shield: str = "") -> None:
        """With a `shield`, a control token only stays text where that follows its first letter."""
        is_an_end = tokenizer.unk_id in (tokenizer.bos_id, tokenizer.eos_id)
        self._unknown = None if is_an_end else tokenizer.unk_id
        tokens = () if tokenizer.allow_special else tokenizer.spelled_out
        self._tokens = {(token[0] + shield + token[1:]).encode(): token for token in tokens}
        self._search = Search(self._tokens)

    def count(self, texts: Texts, keep: NDArray[np.bool_], ids: Iterable[NDArray[Any]]) -> Tally:
        """Count in the texts that `keep` marks. `ids` are those texts' ids, in any pieces."""
        tally = Tally()
        if self._unknown is not None:
            tally.unknown_tokens = sum(int(np.count_nonzero(own == self._unknown)) for own in ids)
        documents, found = self._search.first_in_each(texts)
        if len(documents):
            documents, found = documents[keep[documents]], found[keep[documents]]
            distinct, counts = np.unique(found, return_counts=True)
            tally.spelled_out = dict(zip(self._names(distinct), counts.tolist(), strict=True))
            first = documents[:_EXAMPLES].tolist()
            tally.examples = list(zip(first, self._names(found[:_EXAMPLES]), strict=True))
        return tally

    def _names(self, found: NDArray[Any]) -> Iterator[str]:
        return (self._tokens[self._search.strings[i]] for i in found.tolist())
