"""Which row of which source fills each place of each step.

A draw is a source's n-th sample, counted over the whole run. A shuffle maps it to a row.
"""

from tokenloom.core.errors import one_of
from tokenloom.loading.order.blocks import BlockShuffle
from tokenloom.loading.order.shuffle import RowShuffle, Shuffle

VERSION = 1
"""The version of all rules that decide a batch. Its states must resume the same way for ever."""
SHUFFLES = {"full": RowShuffle(True), "block": BlockShuffle(), "none": RowShuffle(False)}


def as_shuffle(choice: str | Shuffle) -> Shuffle:
    return choice if isinstance(choice, Shuffle) else SHUFFLES[one_of("shuffle", choice, SHUFFLES)]
