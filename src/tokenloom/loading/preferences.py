"""What preferences change in a loader.

A pair is one row to the plan, the shuffle, the mix and the ranks, so nothing can part its sides.
That row has two spans. A window reads each into a row of its own, and `_NamedSides` names them.
"""

import numpy as np

from tokenloom.core.arrays import Indices
from tokenloom.core.errors import UsageError
from tokenloom.core.hashing import Words
from tokenloom.loading.batch import IGNORE, ArrayLayout, Batch, BatchLayout, BatchTransform
from tokenloom.loading.corpus import Corpus
from tokenloom.loading.objectives import Causal
from tokenloom.loading.options import LoaderOptions
from tokenloom.loading.packing.base import Rows, Spans
from tokenloom.loading.per_source import SourceSettings
from tokenloom.store.preferences import SIDES


def refuse_unsuitable(corpus: Corpus, settings: SourceSettings, options: LoaderOptions) -> None:
    """Raise for a setting under which preferences would lose their meaning."""
    if not (form := corpus.preferences):
        return
    if packing := next((own for own in settings.packings.values() if not own._one_document), None):
        raise UsageError(
            f"This data holds {form}, and each needs a row of its own, which "
            f'packing="{packing._name}" does not give. Pass packing="padded" or "bucketed".'
        )
    if "split" in settings.overflows.values():
        raise UsageError(
            f"This data holds {form}, and a preference says nothing of a piece of one. In place of "
            'overflow="split", pass "drop", "truncate" or "truncate_left".'
        )
    if not all(isinstance(objective, Causal) for objective in settings.objectives.values()):
        raise UsageError(
            f"This data holds {form}, which are scored by predicting each next token. "
            "Leave out objective."
        )
    if not isinstance(options.features, bool):
        raise UsageError(f"This data holds {form}, which have no feature tokens. Leave them out.")


def adapt_rows(
    rows: Rows, corpus: Corpus, settings: SourceSettings, seq_len: int
) -> tuple[Rows, list[BatchTransform]]:
    """Return the rows to read, and the transforms that give a batch the keys of its preferences."""
    if corpus.preferences == "pairs":
        return _PairRows(rows, corpus, settings, seq_len), [_NamedSides()]
    return rows, [_FlatLabels()] if corpus.preferences else []


def stack_sides(spans: Spans, height: int) -> Spans:
    """Give each side a row. A step then has `height` chosen rows, and as many rejected ones."""
    side = np.arange(len(spans.row)) % 2
    row = spans.row + (spans.row // height + side) * height
    order = np.argsort(row, kind="stable")
    return spans._replace(row=row).take(order)


class _PairRows(Rows):
    """Rows of two spans. The plan holds where each pair starts, and its longer side's length."""

    sequences = 2

    def __init__(
        self, planned: Rows, corpus: Corpus, settings: SourceSettings, seq_len: int
    ) -> None:
        self._planned, self._corpus, self._seq_len = planned, corpus, seq_len
        self.counts, self.tallies = planned.counts, planned.tallies
        overflows = map(settings.overflows.get, range(len(corpus.sources)))
        self._keeps_end = np.array([overflow == "truncate_left" for overflow in overflows])

    def spans(self, sources: Indices, rows: Indices) -> Spans:
        planned, corpus = self._planned.spans(sources, rows), self._corpus
        if not len(rows):
            return planned
        documents, ones = corpus.ends.find(planned.start), np.ones_like(planned.start)
        middles = planned.start + corpus.chosen_lengths.read_runs(documents, ones)
        starts = np.column_stack([planned.start, middles])
        whole = np.column_stack([middles, corpus.ends.ends(documents, ones)]) - starts - 1
        lengths = np.minimum(whole, self._seq_len)
        starts += (whole - lengths) * self._keeps_end[sources, None]
        return Spans(planned.row.repeat(2), starts.ravel(), lengths.ravel())

    def rows_of(self, source: int, document: int, start: int, stop: int) -> list[range]:
        return self._planned.rows_of(source, document, start, stop)

    def lengths(self, sources: Indices, rows: Indices) -> Indices:
        return self._planned.lengths(sources, rows)


class _SameForEveryRow(BatchTransform):
    def row_keys(self, sources: Indices, epochs: Indices, rows: Indices) -> Words:
        return np.zeros(len(rows), np.uint64)


class _NamedSides(_SameForEveryRow):
    """Cuts each array of stacked sides into a chosen and a rejected half."""

    def apply(self, batch: Batch, keys: Words) -> Batch:
        height = len(keys) // 2
        return {
            f"{side}_{key}": rows[first : first + height]
            for side, first in zip(SIDES, (0, height), strict=True)
            for key, rows in batch.items()
        }

    def layout(self, before: BatchLayout) -> BatchLayout:
        return {f"{side}_{key}": array for side in SIDES for key, array in before.items()}


class _FlatLabels(_SameForEveryRow):
    """Makes `label` one number for each row. A padding row is neither good nor bad."""

    def apply(self, batch: Batch, keys: Words) -> Batch:
        is_padding = batch["segment_ids"][:, 0] == 0
        return batch | {"label": np.where(is_padding, IGNORE, batch["label"][:, 0])}

    def layout(self, before: BatchLayout) -> BatchLayout:
        return before | {"label": ArrayLayout("int32", 1, "row")}
