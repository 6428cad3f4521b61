"""What every packing provides: from a row's number to spans of documents, and back."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

from tokenloom.core.arrays import Indices
from tokenloom.loading.blocks import BlockShuffle
from tokenloom.loading.corpus import Corpus
from tokenloom.loading.packing.planning import Tally
from tokenloom.store.storage import Storage


class Spans(NamedTuple):
    """Stretches of single documents, in the order that they fill their rows.

    A span of `length` positions reads that many tokens from `start`, and predicts the tokens one
    further on.
    """

    row: Indices
    """Which of the rows that were asked for."""
    start: Indices
    """In the corpus's joined tokens."""
    length: Indices


class Rows(ABC):
    """One packing of one corpus. Rows are numbered from 0 in each source, before any shuffle."""

    counts: Indices
    """Each source's rows in an epoch."""
    tallies: list[Tally]

    @abstractmethod
    def spans(self, sources: Indices, rows: Indices) -> Spans: ...

    @abstractmethod
    def rows_of(self, source: int, document: int, start: int, stop: int) -> list[range]:
        """The rows that read a document, which is tokens `start` to `stop` of its source."""

    def rows_per_epoch(self, source: int) -> int:
        return int(self.counts[source])

    def mean_length(self, source: int) -> float:
        """Positions in a row, without padding."""
        return self.tallies[source].positions / int(self.counts[source])


class Packing(ABC):
    """The public classes only hold options; their `Rows` do the work."""

    _name: ClassVar[str]
    _has_epochs: ClassVar[bool] = True
    _one_document: ClassVar[bool] = False

    @abstractmethod
    def _rows(
        self, corpus: Corpus, seq_len: int, shift: int, blocks: BlockShuffle | None
    ) -> Rows: ...

    def _overflow(self, storage: Storage) -> str | None:
        return None
