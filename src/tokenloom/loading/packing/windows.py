"""Packings whose rows are windows on the token stream. They are arithmetic, and need no plan."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tokenloom.core.arrays import Indices, expand_runs
from tokenloom.loading.corpus import Corpus
from tokenloom.loading.order.shuffle import Shuffle
from tokenloom.loading.packing.base import Packing, Rows, RowShape, Spans
from tokenloom.loading.packing.planning import PackingTally
from tokenloom.store import ends as stored_ends
from tokenloom.store.items import find_parts

_COPIES = 64
"""Random windows are a shuffle of this many copies of every offset. That is as good as drawing
with replacement, and unlike a hash it can be inverted, to find the steps of a document."""
_NARROWINGS = 4
_DOCUMENTS_PER_LOOK_UP = 16


@dataclass(frozen=True)
class Concat(Packing):
    """A row is the next `seq_len` targets of the token stream, across documents.

    Each token but the first is a target once per epoch. The last row is padded.

    >>> data = tl.write([[1, 2, 3], [4, 5]], "data")
    >>> tl.Loader(data, seq_len=4, global_batch_size=1, packing=tl.Concat()).batch(0)["input_ids"]
    array([[1, 2, 3, 4]], dtype=int32)
    """

    __module__ = "tokenloom"
    _name = "concat"
    _cuts_long_rows = True

    def _rows(self, corpus: Corpus, shape: RowShape, shuffle: Shuffle) -> Rows:
        return _WindowRows(corpus, shape, anywhere=False)


@dataclass(frozen=True)
class RandomWindows(Packing):
    """A row is a window at a seeded random offset, with replacement. There are no epochs.

    >>> data, packing = tl.write([range(100)], "data"), tl.RandomWindows()
    >>> tl.Loader(data, seq_len=3, global_batch_size=1, packing=packing).batch(5)["input_ids"]
    array([[35, 36, 37]], dtype=int32)
    """

    __module__ = "tokenloom"
    _name = "random"
    _has_epochs = False

    def _rows(self, corpus: Corpus, shape: RowShape, shuffle: Shuffle) -> Rows:
        return _WindowRows(corpus, shape, anywhere=True)


class _WindowRows(Rows):
    """Windows on a stream of cells. A cell is a position, or room that an objective asked for.

    That room lies before each document, so a row has fewer tokens if it has more documents.
    """

    def __init__(self, corpus: Corpus, shape: RowShape, *, anywhere: bool) -> None:
        self._corpus, self._width, self._extra = corpus, shape.positions, shape.extra
        self._targets = np.maximum(np.diff(corpus.token_bases) - shape.shift, 0)
        self.tallies = [PackingTally(positions=targets) for targets in self._targets.tolist()]
        self._cells = self._targets + self._extra * np.diff(corpus.document_bases)
        self._stride = 1 if anywhere else self._width
        beyond_first = np.maximum(self._cells - self._width, 0)
        self._offsets = (self._targets > 0) * (1 - (-beyond_first // self._stride))
        self._copies, self._look_ups = _COPIES if anywhere else 1, 0
        # The last long row may be too short to fill all its pieces. Those are then empty rows.
        self.counts = -(-self._offsets // shape.pieces) * shape.pieces * self._copies

    def spans(self, sources: Indices, rows: Indices) -> Spans:
        cells = rows // self._copies * self._stride
        starts, stops = (self._positions(sources, cells + more) for more in (0, self._width))
        filled = np.flatnonzero(stops > starts)
        starts, stops = starts[filled], stops[filled]
        first, last = np.split(self._corpus.ends.find(np.concatenate([starts, stops - 1])), 2)
        counts = last - first + 1
        row, within = expand_runs(counts)
        ends = np.minimum(self._corpus.ends.ends(first, counts), stops[row])
        begins = np.where(within, np.roll(ends, 1), starts[row])
        spans = Spans(filled[row], begins, ends - begins)
        return spans if spans.length.all() else spans.take(np.flatnonzero(spans.length))

    def rows_of(self, source: int, document: int, start: int, stop: int) -> list[range]:
        room = self._extra * (document + 1)
        start, stop = start + room, min(stop, int(self._targets[source])) + room
        first = max(0, (start - self._width) // self._stride + 1)
        last = min((stop - 1) // self._stride, int(self._offsets[source]) - 1)
        return [range(first * self._copies, (last + 1) * self._copies)] if start < stop else []

    def positions_after(self, source: int, row: int, cells: int) -> int:
        edges = row // self._copies * self._stride + np.minimum([cells, self._width], self._width)
        start, stop = self._positions(np.full(2, source), edges).tolist()
        return int(stop - start)

    def rows_per_epoch(self, source: int) -> int:
        if self._copies == 1:
            return int(self.counts[source])
        return -(-int(self._cells[source]) // self._width)

    def mean_length(self, source: int) -> float:
        if self._copies == 1:
            return super().mean_length(source)
        cells = int(self._cells[source])
        return min(cells, self._width) * int(self._targets[source]) / cells

    def _positions(self, sources: Indices, cells: Indices) -> Indices:
        """Return the corpus's first position at or after each cell of a source."""
        bases = self._corpus.token_bases[sources]
        if self._extra and len(cells):
            documents, starts = self._documents_at(sources, cells)
            cells = np.maximum(cells - self._extra * (documents + 1), starts)
        return np.asarray(bases + np.minimum(cells, self._targets[sources]))

    @cached_property
    def _first_cells(self) -> Indices:
        """Where each document's room begins, among the cells of all sources."""
        starts = self._corpus.ends.offsets(0, int(self._corpus.document_bases[-1]))
        return starts + self._extra * np.arange(len(starts))

    def _documents_at(self, sources: Indices, cells: Indices) -> tuple[Indices, Indices]:
        """Return the document that has each cell, and its start. Both count within the source.

        A table answers, once that is worth reading all ends and if they fit in memory. Otherwise, a
        bound on the document bounds the room before it, and so gives a bound from the other side.
        Unless documents are tiny, a few rounds of that close the gap. Bisection does the rest.
        """
        corpus, extra = self._corpus, self._extra
        bases, firsts = corpus.token_bases[sources], corpus.document_bases[sources]
        self._look_ups += len(cells)
        most = min(_DOCUMENTS_PER_LOOK_UP * self._look_ups, stored_ends.MAX_LOADED)
        if corpus.document_bases[-1] <= most:
            found = find_parts(self._first_cells, cells + bases + extra * firsts)
            found = np.minimum(found, corpus.document_bases[sources + 1] - 1)
            return found - firsts, self._first_cells[found] - extra * found - bases
        last_tokens = corpus.token_bases[sources + 1] - bases - 1
        low, high = np.zeros_like(cells), corpus.document_bases[sources + 1] - firsts - 1

        def holder(own: Indices, documents_before: Indices) -> Indices:
            at = np.clip(cells[own] - extra * documents_before, 0, last_tokens[own])
            return np.asarray(corpus.ends.find(bases[own] + at) - firsts[own])

        def start_of(own: Indices, documents: Indices) -> Indices:
            before = np.maximum(firsts[own] + documents - 1, 0)
            ends = corpus.ends.ends(before, np.ones_like(before))
            return np.where(documents > 0, ends - bases[own], 0)

        rounds = 0
        while len(own := np.flatnonzero(low < high)):
            if (rounds := rounds + 1) <= _NARROWINGS:
                high[own] = np.minimum(high[own], holder(own, low[own]))
                has_bound = cells[own] >= extra * (high[own] + 1)
                low[own] = np.maximum(low[own], holder(own, high[own] + 1) * has_bound)
                own = own[(high[own] - low[own] == 1)]
            if len(own):
                middle = (low[own] + high[own] + 1) // 2
                is_reached = start_of(own, middle) + extra * middle <= cells[own]
                low[own[is_reached]] = middle[is_reached]
                high[own[~is_reached]] = middle[~is_reached] - 1
        return low, start_of(np.arange(len(low)), low)
