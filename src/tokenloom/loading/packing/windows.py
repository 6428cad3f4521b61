"""Packings whose rows are windows on the token stream. They are arithmetic, and need no plan."""

from dataclasses import dataclass

import numpy as np

from tokenloom.core.arrays import Indices, expand_runs
from tokenloom.loading.corpus import Corpus
from tokenloom.loading.order.shuffle import Shuffle
from tokenloom.loading.packing.base import Packing, Rows, Spans
from tokenloom.loading.packing.planning import PackingTally

_COPIES = 64
"""Random windows are a shuffle of this many copies of every offset. That is as good as drawing
with replacement, and unlike a hash it can be inverted, to find the steps of a document."""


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

    def _rows(self, corpus: Corpus, seq_len: int, shift: int, shuffle: Shuffle) -> Rows:
        return _WindowRows(corpus, seq_len, shift, anywhere=False)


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

    def _rows(self, corpus: Corpus, seq_len: int, shift: int, shuffle: Shuffle) -> Rows:
        return _WindowRows(corpus, seq_len, shift, anywhere=True)


class _WindowRows(Rows):
    def __init__(self, corpus: Corpus, seq_len: int, shift: int, *, anywhere: bool) -> None:
        self._corpus, self._seq_len = corpus, seq_len
        self._targets = np.maximum(np.diff(corpus.token_bases) - shift, 0)
        self.tallies = [PackingTally(positions=targets) for targets in self._targets.tolist()]
        self._stride = 1 if anywhere else seq_len
        beyond_first = np.maximum(self._targets - seq_len, 0)
        self._offsets = (self._targets > 0) - (-beyond_first // self._stride)
        self._copies = _COPIES if anywhere else 1
        self.counts = self._offsets * self._copies

    def spans(self, sources: Indices, rows: Indices) -> Spans:
        offsets = rows // self._copies * self._stride
        starts = self._corpus.token_bases[sources] + offsets
        stops = starts + np.minimum(self._targets[sources] - offsets, self._seq_len)
        first, last = np.split(self._corpus.ends.find(np.concatenate([starts, stops - 1])), 2)
        counts = last - first + 1
        row, within = expand_runs(counts)
        ends = np.minimum(self._corpus.ends.ends(first, counts), stops[row])
        begins = np.where(within, np.roll(ends, 1), starts[row])
        spans = Spans(row, begins, ends - begins)
        return spans if spans.length.all() else Spans(*(a[spans.length > 0] for a in spans))

    def rows_of(self, source: int, document: int, start: int, stop: int) -> list[range]:
        stop = min(stop, int(self._targets[source]))
        first = max(0, (start - self._seq_len) // self._stride + 1)
        last = min((stop - 1) // self._stride, int(self._offsets[source]) - 1)
        return [range(first * self._copies, (last + 1) * self._copies)] if start < stop else []

    def rows_per_epoch(self, source: int) -> int:
        return -(-int(self._targets[source]) // self._seq_len)

    def mean_length(self, source: int) -> float:
        if self._copies == 1:
            return super().mean_length(source)
        return min(int(self._targets[source]), self._seq_len)
