"""Packings that keep no plan, in memory or on disk, for a summary that is wanted only once."""

import numpy as np

from tokenloom.core.arrays import Indices, to_offsets
from tokenloom.loading.corpus import Corpus
from tokenloom.loading.order.shuffle import Shuffle
from tokenloom.loading.packing.base import Rows, RowShape, Spans
from tokenloom.loading.packing.documents import BestFit, Bucketed, Padded, _PlannedPacking
from tokenloom.loading.packing.planning import Bins, PackingTally, PlanRules, plan_groups
from tokenloom.store.storage import Storage

FEW_ROWS = 1 << 16
"""Up to this many rows are all kept, since a summary goes through them for several epochs."""


class _Unsaved(_PlannedPacking):
    def _rows(self, corpus: Corpus, shape: RowShape, shuffle: Shuffle) -> Rows:
        (storage,) = corpus.present.values()
        return _ReplannedRows(storage, self._rules(storage, shape, shuffle))


class UnsavedBestFit(_Unsaved, BestFit):
    pass


class UnsavedPadded(_Unsaved, Padded):
    pass


class UnsavedBucketed(_Unsaved, Bucketed):
    pass


class _ReplannedRows(Rows):
    """One source's rows, which are only counted. Looking up new rows plans everything again."""

    def __init__(self, storage: Storage, rules: PlanRules) -> None:
        def count_rows(bins: Bins, _: int) -> int:
            return int(bins.row_offsets(rules.seq_len)[-1])

        self._storage, self._rules, self.tallies = storage, rules, [PackingTally()]
        with plan_groups(storage, rules, self.tallies[0], count_rows) as counts:
            self._first_rows = to_offsets(list(counts))
        self.counts = self._first_rows[-1:]
        self._known = Spans(*np.empty((3, 0), np.int64))

    def spans(self, sources: Indices, rows: Indices) -> Spans:
        if self._rules.share_rows:
            raise NotImplementedError("shared rows can only be looked up in a saved plan")
        if not np.isin(rows, self._known.row).all():
            few = self.counts[0] <= FEW_ROWS
            self._known = self._find(np.arange(self.counts[0]) if few else np.unique(rows))
        at = np.searchsorted(self._known.row, rows)
        return Spans(np.arange(len(rows)), self._known.start[at], self._known.length[at])

    def rows_of(self, source: int, document: int, start: int, stop: int) -> list[range]:
        raise NotImplementedError("tracing needs a saved plan")

    def _find(self, rows: Indices) -> Spans:
        """Return the spans of sorted rows, labelled with those rows."""
        seq_len, starts, lengths = self._rules.seq_len, [], []
        by_group = np.split(rows, np.searchsorted(rows, self._first_rows[1:-1]))
        with plan_groups(self._storage, self._rules, PackingTally(), lambda b, _: b) as groups:
            for bins, wanted, first in zip(groups, by_group, self._first_rows, strict=False):
                offsets = first + bins.row_offsets(seq_len)
                at = np.searchsorted(offsets, wanted, "right") - 1
                passed = (wanted - offsets[at]) * seq_len
                starts.append(bins.starts[at] + passed)
                lengths.append(np.minimum(bins.lengths[at] - passed, seq_len))
        return Spans(rows, np.concatenate(starts), np.concatenate(lengths))
