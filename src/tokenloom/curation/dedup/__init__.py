"""Exact and near duplicates, within a dataset and against others.

    corpora = [DedupInput(books, protected=True), DedupInput(train, train_bits)]
    search = Deduplication(corpora, threshold=0.8)     # None finds exact copies only
    runner.ensure(train, [*filters, *search.measures])  # optional: one decoding serves all
    for lot in search.drops(runner): ...
    search.findings                                     # to be saved with the view

This module imports nothing heavy.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices
from tokenloom.store.storage import Storage

if TYPE_CHECKING:
    from tokenloom.curation.pieces import Measure, Runner

EXACT_DUPLICATE, NEAR_DUPLICATE = "exact duplicate", "near duplicate"
"""The reasons of the drops."""
LOWEST_THRESHOLD = 0.5
"""Below it, the signatures cannot keep the recall. The highest is 1."""


class DedupInput(NamedTuple):
    """One split of a dataset that is no view. For a view, give its dataset and its bits."""

    storage: Storage
    kept: NDArray[np.uint8] | None = None
    """A bit for each document that takes part, packed with `bitorder="little"`. None means all.
    It may be a memory map, and is not changed."""
    protected: bool = False
    """Whether it is only compared with, and loses nothing. Such corpora come first."""


class Duplicates(NamedTuple):
    """A bounded lot of one corpus's drops. Over all lots, corpora and documents ascend."""

    corpus: int
    """An index into the corpora, as `twin_corpora` are."""
    documents: Indices
    is_exact: NDArray[np.bool_]
    values: NDArray[np.float64]
    """The Jaccard similarity to the twin. It is 1 for an exact copy."""
    twin_corpora: Indices
    twins: Indices
    """Each twin is kept, and comes before its duplicate."""


@dataclass
class DedupFindings:
    """What a search did. It is complete once the drops are exhausted."""

    compared: int = 0
    """Pairs whose true similarity was computed."""
    capped: int = 0
    """Documents that were kept without being compared with all their candidates."""
    warnings: list[str] = field(default_factory=list)
    """Whole sentences for the user, such as the one on `capped`."""


class Deduplication:
    """Finds the documents that repeat a kept one. The earlier corpus, and the earlier copy, win."""

    def __init__(self, corpora: Sequence[DedupInput], threshold: float | None) -> None:
        self.corpora, self.threshold = corpora, threshold
        self.findings = DedupFindings()

    @property
    def measures(self) -> "list[Measure]":
        """What `drops` needs of each corpus. It depends on no threshold and no `kept`."""
        from tokenloom.curation.dedup.search import measures_for

        return measures_for(self.threshold)

    def drops(self, runner: "Runner") -> Iterator[Duplicates]:
        """Yield the duplicates. It first has the runner score whatever is missing."""
        from tokenloom.curation.dedup.search import find_duplicates

        return find_duplicates(runner, self.corpora, self.threshold, self.findings)
