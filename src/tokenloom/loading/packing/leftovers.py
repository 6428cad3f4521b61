"""What an epoch has used when the length changes, so that a new plan can leave it out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tokenloom.core.arrays import Indices
from tokenloom.core.hashing import checksum, digest
from tokenloom.loading.order.shuffle import Shuffler
from tokenloom.loading.order.steps import Backlog

if TYPE_CHECKING:
    from tokenloom.loading.packing.plans import PlannedRows

_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class UsedRows:
    """The rows of one plan that were given or skipped in one epoch of a source."""

    rows: "PlannedRows"
    first_row: int
    """The shuffler's number for the plan's first row."""
    source: int
    epoch: int
    shuffler: Shuffler
    backlog: Backlog
    order_key: str
    """It covers all that decides the shuffle, apart from the plan and the epoch."""

    @property
    def key(self) -> str:
        pending = self.backlog.pending.get(self.source, np.zeros(0, np.int64))
        first = self.shuffler.first_draw(self.source, self.epoch)
        given = int(self.backlog.next[self.source]) - first, checksum((pending - first).tobytes())
        return digest(self.rows.keys[self.source], self.order_key, self.epoch, given)

    def runs(self, group: int) -> list[tuple[Indices, Indices]]:
        """Return the starts and stops of the used positions in one group of documents."""
        found, source = [], self.source
        everything = self.rows.rows_in_group(source, group)
        for low in everything[::_AT_ONCE]:
            rows = np.arange(low, min(low + _AT_ONCE, everything.stop))
            epochs = np.full_like(rows, self.epoch)
            draws = self.shuffler.draws(source, epochs, self.first_row + rows)
            is_used = (draws >= 0) & (draws < self.backlog.next[source])
            is_used &= ~np.isin(draws, self.backlog.pending.get(source, draws[:0]))
            if len(rows := rows[is_used]):
                spans = self.rows.spans(np.full_like(rows, source), rows)
                starts = spans.start - self.rows.token_bases[source]
                found.append((starts, starts + spans.length))
        return found


def used_runs(used: Sequence[UsedRows], group: int) -> tuple[Indices, Indices]:
    """Return the sorted starts and stops of all used positions in a group. No two runs overlap."""
    none = np.zeros(0, np.int64)
    starts, stops = zip(
        (none, none), *(run for own in used for run in own.runs(group)), strict=True
    )
    return np.sort(np.concatenate(starts)), np.sort(np.concatenate(stops))
