"""A loader's rows by number, for trainers that bring their own sampler."""

from collections import deque
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.errors import UsageError, warn
from tokenloom.frameworks._common import refuse_preferences
from tokenloom.frameworks._workers import share_with_workers
from tokenloom.loading.batch import Batch, padding_of
from tokenloom.loading.feed import Feed

_IRREGULAR_JUMPS = 5
"""A sampler that goes in order never makes this many different jumps, one after the other."""


class RowReader:
    """Reads the rows of all ranks and steps as one sequence, whatever the loader's own rank.

    `in_order` is the sentence that tells the user how to make their trainer read in order.
    """

    def __init__(self, feed: Feed, *, in_order: str) -> None:
        refuse_preferences(feed)
        if feed.length is None:
            raise UsageError("This dataset needs a length. Give the loader epochs=1, or steps.")
        if feed.is_bucketed:
            raise UsageError(
                'The trainer makes its own batches. Pass packing="best_fit" or "padded".'
            )
        share_with_workers(feed)
        self._feed, self._in_order = feed, in_order
        self._recent: deque[int] = deque(maxlen=_IRREGULAR_JUMPS + 1)
        self._previous_first = 0

    def __len__(self) -> int:
        """Count the rows. Loading a state can change their number."""
        return self._feed.rows_before(self._feed.length or 0)

    def row(self, index: int) -> Batch:
        """Read any row, as a batch of its own."""
        return self._feed.row(range(len(self))[index])

    def sampled(self, indices: Sequence[int]) -> Batch:
        """Read the batch that a sampler chose. Raise if the sampler shuffles a schedule away."""
        feed, every = self._feed, range(len(self))
        numbers = [every[index] for index in indices]
        if changes := [change for change in feed.changes if change[0] < (feed.length or 0)]:
            self._check_order(numbers, changes)
        rows = [feed.row(number) for number in numbers]
        return {
            key: _stacked([row[key] for row in rows], padding_of(key, feed.pad_id))
            for key in rows[0]
        }

    def _check_order(self, rows: list[int], changes: Sequence[tuple[int, str]]) -> None:
        (first, what), (last, _) = changes[0], changes[-1]
        for row in rows:
            self._recent.append(row)
            if (
                len({after - before for before, after in pairwise(self._recent)})
                == _IRREGULAR_JUMPS
            ):
                raise UsageError(
                    f"The loader has {what} at step {first:,}, but its rows are being read in a "
                    f"shuffled order, which erases that schedule. {self._in_order}"
                )
        rows_before = self._feed.rows_before
        if self._previous_first >= rows_before(last) and rows[0] < rows_before(first):
            warn(
                "The first stage of the run is being read again after the last. For one pass "
                f"through the schedule, train for one epoch. {self._in_order}"
            )
        self._previous_first = rows[0]


def _stacked(rows: list[NDArray[Any]], fill: int) -> NDArray[Any]:
    """Join rows. In a batch that spans a change of length, the short ones are padded."""
    if len(widths := {row.shape[-1] for row in rows}) > 1:
        rows = [
            np.pad(row, [(0, 0), (0, max(widths) - row.shape[1])], constant_values=fill)
            for row in rows
        ]
    return np.concatenate(rows)
