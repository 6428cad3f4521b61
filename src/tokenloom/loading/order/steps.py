"""The default order: each step takes the next rows of the mixed stream."""

from typing import NamedTuple

import numpy as np

from tokenloom.core.arrays import Indices, group_indices
from tokenloom.core.hashing import draw, key_of
from tokenloom.loading.order.schedule import Schedule, Stage


class Backlog(NamedTuple):
    """The draws that each source has still to give: its `pending` ones, then all from `next` on."""

    next: Indices
    pending: dict[int, Indices]

    @property
    def given(self) -> Indices:
        given = self.next.copy()
        for source, draws in self.pending.items():
            given[source] -= len(draws)
        return given

    def draws(self, sources: Indices, numbers: Indices) -> Indices:
        """Return each source's `number`-th draw from here on."""
        draws = self.given[sources] + numbers
        for source, pending in self.pending.items():
            early = np.flatnonzero((sources == source) & (numbers < len(pending)))
            draws[early] = pending[numbers[early]]
        return draws

    def numbers(self, source: int, draws: Indices) -> Indices:
        """Invert `draws`, leaving out the draws that were already given."""
        early = np.flatnonzero(np.isin(self.pending.get(source, draws[:0]), draws))
        return np.concatenate([early, draws[draws >= self.next[source]] - self.given[source]])

    def after(self, counts: Indices) -> "Backlog":
        pending = {source: draws[counts[source] :] for source, draws in self.pending.items()}
        return Backlog(np.maximum(self.next, self.given + counts), pending)

    def with_returned(self, sources: Indices, draws: Indices) -> "Backlog":
        pending = dict(self.pending)
        for group in group_indices(sources):
            source = int(sources[group[0]])
            pending[source] = np.union1d(pending.get(source, draws[:0]), draws[group])
        return Backlog(self.next, pending)


class Picks(NamedTuple):
    """The rows of some consecutive steps. Places that are not listed hold padding rows."""

    place: Indices
    """The row's index in the steps' slices, laid end to end."""
    source: Indices
    draw: Indices
    widths: Indices
    """The width of each step's batch."""


class StepOrder:
    """Maps places in steps to sources and draws. The stream ends after `total` rows, if set."""

    def __init__(self, schedule: Schedule, seq_len: int, seed: int, total: int | None) -> None:
        self.schedule, self.seq_len, self.seed, self.total = schedule, seq_len, seed, total
        self._rotation_key = key_of("rotation", seed)

    def next_break(self, step: int) -> int:
        """Return the first later step that one call of `pick` cannot cover together with `step`."""
        return self.last_step(self.schedule.at(step)) + 1

    def pick(self, first: int, count: int, slots: Indices) -> Picks:
        """Pick the rows at `slots` of `count` global batches, which must not cross a break."""
        stage = self.schedule.at(first)
        steps = np.arange(first, first + count)
        offsets, place = self._offsets(stage, steps, slots)
        rows = stage.first_row + (steps[:, None] - stage.first_step) * stage.size + offsets
        return Picks(place, *self._draws(stage, rows.ravel()[place]), np.full(count, self.seq_len))

    def horizon(self, step: int) -> int:
        """Count the rows consumed before `step`, including any look-ahead."""
        rows = self.schedule.row_of(step)
        return rows if self.total is None else min(rows, self.total)

    def backlog_before(self, step: int) -> Backlog:
        """Return the draws that are still to be given at `step`, which must be above 0."""
        return Backlog(self.schedule.taken(self.schedule.row_of(step)), {})

    def given_before(self, step: int) -> Indices:
        """Count each source's rows in the steps before `step`."""
        given = self.backlog_before(step).given if step else self.schedule.taken(0)
        return given if self.total is None else np.minimum(given, self.total)

    def window(self, step: int) -> range:
        """Return the steps whose rows may be moved into `step`."""
        return range(step, step + 1)

    def backlog(self, stage: Stage) -> Backlog:
        """Return the draws that are still to be given when the stage begins."""
        return Backlog(stage.taken_before, {})

    def last_step(self, stage: Stage) -> int:
        return (self.schedule.next_change(stage.first_step) or 1 << 63) - 1

    def draws_within(self, source: int, steps: range) -> range:
        """Bound the source's draws in some steps of one stage."""
        stage = self.schedule.at(steps[0])
        edges = self.window(steps[0]).start, self.window(steps[-1]).stop
        low, high = (self.taken_in_stage(stage, stage.row_of(step))[source] for step in edges)
        return range(*self.backlog(stage).draws(np.full(2, source), np.array([low, high])))

    def steps_of(self, stage: Stage, source: int, draws: Indices) -> Indices:
        """Invert `pick`, for draws that `draws_within` allows."""
        blend, numbers = stage.blend, self.backlog(stage).numbers(source, draws)
        numbers += stage.taken_before[source] - blend.taken[source]
        rows = blend.first_row + blend.interleave.rows_of(source, numbers)
        return self.steps_of_rows(stage, rows if self.total is None else rows[rows < self.total])

    def steps_of_rows(self, stage: Stage, rows: Indices) -> Indices:
        return stage.first_step + (rows - stage.first_row) // stage.size

    def taken_in_stage(self, stage: Stage, row: int) -> Indices:
        """Count the rows that the stage takes from each source before `row`."""
        return stage.taken(row) - stage.taken_before

    def _draws(self, stage: Stage, rows: Indices) -> tuple[Indices, Indices]:
        sources, numbers = stage.blend.interleave.draw(rows - stage.blend.first_row)
        numbers = numbers + (stage.blend.taken - stage.taken_before)[sources]
        return sources, self.backlog(stage).draws(sources, numbers)

    def _offsets(self, stage: Stage, steps: Indices, slots: Indices) -> tuple[Indices, Indices]:
        """Return the row of its step that fills each slot, and the places that are not padding.

        The interleaving is periodic, so each step is rotated to let every rank see a rare source.
        """
        rotations = np.zeros_like(steps)
        if len(stage.blend.interleave.sources) > 1:
            rotations = (draw(self._rotation_key, steps) % np.uint64(stage.size)).astype(np.int64)
        offsets = (slots + rotations[:, None]) % stage.size
        real = np.broadcast_to(slots < stage.size, offsets.shape)
        if self.total is not None:
            before = stage.first_row + (steps - stage.first_step) * stage.size
            real = real & (before[:, None] + offsets < self.total)
        return offsets, np.flatnonzero(real)
