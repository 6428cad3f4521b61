"""The stream of global batches: a pure function of the step, with no position of its own."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tokenloom.core.arrays import Indices
from tokenloom.core.errors import Error, OutOfRange, UsageError, quoted, whole_number
from tokenloom.loading import order, preferences
from tokenloom.loading.bans import Bans
from tokenloom.loading.batch import BatchLayout
from tokenloom.loading.corpus import Corpus
from tokenloom.loading.mix import Mix
from tokenloom.loading.options import LoaderOptions
from tokenloom.loading.order.lengths import Cutting, cuttings_for
from tokenloom.loading.order.schedule import Schedule, Stage, between
from tokenloom.loading.order.steps import Picks
from tokenloom.loading.packing.base import Spans
from tokenloom.loading.per_source import SourceSettings, grouped
from tokenloom.loading.phase import Phase, Run
from tokenloom.loading.ranks import Share
from tokenloom.loading.repeats import Repeats
from tokenloom.loading.sampler import Bookmark, Sampler
from tokenloom.loading.window import Window

_MAX_ROW = 1 << 62
_MAX_CELLS = 1 << 31


class NoRows(Error):
    """The packing leaves nothing of a source that has a weight."""


class History(NamedTuple):
    """What a run keeps from its start, though a new loader with its options would not choose it."""

    cuttings: Sequence[Cutting]
    order_version: int = order.VERSION


class BatchStream:
    """Wires the parts together. Each length has a `Phase`, which maps a step to sources and draws,
    a draw to a row, and a row to spans of tokens. A `Window` reads those, and they are finished.
    """

    def __init__(self, mix: Mix, options: LoaderOptions, history: History | None = None) -> None:
        self.mix, self.options, self.lengths = mix, options, options.lengths
        self.history = history or History(cuttings_for(self.lengths))
        self.longest = max(length for _, length in self.lengths)
        sources = mix._storages()
        self.corpus = corpus = Corpus(sources, options.columns(sources.values()))
        self.settings = settings = SourceSettings(corpus, options)
        preferences.refuse_unsuitable(corpus, settings, options)
        self.pad_id, self.bans = corpus.pad_id(options.pad_id), Bans(options.ban, corpus)

        stops = [*(step for step, _ in self.lengths[1:]), None]
        sampler = self._sampler(0, stops[0], {})
        weights = mix._stages or {0: self._sizes(sampler)}
        self.schedule = Schedule(options.global_batch_size, weights, corpus.names)
        run = Run(corpus, options, settings, self.schedule, self.pad_id, self.history.order_version)
        self.phases = [phase := Phase(run, 0, stops[0], sampler)]
        for stop in stops[1:]:
            first = phase.stop or 0
            # Rows that are too few for a batch at one length may fill one at the next.
            has_ended = phase.end is not None and phase.end + options.drop_last <= first
            if has_ended or (options.steps is not None and options.steps <= first):
                break
            phase = Phase(run, first, stop, self._sampler(first, stop, phase.bookmarks()))
            self.phases.append(phase)
        ends = [end for end in (phase.end, options.steps) if end is not None]
        self.length = min(ends, default=None)
        self.repeats = Repeats(self.phases, corpus.names, mix._max_epochs)
        self._beyond = self.repeats.first_step_beyond(self.length)
        if self._beyond is not None and self.length is not None:
            raise self.repeats.refusal(self._beyond, self.length)

    def with_history(self, history: History) -> "BatchStream":
        return self if history == self.history else BatchStream(self.mix, self.options, history)

    def phase_at(self, step: int) -> Phase:
        return self.phases[bisect_right(self.phases, step, key=lambda phase: phase.first) - 1]

    def next_break(self, step: int) -> int:
        """Return the first later step that cannot be read together with `step`."""
        ends = self.phase_at(step).next_break(step), self.bans.next_step(step), self._beyond
        return min(end for end in ends if end is not None and end > step)

    def rows_before(self, step: int) -> int:
        """Count the rows of the steps before `step`, without the padding after the last epoch."""
        padding = self.phase_at(step - 1).padding_rows(step) if step else 0
        return self.schedule.row_of(step) - padding

    def checked_step(self, step: object, *, may_be_end: bool = False) -> int:
        number = whole_number("step", step)
        skipped = sum(count for _, count in self.options.skip)
        if number < 0 or self.schedule.row_of(number + skipped) >= _MAX_ROW:
            raise OutOfRange(f"There is no step {number:,}: steps count from 0, up to 2^62 rows.")
        if self.length is not None and number >= self.length + may_be_end:
            raise OutOfRange(
                f"There is no step {number:,}: this loader has {self.length:,}, counted from 0. "
                "Raise epochs or steps, or leave both out."
            )
        return number

    def refuse_absent(self, first: int, stop: int | None) -> None:
        """Raise if one of these steps draws on a source that was left out of the mix."""
        for stage in self.schedule.stages[self.schedule.number_at(first) :]:
            if stop is not None and stage.first_step >= stop:
                break
            if absent := self._absent(stage):
                raise UsageError(
                    f"Step {max(first, stage.first_step):,} draws on {quoted(absent)}, but the mix "
                    f"has only {quoted(self.corpus.present)}. Correct the name in weights, add "
                    "the dataset, or load a state from after its last stage."
                )

    def locate(self, first: int, count: int, share: Share) -> tuple[Picks, Spans]:
        """Find the rows of `count` steps, up to `next_break`. Rows count on across steps."""
        picks, _, spans = self._located(first, count, share)
        return picks, spans

    def _located(self, first: int, count: int, share: Share) -> tuple[Picks, Indices, Spans]:
        """Also return each pick's row in its source."""
        self.refuse_absent(first, first + 1)
        phase = self.phase_at(first)
        picks = phase.pick(first, count, share)
        spans = phase.rows.spans(
            picks.source, rows := phase.shuffler.rows(picks.source, picks.draw)
        )
        return picks, rows, spans._replace(row=picks.place[spans.row])

    def read(self, first: int, count: int, share: Share, spent: Window | None = None) -> Window:
        phase, height = self.phase_at(first), share.height(self.schedule.at(first).size)
        if height * phase.rows.sequences * phase.seq_len >= _MAX_CELLS:
            raise UsageError(
                f"A rank's batch of {height:,} rows of {phase.seq_len:,} has 2^31 tokens or more. "
                "global_batch_size counts rows, not tokens."
            )
        if self._beyond is not None and first >= self._beyond:
            raise self.repeats.refusal(self._beyond, None)
        (picks, rows, spans), places = self._located(first, count, share), count * height
        if phase.rows.sequences > 1:
            spans, height = preferences.stack_sides(spans, height), 2 * height
        shift, pad_id = self.settings.shift, self.pad_id
        eraser = self.bans.eraser(first, spans, shift, pad_id)
        finish = phase.finishing.for_window(picks, rows, spans, places, eraser)
        widths = phase.finishing.read_widths(picks.widths)
        return Window(self.corpus, spans, height, widths, pad_id, shift, finish, spent)

    def read_ahead(self, first: int, count: int, share: Share) -> None:
        """Begin to fetch the tokens of these steps, in whole blocks if the shuffle has blocks."""
        if self._absent(self.schedule.at(first)):
            return
        phase = self.phase_at(first)
        if not len((picks := phase.pick(first, count, share)).draw):
            return
        if blocks := phase.shuffler.blocks_of(picks.source, picks.draw):
            sources, *rows = blocks
            ends = [phase.rows.spans(sources, numbers) for numbers in rows]
            if not all(len(spans.row) for spans in ends):
                return
            own = np.arange(len(sources))
            starts, stops = (s.start.take(np.searchsorted(s.row, own), mode="clip") for s in ends)
            stops = np.minimum(np.maximum(starts, stops) + self.longest, len(self.corpus.tokens))
        else:
            spans = phase.rows.spans(picks.source, phase.shuffler.rows(picks.source, picks.draw))
            starts, stops = spans.start, spans.start + spans.length
        for column in (self.corpus.tokens, *self.corpus.per_token.values()):
            column.read_ahead(starts, stops - starts)

    def layout(self) -> BatchLayout:
        """Describe each array of a batch."""
        first, *later = (phase.finishing.layout for phase in self.phases)
        return {
            key: array if all(own[key] == array for own in later) else array._replace(width=None)
            for key, array in first.items()
        }

    def _sampler(self, first: int, stop: int | None, bookmarks: Mapping[int, Bookmark]) -> Sampler:
        """Pack the sources for the length that begins at `first`."""
        corpus, stages = self.corpus, self.mix._stages or {0: dict.fromkeys(self.corpus.names, 1.0)}
        own = between(list(stages.items()), first, stop).values()
        drawn = [i for i, name in enumerate(corpus.names) if any(stage.get(name) for stage in own)]
        # A source need not fit a length at which it has no weight.
        sources = drawn if self.lengths[1:] else range(len(corpus.names))
        cutting = [own for own in self.history.cuttings if own.first_step <= first][-1]
        length = dict(self.lengths)[first], cutting
        sampler = Sampler(corpus, self.options, self.settings, length, sources, bookmarks)
        for source in drawn:
            if (storage := corpus.sources[source]) and not sampler.rows.counts[source]:
                raise NoRows(
                    f"{storage.location} ({storage.split}) gives no rows: nothing is left to "
                    f"predict of its {storage.num_tokens:,} tokens in {storage.documents:,} "
                    "documents. Add data, or choose a packing that drops less."
                )
        return sampler

    def _sizes(self, sampler: Sampler) -> dict[str, float]:
        """Return the weights with which all sources finish an epoch together."""
        rows, is_mixed = sampler.rows, len(grouped(self.settings.packings)) > 1
        return {
            name: rows.rows_per_epoch(source) if is_mixed else int(rows.counts[source])
            for source, name in enumerate(self.corpus.names)
        }

    def _absent(self, stage: Stage) -> list[str]:
        sources = stage.blend.interleave.sources
        return [self.corpus.names[s] for s in sources if not self.corpus.sources[s]]
