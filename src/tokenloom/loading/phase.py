"""A phase: the steps that have one length. Its order counts turns and draws from 0."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tokenloom.core.arrays import Indices
from tokenloom.core.errors import UsageError
from tokenloom.loading.corpus import Corpus
from tokenloom.loading.finishing import Finishing
from tokenloom.loading.options import LoaderOptions
from tokenloom.loading.order.schedule import Schedule, between
from tokenloom.loading.order.skips import Turns
from tokenloom.loading.order.steps import Picks, StepOrder
from tokenloom.loading.per_source import SourceSettings
from tokenloom.loading.ranks import Share
from tokenloom.loading.sampler import Bookmark, Sampler

_CHUNK = 1 << 18


class Run(NamedTuple):
    """What the phases of a run have in common."""

    corpus: Corpus
    options: LoaderOptions
    settings: SourceSettings
    schedule: Schedule
    pad_id: int
    order_version: int


class Phase:
    def __init__(self, run: Run, first: int, stop: int | None, sampler: Sampler) -> None:
        corpus, options, settings, schedule, pad_id, version = run
        self.first, self.stop, self.sampler, self.seq_len = first, stop, sampler, sampler.seq_len
        self.rows, self.shuffler = sampler.rows, sampler.shuffler
        self.finishing = Finishing(corpus, options, settings, sampler, pad_id)
        skips = [(s, n) for s, n in options.skip if first <= s and (stop is None or s < stop)]
        self._turns = turns = Turns(first, skips)
        sizes = {turns.before(s): n for s, n in between(schedule.sizes, first, stop).items()}
        weights = {turns.before(s): w for s, w in between(schedule.weights, first, stop).items()}
        self._schedule = own = Schedule(sizes, weights, corpus.names)
        total = self._total_rows(run)
        in_turn = StepOrder(own, self.seq_len, options.seed, total)
        self._order = settings.packing._order(
            in_turn, corpus, sampler.widths, self.shuffler, version
        )
        self.end = None
        """The step at which the last epoch has ended, if this length went on for ever."""
        if total is not None:
            end = own.step_of(total - 1) + 1 if total else 0
            self.end = int(turns.steps_of(np.array([end]))[0][0])

    def pick(self, first: int, count: int, share: Share) -> Picks:
        """Pick a rank's rows of `count` steps, which must not cross `next_break`."""
        turn = self._turns.of(first)
        return self._order.pick(turn, count, share.slots(self._schedule.at(turn).size))

    def next_break(self, step: int) -> int:
        turn = self._turns.of(step)
        ends = step + self._order.next_break(turn) - turn, self._turns.next_skip(step), self.stop
        return min(end for end in ends if end is not None)

    def bookmarks(self) -> dict[int, Bookmark]:
        assert self.stop is not None
        return self.sampler.bookmarks(self._order.backlog_before(self._turns.before(self.stop)))

    def padding_rows(self, stop: int) -> int:
        """Count the rows after the last epoch in the steps before `stop`."""
        turns = self._turns.before(stop)
        return self._schedule.row_of(turns) - self._order.horizon(turns)

    def planned(self, stop: int) -> Indices:
        """Count each source's rows before `stop`, skipped ones too, as if no window were sorted."""
        return self._schedule.taken(self._order.horizon(self._turns.before(stop)))

    def given(self, stop: int) -> tuple[Indices, Indices]:
        """Count each source's rows that are delivered before `stop`, and those that are skipped."""
        before = self._order.given_before
        taken = before(self._turns.before(stop))
        runs = (before(run.stop) - before(run.start) for run in self._turns.skipped(stop))
        skipped = sum(runs, np.zeros_like(taken))
        return taken - skipped, skipped

    def steps_of(self, source: int, rows: list[range], steps: range) -> set[int]:
        """Invert the shuffle and the mix, for some steps of this phase."""
        order, found = self._order, set()
        turns = range(self._turns.of(steps.start), self._turns.before(steps.stop))
        for stage in self._schedule.stages:
            part = range(
                max(turns.start, stage.first_step), min(turns.stop, order.last_step(stage) + 1)
            )
            if part and source in stage.blend.interleave.sources:
                for draws in self._draws(source, rows, order.draws_within(source, part)):
                    hits = np.unique(order.steps_of(stage, source, draws))
                    own, given = self._turns.steps_of(
                        hits[(part.start <= hits) & (hits < part.stop)]
                    )
                    found.update(own[given].tolist())
        return found

    def _draws(self, source: int, rows: list[range], within: range) -> Iterator[Indices]:
        """Yield the source's draws in `within` that give one of `rows`."""
        if not within:
            return
        shuffler = self.shuffler
        epochs = range(
            shuffler.epoch_of(source, within[0]), shuffler.epoch_of(source, within[-1]) + 1
        )
        if len(within) < len(epochs) * sum(map(len, rows)):  # a huge document, and few steps
            edges = np.array([(run.start, run.stop) for run in rows]).ravel()
            for draws in _chunks(within):
                given = shuffler.rows(np.full_like(draws, source), draws)
                yield draws[np.searchsorted(edges, given, "right") % 2 == 1]
            return
        for run in rows:
            for numbers in _chunks(range(len(epochs) * len(run))):
                epoch, row = np.divmod(numbers, len(run))
                draws = shuffler.draws(source, epochs.start + epoch, run.start + row)
                yield draws[(within.start <= draws) & (draws < within.stop)]

    def _total_rows(self, run: Run) -> int | None:
        if run.options.epochs is None:
            return None
        if len(run.corpus.names) > 1:
            raise UsageError("Each source of a mix has epochs of its own. Pass steps instead.")
        if not run.settings.has_epochs:
            raise UsageError("Random windows have no epochs. Pass steps instead.")
        total = self.shuffler.first_draw(0, run.options.epochs)
        if not run.options.drop_last:
            return total
        in_full_batches = self._schedule.row_of(self._schedule.step_of(total))
        if not (in_full_batches or self.first):
            raise UsageError(
                f"drop_last=True leaves no batch: there are only {total:,} rows. "
                "Leave it out, or lower global_batch_size."
            )
        return in_full_batches


def _chunks(numbers: range) -> Iterator[Indices]:
    return (np.arange(low, min(low + _CHUNK, numbers.stop)) for low in numbers[::_CHUNK])
