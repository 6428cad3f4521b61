"""The stream of global batches: a pure function of the step, with no position of its own."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from tokenloom.core.errors import Error, OutOfRange, UsageError, quoted, whole_number
from tokenloom.loading import preferences
from tokenloom.loading.batch import ArrayLayout, Batch, BatchLayout
from tokenloom.loading.corpus import Corpus
from tokenloom.loading.mix import Mix
from tokenloom.loading.options import LoaderOptions
from tokenloom.loading.order import SHUFFLES
from tokenloom.loading.order.schedule import Schedule, Stage
from tokenloom.loading.order.steps import Picks, StepOrder
from tokenloom.loading.packing import packing_for
from tokenloom.loading.packing.base import Spans
from tokenloom.loading.ranks import Share
from tokenloom.loading.window import Window
from tokenloom.store.manifest import COLUMNS

_MAX_ROW = 1 << 62
_MAX_CELLS = 1 << 31


class NoRows(Error):
    """The packing leaves nothing of a source that has a weight."""


class BatchStream:
    """Wires the parts together. `order` maps a step to sources and draws, `shuffler` a draw to a
    row, and `rows` a row to spans of tokens. A `Window` reads those, and transforms finish them.
    """

    def __init__(self, mix: Mix, options: LoaderOptions) -> None:
        self.seq_len, seed, objective = options.seq_len, options.seed, options.objective
        sources = mix._storages()
        self.corpus = corpus = Corpus(sources, options.columns(sources.values()))
        self.packing = packing = packing_for(corpus, options.packing)
        preferences.refuse_unsuitable(corpus, packing, options)
        self.pad_id = corpus.pad_id(options.pad_id)
        # A packing without epochs gets its randomness from the full shuffle.
        shuffle = options.shuffle if packing._has_epochs else SHUFFLES["full"]
        self.options = replace(options, packing=packing, shuffle=shuffle, pad_id=self.pad_id)

        packed = packing._rows(corpus, self.seq_len, objective._shift, shuffle)
        packed, naming = preferences.adapt_rows(packed, corpus, packing, self.seq_len)
        self.rows, self._transforms = options.expand(packed, corpus)
        self._transforms += objective._transforms(corpus, self.pad_id, seed) + naming
        self._refuse_empty(mix._stages or {0: dict.fromkeys(corpus.names, 1.0)})

        by_size = {0: dict(zip(corpus.names, self.rows.counts.tolist(), strict=True))}
        self.schedule = Schedule(options.global_batch_size, mix._stages or by_size, corpus.names)
        self.shuffler = shuffle._shuffler(corpus, self.rows.counts, seed)
        total = self._total_rows()
        in_turn = StepOrder(self.schedule, self.seq_len, seed, total)
        self.order = packing._order(in_turn, corpus, self.rows, self.shuffler)
        last = None if total is None else self.schedule.step_of(total - 1) + 1
        self.length = min((end for end in (last, options.steps) if end is not None), default=None)

    def checked_step(self, step: object, *, may_be_end: bool = False) -> int:
        number = whole_number("step", step)
        if number < 0 or self.schedule.row_of(number) >= _MAX_ROW:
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
        """Find the rows of `count` steps, up to `order.next_break`. Rows count on across steps."""
        self.refuse_absent(first, first + 1)
        picks = self._pick(first, count, share)
        spans = self.rows.spans(picks.source, self.shuffler.rows(picks.source, picks.draw))
        return picks, spans._replace(row=picks.place[spans.row])

    def read(self, first: int, count: int, share: Share, spent: Window | None = None) -> Window:
        height = share.height(self.schedule.at(first).size)
        if height * self.rows.sequences * self.seq_len >= _MAX_CELLS:
            raise UsageError(
                f"A rank's batch of {height:,} rows of {self.seq_len:,} has 2^31 tokens or more. "
                "global_batch_size counts rows, not tokens."
            )
        picks, spans = self.locate(first, count, share)
        if self.rows.sequences > 1:
            spans, height = preferences.stack_sides(spans, height), 2 * height
        finish = self._finisher(picks, count * height) if self._transforms else None
        shift = self.options.objective._shift
        return Window(self.corpus, spans, height, picks.widths, self.pad_id, shift, finish, spent)

    def read_ahead(self, first: int, count: int, share: Share) -> None:
        """Begin to fetch the tokens of these steps, in whole blocks if the shuffle has blocks."""
        if self._absent(self.schedule.at(first)):
            return
        picks = self._pick(first, count, share)
        if not len(picks.draw):
            return
        if blocks := self.shuffler.blocks_of(picks.source, picks.draw):
            sources, *rows = blocks
            ends = [self.rows.spans(sources, numbers) for numbers in rows]
            starts, stops = (s.start[np.searchsorted(s.row, np.arange(len(sources)))] for s in ends)
            stops = np.minimum(np.maximum(starts, stops) + self.seq_len, len(self.corpus.tokens))
        else:
            spans = self.rows.spans(picks.source, self.shuffler.rows(picks.source, picks.draw))
            starts, stops = spans.start, spans.start + spans.length
        for column in (self.corpus.tokens, *self.corpus.per_token.values()):
            column.read_ahead(starts, stops - starts)

    def layout(self) -> BatchLayout:
        """Describe each array of a batch."""
        width = self.seq_len if self.packing._fixed_width else None
        keys = "input_ids", "targets", "position_ids", "segment_ids"
        layout = dict.fromkeys(keys, ArrayLayout("int32", width))
        for name, size in self.corpus.widths.items():
            info = COLUMNS[name]
            layout[name] = ArrayLayout(info.dtype, width if info.per == "token" else size, info.per)
        for transform in self._transforms:
            layout = transform.layout(layout)
        return layout

    def _pick(self, first: int, count: int, share: Share) -> Picks:
        return self.order.pick(first, count, share.slots(self.schedule.at(first).size))

    def _finisher(self, picks: Picks, places: int) -> Callable[[Batch, slice], Batch]:
        """Compute the transforms' keys for a whole window, and return what applies them."""
        rows = self.shuffler.rows(picks.source, picks.draw)
        epochs = picks.draw // self.rows.counts[picks.source]
        keyed = [(transform, np.zeros(places, np.uint64)) for transform in self._transforms]
        for transform, keys in keyed:
            keys[picks.place] = transform.row_keys(picks.source, epochs, rows)

        def finish(batch: Batch, part: slice) -> Batch:
            for transform, keys in keyed:
                batch = transform.apply(batch, keys[part])
            return batch

        return finish

    def _absent(self, stage: Stage) -> list[str]:
        sources = stage.blend.interleave.sources
        return [self.corpus.names[s] for s in sources if not self.corpus.sources[s]]

    def _refuse_empty(self, stages: Mapping[int, Mapping[str, float]]) -> None:
        for name, count in zip(self.corpus.names, self.rows.counts, strict=True):
            storage = self.corpus.present.get(name)
            if storage and not count and any(stage.get(name) for stage in stages.values()):
                raise NoRows(
                    f"{storage.location} ({storage.split}) gives no rows: nothing is left to "
                    f"predict of its {storage.num_tokens:,} tokens in {storage.documents:,} "
                    "documents. Add data, or choose a packing that drops less."
                )

    def _total_rows(self) -> int | None:
        if self.options.epochs is None:
            return None
        if len(self.corpus.names) > 1:
            raise UsageError("Each source of a mix has epochs of its own. Pass steps instead.")
        if not self.packing._has_epochs:
            raise UsageError("Random windows have no epochs. Pass steps instead.")
        total = self.options.epochs * int(self.rows.counts[0])
        if not self.options.drop_last:
            return total
        if not (in_full_batches := self.schedule.row_of(self.schedule.step_of(total))):
            raise UsageError(
                f"drop_last=True leaves no batch: there are only {total:,} rows. "
                "Leave it out, or lower global_batch_size."
            )
        return in_full_batches
