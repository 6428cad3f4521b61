"""All sources' rows at one length, and the order in which each source gives them."""

from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

import numpy as np

from tokenloom.core.arrays import Indices
from tokenloom.core.errors import UsageError
from tokenloom.core.hashing import digest
from tokenloom.loading import preferences
from tokenloom.loading.corpus import Corpus
from tokenloom.loading.options import LoaderOptions
from tokenloom.loading.order.continuing import ContinuingShuffler
from tokenloom.loading.order.lengths import Cutting
from tokenloom.loading.order.shuffle import Shuffler
from tokenloom.loading.order.steps import Backlog
from tokenloom.loading.packing.base import Rows, RowShape
from tokenloom.loading.packing.joined import JoinedRows
from tokenloom.loading.packing.leftovers import UsedRows
from tokenloom.loading.per_source import SourceSettings, grouped

if TYPE_CHECKING:
    from tokenloom.loading.packing.plans import PlannedRows


@dataclass(frozen=True)
class Bookmark:
    """How far a source has come when the length changes."""

    epoch: int = 0
    cells: int = 0
    """If it cuts long rows: how many of the epoch's cells it has given."""
    long_row: int = 0
    """The cells in each of those long rows."""
    seen: float = 0.0
    """The share of the source's targets that the epoch is expected to have given."""
    repeats: float = 0.0
    """The share of repeats among the rest of those long rows. It is 0 unless they were cut anew."""
    used: tuple[UsedRows, ...] = ()
    """If it has a plan: the rows that the epoch has given."""


