"""The order: from a place in a global batch to a source and one of its rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tokenloom.core.arrays import Indices
from tokenloom.core.hashing import draw, key_of
from tokenloom.loading.permutation import permute
from tokenloom.loading.schedule import Schedule

VERSION = 1
"""Of everything that decides a batch. A state of this version must resume alike for ever."""


class Shuffle:
    """From a source's how-manyth draw to its row: a new permutation for each epoch."""

    def __init__(self, names: Sequence[str], counts: Indices, seed: int, *, enabled: bool) -> None:
        self.counts = counts
        self._keys = np.array([key_of("order", seed, name) for name in names], np.uint64)
        self._enabled = enabled

    def rows(self, sources: Indices, draws: Indices) -> Indices:
        counts = self.counts[sources]
        epochs, places = np.divmod(draws, counts)
        if not self._enabled:
            return places
        return permute(places, counts, draw(self._keys[sources], epochs))


class Picks(NamedTuple):
    """The rows of some consecutive steps. Places that are not listed hold padding rows."""

    place: Indices
    """Counted through the steps' slices, one after another."""
    source: Indices
    draw: Indices
    """The source's how-manyth row of the run."""
    widths: Indices
    """Of each step's batch."""


class Order:
    """Each step takes the next rows of the stream, which ends after `total` rows if that is set."""

    def __init__(self, schedule: Schedule, seq_len: int, seed: int, total: int | None) -> None:
        self.schedule = schedule
        self.total = total
        self._seq_len = seq_len
        self._turn_key = key_of("rotation", seed)

    def stretch(self, step: int) -> int | None:
        """The first later step that cannot be picked in one call with `step`."""
        return self.schedule.next_change(step)

    def pick(self, first: int, count: int, slots: Indices) -> Picks:
        """The rows at `slots` of the global batches of `count` steps, within one `stretch`."""
        stage = self.schedule.at(first)
        steps = np.arange(count)[:, None]
        offsets = (slots + self._turns(first + steps)) % stage.size
        rows = stage.row_of(first) + steps * stage.size + offsets
        real = np.broadcast_to(slots < stage.size, rows.shape)
        place = np.flatnonzero(real if self.total is None else real & (rows < self.total))
        sources, draws = stage.blend.interleave.draw(rows.ravel()[place] - stage.blend.first_row)
        draws = draws + stage.blend.taken[sources]
        return Picks(place, sources, draws, np.full(count, self._seq_len))

    def horizon(self, step: int) -> int:
        """How many rows of the stream decided the steps before `step`."""
        rows = self.schedule.row_of(step)
        return rows if self.total is None else min(rows, self.total)

    def _turns(self, steps: Indices) -> Indices:
        """The interleaving repeats, so without a turn some ranks would never see a rare source."""
        stage = self.schedule.at(int(steps.flat[0]))
        if len(stage.blend.interleave.sources) == 1:
            return np.zeros_like(steps)
        return (draw(self._turn_key, steps) % np.uint64(stage.size)).astype(np.int64)
