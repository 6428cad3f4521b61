"""Which row of which source fills each place of each step.

A draw is a source's n-th sample, counted over the whole run. A shuffle maps it to a row.
"""

from tokenloom.core.errors import one_of
from tokenloom.loading.order.blocks import BlockShuffle
from tokenloom.loading.order.shuffle import RowShuffle, Shuffle

VERSION = 2
"""The latest version of the rules that decide a batch. A state resumes in its own for ever.

Version 2 corrects the windows of a bucketed mix, and adds the options that steer a run. A state
that needs neither says version 1, so that earlier releases can read it.
"""
SHUFFLES = {"full": RowShuffle(True), "block": BlockShuffle(), "none": RowShuffle(False)}


def as_shuffle(choice: str | Shuffle) -> Shuffle:
    return choice if isinstance(choice, Shuffle) else SHUFFLES[one_of("shuffle", choice, SHUFFLES)]
