"""The order under `Bucketed`: windows of whole steps are sorted by length into shuffled batches.

A window is planned as if its stage went on for ever, since a later stage must not change the steps
before it. The rows that a new stage cuts off are the first that their sources give afterwards.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tokenloom.core.arrays import Indices
from tokenloom.core.hashing import draw, key_of
from tokenloom.loading.order.schedule import Stage
from tokenloom.loading.order.shuffle import Shuffler
from tokenloom.loading.order.steps import Backlog, Picks, StepOrder


class _SortedWindow(NamedTuple):
    """A window's rows, in the order of the stream."""

    steps: range
    sources: Indices
    draws: Indices
    batches: Indices
    """The indices of each step's rows."""
    widths: Indices


class BucketedOrder(StepOrder):
    def __init__(
        self,
        order: StepOrder,
        window: int,
        round_to: int,
        shuffler: Shuffler,
        lengths: Callable[[Indices, Indices], Indices],
        version: int,
    ) -> None:
        """`lengths` maps sources and row indices to the rows' lengths."""
        super().__init__(order.schedule, order.seq_len, order.seed, order.total)
        self._window, self._round_to, self._version = window, round_to, version
        self._shuffler, self._lengths = shuffler, lengths
        self._key = key_of("buckets", order.seed)
        self._latest: _SortedWindow | None = None
        self._backlogs = {0: super().backlog(order.schedule.stages[0])}

    def window(self, step: int) -> range:
        """Return the steps that are sorted together with `step`.

        Sorting several epochs together would put a document's copies into one batch. So a window
        stays within an epoch of each source, and a step that spans two is a window of its own.
        In order version 1, a mix's window merely took at most an epoch's worth of each source.
        """
        stage, size = self.schedule.at(step), self._window
        rows = stage.blend.interleave.rows_within(self._shuffler.counts)
        size = max(1, min(size, rows // stage.size))
        sources, cuts = stage.blend.interleave.sources, [stage.first_step, step + size]
        if len(sources) == 1 or self._version > 1:
            taken = self.taken_in_stage(stage, stage.row_of(step))
            cuts += [cut for s in sources for cut in self._epoch_cuts(stage, s, int(taken[s]))]
        low = max(cut for cut in cuts if cut <= step)
        first = step - (step - low) % size
        return range(first, min(first + size, *(cut for cut in cuts if cut > step)))

    def _epoch_cuts(self, stage: Stage, source: int, taken: int) -> list[int]:
        """List the steps at which the epochs around the stage's `taken`-th draw begin a window."""
        shuffler, blend, given = self._shuffler, stage.blend, int(self.backlog(stage).given[source])
        epoch = shuffler.epoch_of(source, given + taken)
        firsts = [shuffler.first_draw(source, epoch + more) - given for more in (-1, 0, 1)]
        numbers = np.array([(first - 1, first) for first in firsts if first > 0], np.int64)
        numbers += stage.taken_before[source] - blend.taken[source]
        rows = blend.first_row + blend.interleave.rows_of(source, numbers)
        steps = super().steps_of_rows(stage, rows).tolist()
        return [cut for last, first in steps for cut in (first, first + (last == first))]

    def next_break(self, step: int) -> int:
        return min(self.window(step).stop, super().next_break(step))

    def pick(self, first: int, count: int, slots: Indices) -> Picks:
        window, stage = self._sorted(first), self.schedule.at(first)
        steps = np.arange(first, first + count)
        offsets, place = self._offsets(stage, steps, slots)
        rows = window.batches[steps[:, None] - window.steps.start, offsets].ravel()[place]
        widths = window.widths[steps - window.steps.start]
        return Picks(place, window.sources[rows], window.draws[rows], widths)

    def backlog(self, stage: Stage) -> Backlog:
        if stage.first_step not in self._backlogs:
            for later in self.schedule.stages[1 : self.schedule.number_at(stage.first_step) + 1]:
                if later.first_step not in self._backlogs:
                    self._backlogs[later.first_step] = self.backlog_before(later.first_step)
        return self._backlogs[stage.first_step]

    def steps_of_rows(self, stage: Stage, rows: Indices) -> Indices:
        steps = super().steps_of_rows(stage, rows)
        moved = np.full_like(steps, -1)
        while len(todo := np.flatnonzero(moved < 0)):
            window = self._sorted(min(int(steps[todo].min()), self.last_step(stage)))
            todo = todo[steps[todo] < window.steps.stop]
            places = np.argsort(window.batches.ravel())[rows[todo] - stage.row_of(window.steps[0])]
            moved[todo] = window.steps.start + places // stage.size
        return moved

    def backlog_before(self, step: int) -> Backlog:
        stage, steps = self.schedule.at(step - 1), self.window(step - 1)
        backlog = self.backlog(stage).after(self.taken_in_stage(stage, stage.row_of(steps.stop)))
        if steps.stop == step:
            return backlog
        window = self._sorted(step - 1)
        left = window.batches[step - steps.start :].ravel()
        return backlog.with_returned(window.sources[left], window.draws[left])

    def _sorted(self, step: int) -> _SortedWindow:
        steps, stage, latest = self.window(step), self.schedule.at(step), self._latest
        if latest and latest.steps == steps:
            return latest
        rows = np.arange(stage.row_of(steps.start), stage.row_of(steps.stop))
        sources, draws = self._draws(stage, rows)
        lengths = self._lengths(sources, self._shuffler.rows(sources, draws))
        if self.total is not None:
            lengths[rows >= self.total] = 0
        narrow = lengths.astype(np.uint16) if self.seq_len < 1 << 16 else lengths
        batches = np.argsort(narrow, kind="stable").reshape(-1, stage.size)
        unit = self._round_to
        widths = np.minimum(-(-lengths[batches[:, -1]] // unit) * unit, self.seq_len)
        batches.sort(axis=1)
        if self._shuffler.enabled:
            order = np.argsort(draw(self._key, np.arange(steps.start, steps.stop)))
            batches, widths = batches[order], widths[order]
        self._latest = latest = _SortedWindow(steps, sources, draws, batches, widths)
        return latest
