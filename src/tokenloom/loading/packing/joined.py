"""Rows that come from several packings."""

from collections.abc import Iterator, Sequence

import numpy as np

from tokenloom.core.arrays import Indices
from tokenloom.loading.packing.base import Rows, Spans
from tokenloom.loading.packing.planning import PackingTally


class JoinedRows(Rows):
    """Each part has the rows of some sources. A source's rows count on from part to part.

    Its first part is what an epoch has. A second holds leftovers from another length.
    """

    def __init__(self, parts: Sequence[tuple[Rows, list[int]]], sources: int) -> None:
        """Pair each part with its sources. A source without a part has no rows."""
        self._parts = [rows for rows, _ in parts]
        self._firsts = np.zeros((len(parts) + 1, sources), np.int64)
        self._usual: dict[int, Rows] = {}
        for number, (rows, own) in enumerate(parts):
            self._firsts[number + 1 :, own] += rows.counts[own]
            self._usual = dict.fromkeys(own, rows) | self._usual
        usual = [self._usual.get(source) for source in range(sources)]
        self.counts = np.array([own.counts[i] if own else 0 for i, own in enumerate(usual)])
        self.tallies = [own.tallies[i] if own else PackingTally() for i, own in enumerate(usual)]

    def spans(self, sources: Indices, rows: Indices) -> Spans:
        found = [Spans(rows[:0], rows[:0], rows[:0])]
        for part, own, numbers in self._by_part(sources, rows):
            spans = part.spans(sources[own], numbers)
            found.append(spans._replace(row=own[spans.row]))
        joined = Spans(*map(np.concatenate, zip(*found, strict=True)))
        return joined.take(np.argsort(joined.row, kind="stable"))

    def lengths(self, sources: Indices, rows: Indices) -> Indices:
        lengths = np.zeros_like(rows)
        for part, own, numbers in self._by_part(sources, rows):
            lengths[own] = part.lengths(sources[own], numbers)
        return lengths

    def rows_of(self, source: int, document: int, start: int, stop: int) -> list[range]:
        firsts = self._firsts[:, source].tolist()
        return [
            range(first + run.start, first + run.stop)
            for part, first, end in zip(self._parts, firsts, firsts[1:], strict=False)
            if end > first
            for run in part.rows_of(source, document, start, stop)
        ]

    def rows_per_epoch(self, source: int) -> int:
        return self._usual[source].rows_per_epoch(source) if source in self._usual else 0

    def mean_length(self, source: int) -> float:
        return self._usual[source].mean_length(source)

    def _by_part(self, sources: Indices, rows: Indices) -> Iterator[tuple[Rows, Indices, Indices]]:
        """Yield each part that has some of the rows, their indices, and their numbers in it."""
        for number, part in enumerate(self._parts):
            first, stop = self._firsts[number : number + 2, sources]
            if len(own := np.flatnonzero((first <= rows) & (rows < stop))):
                yield part, own, rows[own] - first[own]
