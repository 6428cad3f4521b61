"""What every packing provides: a map from a row index to spans of documents, and its inverse."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from tokenloom.core.arrays import Indices
from tokenloom.loading.corpus import Corpus
from tokenloom.loading.order.shuffle import Shuffle, Shuffler
from tokenloom.loading.order.steps import StepOrder
from tokenloom.loading.packing.leftovers import UsedRows
from tokenloom.loading.packing.planning import PackingTally
from tokenloom.loading.setting import LoaderSetting
from tokenloom.store.storage import Storage

Used = Mapping[int, Sequence[UsedRows]]
"""By source."""
Widths = Callable[[Indices, Indices], Indices]
"""Maps sources and row indices to the cells that the rows need."""


class Spans(NamedTuple):
    """Runs of tokens from single documents, in the order in which they fill their rows.

    A span's inputs are `length` tokens from `start`. Its causal targets lie one token further on.
    """

    row: Indices
    """An index into the rows that were asked for."""
    start: Indices
    """An offset into the corpus's joined tokens."""
    length: Indices

    def take(self, indices: Indices) -> "Spans":
        return Spans(*(field[indices] for field in self))


class RowShape(NamedTuple):
    seq_len: int
    positions: int
    """How many of a document's positions fill a row. An objective may leave fewer, or take more."""
    shift: int
    """How many more tokens than positions a document has."""
    extra: int = 0
    """The room that each further document in a row takes, besides its positions."""
    pieces: int = 1
    """How many consecutive rows make one row of the longest length."""


class Rows(ABC):
    """One packing of one corpus. Rows are numbered from 0 in each source, before any shuffle."""

    counts: Indices
    """The number of rows of each source."""
    tallies: list[PackingTally]
    sequences = 1
    """How many sequences the model reads for each row. Two are the sides of a pair."""

    @abstractmethod
    def spans(self, sources: Indices, rows: Indices) -> Spans: ...

    @abstractmethod
    def rows_of(self, source: int, document: int, start: int, stop: int) -> list[range]:
        """Find the rows that read a document, which is tokens `start` to `stop` of its source."""

    def lengths(self, sources: Indices, rows: Indices) -> Indices:
        return self.spans(sources, rows).length

    def positions_after(self, source: int, row: int, cells: int) -> int:
        """Count the positions that a row has after its first `cells`."""
        return max(int(self.spans(np.array([source]), np.array([row])).length.sum()) - cells, 0)

    def rows_per_epoch(self, source: int) -> int:
        return int(self.counts[source])

    def mean_length(self, source: int) -> float:
        """Return the mean number of positions in a row's sequence, without padding."""
        return self.tallies[source].positions / (int(self.counts[source]) * self.sequences)


class Packing(LoaderSetting, ABC):
    """A packing only holds options. Its `Rows` do the work."""

    _has_epochs: ClassVar[bool] = True
    _cuts_long_rows: ClassVar[bool] = False
    """Whether a short row is a piece of a long one. Otherwise each length is packed by itself."""
    _one_document: ClassVar[bool] = False
    _fixed_width: ClassVar[bool] = True

    @abstractmethod
    def _rows(self, corpus: Corpus, shape: RowShape, shuffle: Shuffle) -> Rows:
        """Pack the sources that the corpus has."""

    def _leftover_rows(
        self, corpus: Corpus, shape: RowShape, shuffle: Shuffle, used: Used
    ) -> Rows | None:
        """Pack what an epoch has not used at other lengths, if the packing has a plan."""
        return None

    def _order(
        self, order: StepOrder, corpus: Corpus, widths: Widths, shuffler: Shuffler, version: int
    ) -> StepOrder:
        """Replace the order, for a packing that regroups rows among steps."""
        return order

    def _overflow(self, storage: Storage) -> str | None:
        """Tell what happens to this source's long documents, for the state to record."""
        return None
