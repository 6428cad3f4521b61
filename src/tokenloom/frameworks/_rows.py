"""A loader's rows by number, for trainers that bring their own sampler."""

from collections import deque
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from tokenloom.core.errors import UsageError, warn
from tokenloom.frameworks._common import refuse_preferences
from tokenloom.loading.batch import Batch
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
        if feed.layout["input_ids"].width is None:
            raise UsageError(
                'The trainer makes its own batches. Pass packing="best_fit" or "padded".'
            )
        self._feed, self._in_order = feed, in_order
        self._rows = range(feed.rows_before(feed.length))
        self._changes = [feed.rows_before(s) for s in feed.weight_changes if s < feed.length]
        self._recent: deque[int] = deque(maxlen=_IRREGULAR_JUMPS + 1)
        self._previous_first = 0

    def __len__(self) -> int:
        return len(self._rows)

    def row(self, index: int) -> Batch:
        """Read any row, as a batch of its own."""
        return self._feed.row(self._rows[index])

    def sampled(self, indices: Sequence[int]) -> Batch:
        """Read the batch that a sampler chose. Raise if the sampler shuffles a staged mix."""
        if self._changes:
            self._check_order([self._rows[index] for index in indices])
        rows = [self.row(index) for index in indices]
        return {key: np.concatenate([row[key] for row in rows]) for key in rows[0]}

    def _check_order(self, rows: list[int]) -> None:
        for row in rows:
            self._recent.append(row)
            if (
                len({after - before for before, after in pairwise(self._recent)})
                == _IRREGULAR_JUMPS
            ):
                raise UsageError(
                    "The mix changes its weights on the way, but its rows are being read in a "
                    f"shuffled order, which erases that schedule. {self._in_order}"
                )
        if self._previous_first >= self._changes[-1] and rows[0] < self._changes[0]:
            warn(
                "The first stage of the mix is being read again after the last. For one pass "
                f"through the schedule, train for one epoch. {self._in_order}"
            )
        self._previous_first = rows[0]