class Sampler:
    """`shuffler` maps a source's draw to a row, and `rows` a row to spans of tokens."""

    def __init__(
        self,
        corpus: Corpus,
        options: LoaderOptions,
        settings: SourceSettings,
        length: tuple[int, Cutting],
        sources: Container[int],
        bookmarks: Mapping[int, Bookmark],
    ) -> None:
        """Pack only `sources`, and go on from their `bookmarks`."""
        self._corpus, self._settings, self._seed = corpus, settings, options.seed
        (self.seq_len, self._cutting), self._bos = length, options.bos_cells
        self._bookmarks = dict.fromkeys(settings.packings, Bookmark()) | dict(bookmarks)
        self.shapes = {i: self._shape(i) for i in settings.packings if i in sources}
        self._usual: dict[int, Rows] = {}
        self._leftover: dict[int, Rows] = {}
        packed = self._pack()
        packed, self.naming = preferences.adapt_rows(
            packed, corpus, settings, self.seq_len - self._bos
        )
        self.rows, self.varying = options.expand(packed, corpus)
        """`varying` and `naming` are the transforms that go before and after the objective's."""

        self.passed_over = np.zeros(len(corpus.names), np.int64)
        """For each source, the positions that the change to this length passes over."""
        self.repeated: dict[int, float] = {}
        """Where long rows are cut anew: the share of the epoch's rest that it has already given."""
        self._places = self._for_each({i: self._place(i) for i in self.shapes})
        pieces = self._for_each({i: shape.pieces for i, shape in self.shapes.items()}, 1)
        shuffle = settings.shuffle
        self.shuffler = whole = shuffle._shuffler(corpus, self.rows.counts // pieces, options.seed)
        if bookmarks or pieces.max() > 1:
            left = self._for_each({i: rows.counts[i] for i, rows in self._leftover.items()})
            epochs = self._for_each({i: mark.epoch for i, mark in self._bookmarks.items()})
            leftovers = shuffle._shuffler(corpus, left, options.seed)
            self.shuffler = ContinuingShuffler(whole, pieces, epochs, self._places, leftovers)
        for source in self.shapes:
            if self._bookmarks[source].cells:
                self._count_losses(source, whole)

    def widths(self, sources: Indices, rows: Indices) -> Indices:
        """Return the cells that each row of one document needs."""
        extra = self._for_each({i: shape.extra for i, shape in self.shapes.items()})
        return np.asarray(self.rows.lengths(sources, rows) + extra[sources] + self._bos)

    def epochs_after(self, source: int, draws: int, before: float) -> float:
        """Count a source's epochs after some draws at this length, given those `before` it.

        The count is a whole number just when an epoch ends, even one that had several lengths.
        """
        rows = self.rows.rows_per_epoch(source)
        if not self._settings.packings[source]._has_epochs:
            return before + draws / rows
        following = self.shuffler.epoch_of(source, draws - 1) + 1
        left = self.shuffler.first_draw(source, following) - draws
        if following == self._bookmarks[source].epoch + 1:
            return following - (following - before) * left / (left + draws)
        return following - left / rows

    def mean_length(self, source: int, draws: range) -> float:
        """Estimate the cells that are not padding in a sequence, over some of a source's draws.

        The first draws after a change of length are leftovers, which may be much shorter rows.
        """
        shape, mean = self.shapes[source], self.rows.mean_length(source)
        if (left := self._leftover.get(source)) and draws and draws.start < left.counts[source]:
            share = len(draws[: int(left.counts[source]) - draws.start]) / len(draws)
            mean *= 1 + share * (
                left.mean_length(source) / self._usual[source].mean_length(source) - 1
            )
        return mean * min(1, (shape.seq_len - self._bos) / shape.positions) + self._bos

    def bookmarks(self, backlog: Backlog) -> dict[int, Bookmark]:
        """Tell how far each source has come, if these draws are still to be given."""
        drawn = [i for i in self.shapes if self.rows.counts[i]]
        return self._bookmarks | {source: self._bookmark(source, backlog) for source in drawn}

    def _shape(self, source: int) -> RowShape:
        objective, seq_len = self._settings.objectives[source], self.seq_len
        positions, pieces = objective._positions(seq_len - self._bos), 1
        if self._settings.packings[source]._cuts_long_rows:
            # Every length must cut the same long rows, so the tightest length decides for all.
            (_, longest, grain), bos = self._cutting, self._bos
            sizes = [k for k in range(1, longest // grain + 1) if longest % (k * grain) == 0]
            in_grain = min(objective._positions(k * grain - bos) // k for k in sizes)
            positions, pieces = min(positions, in_grain * seq_len // grain), longest // seq_len
        if positions < 1:
            raise UsageError(
                f"seq_len={min(seq_len, self._cutting.grain)} leaves no room for text beside the "
                "tokens that the objective or bos adds. Raise it. In a schedule, that is the "
                "greatest common divisor of the lengths."
            )
        return RowShape(seq_len, positions, objective._shift, objective._extra, pieces)

    def _pack(self) -> Rows:
        corpus, shuffle = self._corpus, self._settings.shuffle
        kinds = {i: (self._settings.packings[i], shape) for i, shape in self.shapes.items()}
        usual, leftover = [], []
        for (packing, shape), own in grouped(kinds):
            usual.append((rows := packing._rows(corpus.only(own), shape, shuffle), own))
            self._usual |= dict.fromkeys(own, rows)
            used = {i: self._bookmarks[i].used for i in own if self._bookmarks[i].used}
            if left := used and packing._leftover_rows(corpus.only(used), shape, shuffle, used):
                leftover.append((left, list(used)))
                self._leftover |= dict.fromkeys(used, left)
        if len(usual) == 1 and not leftover and len(self.shapes) == len(corpus.present):
            return usual[0][0]
        return JoinedRows(usual + leftover, len(corpus.names))

    def _place(self, source: int) -> int:
        """Return the place in the bookmark's epoch from which the source's usual rows go on."""
        mark, count = self._bookmarks[source], int(self.rows.counts[source])
        return count if mark.used else min(-(-mark.cells // self.shapes[source].positions), count)

    def _count_losses(self, source: int, long_rows: Shuffler) -> None:
        """Note what a source that is part of the way through its long rows repeats or misses."""
        mark, shape = self._bookmarks[source], self.shapes[source]
        if long_rows.enabled and mark.long_row != shape.positions * shape.pieces:
            self.repeated[source] = mark.seen
            return
        last = int(self._places[source]) - 1  # the piece in which the bookmark lies
        number = long_rows.first_draw(source, mark.epoch) + last // shape.pieces
        (long_row,) = long_rows.rows(np.array([source]), np.array([number])).tolist()
        row = long_row * shape.pieces + last % shape.pieces
        given = mark.cells - last * shape.positions
        self.passed_over[source] = self._usual[source].positions_after(source, row, given)

    def _bookmark(self, source: int, backlog: Backlog) -> Bookmark:
        before, shuffler = self._bookmarks[source], self.shuffler
        packing, stop = self._settings.packings[source], int(backlog.next[source])
        epoch = shuffler.epoch_of(source, int(min(backlog.pending.get(source, []), default=stop)))
        if not packing._has_epochs:
            return Bookmark(epoch + 1)
        drawn = stop - shuffler.first_draw(source, epoch)
        if packing._cuts_long_rows:
            return self._among_long_rows(source, epoch, drawn)
        earlier = before.used if epoch == before.epoch else ()
        if not drawn:
            return Bookmark(epoch, used=earlier)
        rows = cast("PlannedRows", self._leftover[source] if earlier else self._usual[source])
        first_row = int(self.rows.counts[source]) if earlier else 0
        key = digest(self._seed, self._corpus.names[source], self._settings.shuffle._saved())
        used = UsedRows(rows, first_row, source, epoch, shuffler, backlog, key)
        return Bookmark(epoch, used=(*earlier, used))

    def _among_long_rows(self, source: int, epoch: int, drawn: int) -> Bookmark:
        """Make the bookmark of a source that has given `drawn` rows of an epoch at this length."""
        before, place, shape = self._bookmarks[source], self._places[source], self.shapes[source]
        repeats = self.repeated.get(source, before.repeats)
        if epoch != before.epoch:
            before, place, repeats = Bookmark(), 0, 0.0
        seen = before.seen + (1 - repeats) * drawn / int(self.rows.counts[source])
        cells, long_row = (int(place) + drawn) * shape.positions, shape.positions * shape.pieces
        return Bookmark(epoch, cells, long_row, seen, repeats)

    def _for_each(self, values: Mapping[int, int], default: int = 0) -> Indices:
        return np.array([values.get(i, default) for i in range(len(self._corpus.names))], np.int64)
