"""Skips: steps keep their numbers, while the order moves further on."""

from collections.abc import Mapping, Sequence

import numpy as np

from tokenloom.core.arrays import Indices, to_offsets
from tokenloom.core.errors import UsageError, whole_number
from tokenloom.loading.order.schedule import by_step

Skips = Sequence[tuple[int, int]]
"""Each skip's step, and how many steps' rows it passes over."""
_MOST = 1 << 40


def as_skips(skip: object) -> Skips:
    if not isinstance(skip, Mapping | None):
        raise UsageError(
            f"skip must be {{step: steps to pass over}}, as in {{20_000: 50}}, not {skip!r}."
        )
    given = by_step("skip", skip or {}).items()
    skips = [(step, whole_number("Each length in skip", n, minimum=0)) for step, n in given]
    if sum(count for _, count in skips) > _MOST:
        raise UsageError("skip passes over more than 2^40 steps. It counts steps, and not tokens.")
    return [(step, count) for step, count in skips if count]


class Turns:
    """Maps steps to turns. A turn is a batch of the order, whether it is delivered or skipped.

    Turn 0 is that of step `first`, unless that step skips it.
    """

    def __init__(self, first: int, skips: Skips) -> None:
        self._first = first
        self._steps = np.array([step for step, _ in skips], np.int64)
        self._passed = to_offsets([count for _, count in skips])

    def before(self, step: int) -> int:
        """Count the turns that the steps before `step` deliver or skip."""
        return step - self._first + int(self._passed[np.searchsorted(self._steps, step)])

    def of(self, step: int) -> int:
        return self.before(step + 1) - 1

    def skipped(self, stop: int) -> list[range]:
        """List the turns that are skipped by the steps before `stop`."""
        return [range(self.before(s), self.of(s)) for s in self._steps.tolist() if s < stop]

    def next_skip(self, step: int) -> int | None:
        return next(iter(self._steps[self._steps > step].tolist()), None)

    def steps_of(self, turns: Indices) -> tuple[Indices, Indices]:
        """Return the step that delivers or skips each turn, and the indices of those delivered."""
        skips = np.searchsorted(self._steps - self._first + self._passed[:-1], turns, "right")
        steps = turns - self._passed[skips] + self._first
        skipping = np.append(self._first, self._steps)[skips]
        return np.maximum(steps, skipping), np.flatnonzero(steps >= skipping)
