"""The shuffle under a schedule of lengths: it goes on from where the last length left off."""

import numpy as np

from tokenloom.core.arrays import Indices
from tokenloom.loading.order.shuffle import Shuffler


class ContinuingShuffler(Shuffler):
    """Draws count from 0 at each length, and a source's first ones finish its current epoch.

    They are either the rest of that epoch's usual order, or leftover rows: those packed from what
    the epoch has not used. Leftover rows are numbered after the usual ones. Each array has an item
    for each source.
    """

    def __init__(
        self,
        whole: Shuffler,
        pieces: Indices,
        epochs: Indices,
        places: Indices,
        leftovers: Shuffler,
    ) -> None:
        """`whole` shuffles long rows, and each has so many `pieces`, which are drawn in turn.

        After any leftovers, the usual rows go on from these `places` of these `epochs`.
        """
        self.counts, self.enabled = whole.counts * pieces, whole.enabled
        self._whole, self._pieces, self._leftovers = whole, pieces, leftovers
        self._first_epochs = epochs
        self._offsets = epochs * self.counts + places - leftovers.counts

    def rows(self, sources: Indices, draws: Indices) -> Indices:
        left = self._leftovers.counts[sources]
        rows, usual = np.empty_like(draws), draws >= left
        own = sources[usual]
        long, piece = np.divmod(draws[usual] + self._offsets[own], self._pieces[own])
        rows[usual] = self._whole.rows(own, long) * self._pieces[own] + piece
        if not usual.all():
            own = sources[~usual]
            numbers = self._first_epochs[own] * left[~usual] + draws[~usual]
            rows[~usual] = self.counts[own] + self._leftovers.rows(own, numbers)
        return rows

    def draws(self, source: int, epochs: Indices, rows: Indices) -> Indices:
        """A row that the epoch does not have at this length gives a negative number."""
        count, pieces = self.counts[source], self._pieces[source]
        first, left = self._first_epochs[source], self._leftovers.counts[source]
        draws, usual = np.full_like(rows, -1), rows < count
        long, piece = np.divmod(rows[usual], pieces)
        found = self._whole.draws(source, epochs[usual], long) * pieces + piece
        found -= self._offsets[source]
        draws[usual] = np.where(found >= left, found, -1)
        if (own := ~usual & (epochs == first)).any():
            found = self._leftovers.draws(source, epochs[own], rows[own] - count)
            draws[own] = found - first * left
        return draws

    def epochs(self, sources: Indices, draws: Indices) -> Indices:
        usual = (draws + self._offsets[sources]) // self.counts[sources]
        is_left = draws < self._leftovers.counts[sources]
        return np.where(is_left, self._first_epochs[sources], usual)

    def first_draw(self, source: int, epoch: int) -> int:
        if epoch <= self._first_epochs[source]:
            return 0
        return epoch * int(self.counts[source]) - int(self._offsets[source])

    def wants_read_ahead(self, *, remote: bool) -> bool:
        return self._whole.wants_read_ahead(remote=remote)

    def blocks_of(self, sources: Indices, draws: Indices) -> tuple[Indices, ...]:
        if (draws < self._leftovers.counts[sources]).any():
            return ()
        long = (draws + self._offsets[sources]) // self._pieces[sources]
        if not (blocks := self._whole.blocks_of(sources, long)):
            return ()
        own, first, last = blocks
        return own, first * self._pieces[own], last * self._pieces[own]
