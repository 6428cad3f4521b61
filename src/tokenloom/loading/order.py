"""The order: from a place in a global batch to a source and one of its rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tokenloom.core.arrays import Indices, group_indices
from tokenloom.core.hashing import draw, key_of
from tokenloom.loading.permutation import permute
from tokenloom.loading.schedule import Schedule, Stage

VERSION = 1
"""Of everything that decides a batch. A state of this version must resume alike for ever."""


class Shuffle:
    """From a source's how-manyth draw to its row: a new permutation for each epoch."""

    def __init__(self, names: Sequence[str], counts: Indices, seed: int, *, enabled: bool) -> None:
        self.counts = counts
        self._keys = np.array([key_of("order", seed, name) for name in names], np.uint64)
        self.enabled = enabled

    def rows(self, sources: Indices, draws: Indices) -> Indices:
        counts = self.counts[sources]
        epochs, places = np.divmod(draws, counts)
        if not self.enabled:
            return places
        return permute(places, counts, draw(self._keys[sources], epochs))

    def draws(self, source: int, epochs: Indices, rows: Indices) -> Indices:
        """The inverse of `rows`."""
        count = int(self.counts[source])
        if self.enabled:
            keys = draw(self._keys[source], epochs)
            rows = permute(rows, np.full_like(rows, count), keys, inverse=True)
        return epochs * count + rows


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
        """Each source's `number`-th draw from here on."""
        draws = self.given[sources] + numbers
        for source, pending in self.pending.items():
            early = np.flatnonzero((sources == source) & (numbers < len(pending)))
            draws[early] = pending[numbers[early]]
        return draws

    def numbers(self, source: int, draws: Indices) -> Indices:
        """The inverse of `draws`, without those that were given before."""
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
        steps = np.arange(first, first + count)
        offsets, place = self._offsets(stage, steps, slots)
        rows = stage.first_row + (steps[:, None] - stage.first_step) * stage.size + offsets
        return Picks(place, *self._draws(stage, rows.ravel()[place]), np.full(count, self._seq_len))

    def horizon(self, step: int) -> int:
        """How many rows of the stream decided the steps before `step`."""
        rows = self.schedule.row_of(step)
        return rows if self.total is None else min(rows, self.total)

    def given_before(self, step: int) -> Indices:
        """How many rows each source gave to the steps before `step`, which is above 0."""
        return self.schedule.taken(self.horizon(step))

    def window(self, step: int) -> range:
        """The steps whose rows of the stream may end up in `step`."""
        return range(step, step + 1)

    def backlog(self, stage: Stage) -> Backlog:
        """As the stage begins."""
        return Backlog(stage.taken_before, {})

    def last_step(self, stage: Stage) -> int:
        return (self.schedule.next_change(stage.first_step) or 1 << 63) - 1

    def draws_within(self, source: int, steps: range) -> range:
        """Bounds on the source's draws in some steps of one stage."""
        stage = self.schedule.at(steps[0])
        edges = self.window(steps[0]).start, self.window(steps[-1]).stop
        low, high = (self.asked(stage, stage.row_of(step))[source] for step in edges)
        return range(*self.backlog(stage).draws(np.full(2, source), np.array([low, high])))

    def steps_of(self, stage: Stage, source: int, draws: Indices) -> Indices:
        """The inverse of `pick`, for draws that `draws_within` allows."""
        blend, numbers = stage.blend, self.backlog(stage).numbers(source, draws)
        numbers += stage.taken_before[source] - blend.taken[source]
        rows = blend.first_row + blend.interleave.rows_of(source, numbers)
        return self.steps_of_rows(stage, rows if self.total is None else rows[rows < self.total])

    def steps_of_rows(self, stage: Stage, rows: Indices) -> Indices:
        return stage.first_step + (rows - stage.first_row) // stage.size

    def asked(self, stage: Stage, row: int) -> Indices:
        """How many rows the stage takes from each source before `row`."""
        return stage.taken(row) - stage.taken_before

    def _draws(self, stage: Stage, rows: Indices) -> tuple[Indices, Indices]:
        sources, numbers = stage.blend.interleave.draw(rows - stage.blend.first_row)
        numbers = numbers + (stage.blend.taken - stage.taken_before)[sources]
        return sources, self.backlog(stage).draws(sources, numbers)

    def _offsets(self, stage: Stage, steps: Indices, slots: Indices) -> tuple[Indices, Indices]:
        """For each step and slot, which of the step's rows goes there; and which are no padding.

        The interleaving repeats, so without a turn some ranks would never see a rare source.
        """
        turns = np.zeros_like(steps)
        if len(stage.blend.interleave.sources) > 1:
            turns = (draw(self._turn_key, steps) % np.uint64(stage.size)).astype(np.int64)
        offsets = (slots + turns[:, None]) % stage.size
        real = np.broadcast_to(slots < stage.size, offsets.shape)
        if self.total is not None:
            before = stage.first_row + (steps - stage.first_step) * stage.size
            real = real & (before[:, None] + offsets < self.total)
        return offsets, np.flatnonzero(real)
