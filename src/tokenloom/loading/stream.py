"""The stream of global batches: a pure function of the step, with no position of its own."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tokenloom.core.arrays import Indices
from tokenloom.core.errors import Error, OutOfRange, UsageError, one_of, quoted, whole_number
from tokenloom.core.hashing import draw, key_of
from tokenloom.loading.blocks import Blocks, BlockShuffle
from tokenloom.loading.bucketing import BucketedOrder
from tokenloom.loading.corpus import Corpus
from tokenloom.loading.features import FeatureTokens, PerSpace
from tokenloom.loading.mix import Mix
from tokenloom.loading.objectives import Causal, Holes, Objective
from tokenloom.loading.order import Order, Picks, Shuffle
from tokenloom.loading.packing import choose_packing
from tokenloom.loading.packing.documents import Bucketed
from tokenloom.loading.packing.rows import Packing, Spans
from tokenloom.loading.ranks import Share
from tokenloom.loading.schedule import Schedule, Stage
from tokenloom.loading.window import Batch, Window
from tokenloom.store.dataset import Dataset, storage_of
from tokenloom.store.manifest import COLUMNS

DEFAULT_NAME = "default"
_MAX_ROW = 1 << 62
_MAX_CELLS = 1 << 31


class BatchStream:
    """It checks the options of `Loader` that all ranks share, and wires the parts together."""

    def __init__(
        self,
        data: Dataset | Mix,
        *,
        seq_len: int,
        global_batch_size: int | Mapping[int, int],
        seed: int,
        epochs: int | None,
        steps: int | None,
        drop_last: bool,
        shuffle: str | BlockShuffle,
        packing: str | Packing | None,
        objective: Objective | None,
        features: FeatureTokens | bool,
        pad_id: int | None,
    ) -> None:
        if not isinstance(data, Dataset | Mix):
            raise UsageError(
                f"A loader takes a dataset or a mix, not a {type(data).__name__}. "
                "Pass tl.open(path), or tl.Mix({name: dataset})."
            )
        if objective is not None and not isinstance(objective, Objective):
            raise UsageError(
                f"objective must be tl.Causal(), tl.Masked() or tl.Holes(), not {objective!r}."
            )
        if not isinstance(features, FeatureTokens | bool):
            raise UsageError(
                f"features must be True, False or tl.FeatureTokens(), not {features!r}."
            )
        self.features = features
        mix = data if isinstance(data, Mix) else Mix({DEFAULT_NAME: data})
        self.objective = objective or Causal()
        self.seq_len = whole_number("seq_len", seq_len, minimum=1)
        self.seed = whole_number("seed", seed)
        self.corpus = _corpus(mix, bool(features))
        self.packing = choose_packing(packing, self.corpus)
        if not isinstance(shuffle, BlockShuffle):
            named = one_of("shuffle", shuffle, ("full", "block", "none"))
            shuffle = BlockShuffle() if named == "block" else named
        self.shuffle = shuffle if self.packing._has_epochs else "full"  # it makes windows random
        blocks = self.shuffle if isinstance(self.shuffle, BlockShuffle) else None
        self.pad_id = self._pad_id(pad_id)
        if "features" in self.corpus.columns and not self.packing._one_document:
            raise UsageError(
                "This data has features, which need one document in each row. "
                'Pass packing="padded" or "bucketed", or features=False.'
            )
        self.rows = self.packing._rows(self.corpus, self.seq_len, self.objective._shift, blocks)
        if isinstance(features, FeatureTokens):
            self.rows = PerSpace(self.rows, self.corpus, features)
        self._hiding = None
        if not isinstance(self.objective, Causal):
            from tokenloom.loading.hiding import Hiding

            self._hiding = Hiding(self.objective, self.corpus.tokenizer, self.pad_id)
        names = self.corpus.names
        by_size = {0: dict(zip(names, self.rows.counts.tolist(), strict=True))}
        self._refuse_empty(mix._stages or {0: dict.fromkeys(names, 1.0)})
        self.schedule = Schedule(global_batch_size, mix._stages or by_size, names)
        self.shuffler = Shuffle(names, self.rows.counts, self.seed, enabled=self.shuffle != "none")
        if blocks:
            tokens = np.diff(self.corpus.token_bases).tolist()
            self.shuffler = Blocks(names, self.rows.counts, self.seed, blocks, tokens)
        total = self._total_rows(epochs, drop_last)
        self.epochs, self.drop_last = epochs and int(epochs), bool(drop_last)
        basis = self.schedule, self.seq_len, self.seed, total
        self.order = Order(*basis)
        if isinstance(self.packing, Bucketed):
            if absent := sorted(set(names) - self.corpus.present.keys()):
                raise UsageError(
                    f"Bucketing needs the lengths in {quoted(absent)} to tell which rows earlier "
                    "steps used. Keep it among the mix's sources, with no weight from then on."
                )
            self.order = BucketedOrder(*basis, self.packing, self.shuffler, self._lengths)
        ends = [] if total is None else [self.schedule.step_of(total - 1) + 1]
        ends += [] if steps is None else [whole_number("steps", steps, minimum=0)]
        self.length = min(ends, default=None)

    def checked_step(self, step: Any, *, may_be_end: bool = False) -> int:
        number = whole_number("step", step)
        if number < 0 or self.schedule.row_of(number) >= _MAX_ROW:
            raise OutOfRange(f"There is no step {number:,}: steps count from 0, up to 2^62 rows.")
        if self.length is not None and number >= self.length + may_be_end:
            raise OutOfRange(
                f"There is no step {number:,}: this loader has {self.length:,}, counted from 0. "
                "Raise epochs or steps, or leave both out."
            )
        return number

    def absent(self, stage: Stage) -> list[str]:
        sources = stage.blend.interleave.sources
        return [self.corpus.names[s] for s in sources if not self.corpus.sources[s]]

    def refuse_absent(self, first: int, stop: int | None) -> None:
        """Raise if one of these steps draws on a source that was left out of the mix."""
        for stage in self.schedule.stages[self.schedule.number_at(first) :]:
            if stop is not None and stage.first_step >= stop:
                break
            if absent := self.absent(stage):
                raise UsageError(
                    f"Step {max(first, stage.first_step):,} draws on {quoted(absent)}, but the mix "
                    f"has only {quoted(self.corpus.present)}. Correct the name in weights, add "
                    "the dataset, or load a state from after its last stage."
                )

    def locate(self, first: int, count: int, share: Share) -> tuple[Picks, Spans]:
        """The rows of `count` steps within one stretch. `Spans.row` counts through their slices."""
        self.refuse_absent(first, first + 1)
        picks = self.order.pick(first, count, share.slots(self.schedule.at(first).size))
        spans = self.rows.spans(picks.source, self.shuffler.rows(picks.source, picks.draw))
        return picks, spans._replace(row=picks.place[spans.row])

    def read(self, first: int, count: int, share: Share, spent: Window | None = None) -> Window:
        height = share.height(self.schedule.at(first).size)
        if height * self.seq_len >= _MAX_CELLS:
            raise UsageError(
                f"A rank's batch of {height:,} rows of {self.seq_len:,} has 2^31 tokens or more. "
                "global_batch_size counts rows, not tokens."
            )
        picks, spans = self.locate(first, count, share)
        shift, finish = self.objective._shift, self._finishing(picks, count * height)
        return Window(self.corpus, spans, height, picks.widths, self.pad_id, shift, finish, spent)

    @property
    def reads_ahead(self) -> bool:
        """A system reads a local file ahead by itself, if that is read in order."""
        in_order = self.shuffle == "none" and self.corpus.tokens.is_remote
        return in_order or isinstance(self.shuffler, Blocks)

    def read_ahead(self, first: int, count: int, share: Share) -> None:
        """Begin to fetch the tokens of these steps, in whole blocks if there are blocks."""
        if self.absent(self.schedule.at(first)):
            return
        picks, spans = self.locate(first, count, share)
        starts, stops = spans.start, spans.start + spans.length
        if isinstance(self.shuffler, Blocks) and len(starts):
            sources, *rows = self.shuffler.around(picks.source, picks.draw)
            ends = [self.rows.spans(sources, numbers) for numbers in rows]
            starts, stops = (s.start[np.searchsorted(s.row, np.arange(len(sources)))] for s in ends)
            stops = np.minimum(np.maximum(starts, stops) + self.seq_len, len(self.corpus.tokens))
        for name, column in {"tokens": self.corpus.tokens, **self.corpus.columns}.items():
            if name != "features" and len(starts):
                column.read_ahead(starts, stops - starts)

    def layout(self) -> dict[str, tuple[str, int | None]]:
        """Each key of a batch, with its type and its width. None is a width that varies."""
        width = None if isinstance(self.packing, Bucketed) else self.seq_len
        keys = ["input_ids", "targets", "position_ids", "segment_ids"]
        keys += ["hole_lengths"] * isinstance(self.objective, Holes)
        layout = dict.fromkeys(keys, ("int32", width))
        for name, size in self.corpus.widths.items():
            layout[name] = COLUMNS[name].dtype, size if name == "features" else width
        if isinstance(self.features, FeatureTokens):
            layout["features"] = "int32", self.features.length
        return layout

    def _finishing(self, picks: Picks, places: int) -> Callable[[Batch, slice], Batch] | None:
        """What is random in a row is keyed by the seed, its source, its epoch and its number."""
        hiding, per_space = self._hiding, self.rows if isinstance(self.rows, PerSpace) else None
        if not (hiding or per_space):
            return None
        rows = self.shuffler.rows(picks.source, picks.draw)
        keys, spaces = np.zeros(places, np.uint64), np.full(places, -1)
        if hiding:
            own = [key_of("objective", self.seed, name) for name in self.corpus.names]
            epochs = picks.draw // self.rows.counts[picks.source] * (not hiding.options.fixed)
            keys[picks.place] = draw(draw(np.array(own, np.uint64)[picks.source], epochs), rows)
        if per_space:
            spaces[picks.place] = per_space.spaces(picks.source, rows)

        def finish(batch: Batch, part: slice) -> Batch:
            if per_space:
                batch["features"] = per_space.tokens(batch["features"], spaces[part])
            return hiding(batch, keys[part]) if hiding else batch

        return finish

    def _lengths(self, sources: Indices, draws: Indices) -> Indices:
        return self.rows.spans(sources, self.shuffler.rows(sources, draws)).length

    def _pad_id(self, pad_id: int | None) -> int:
        if pad_id is None:
            return self.corpus.pad_id()
        limit = self.corpus.tokenizer.vocab_size if self.corpus.tokenizer else 1 << 31
        if (pad_id := whole_number("pad_id", pad_id, minimum=0)) >= limit:
            raise UsageError(
                f"pad_id={pad_id} is not one of the {limit:,} ids. Any id will do, since padding "
                "has no loss: leave pad_id out."
            )
        return pad_id

    def _refuse_empty(self, stages: Mapping[int, Mapping[str, float]]) -> None:
        for name, count in zip(self.corpus.names, self.rows.counts, strict=True):
            storage = self.corpus.present.get(name)
            if storage and not count and any(stage.get(name) for stage in stages.values()):
                raise Error(
                    f"{storage.location} ({storage.split}) gives no rows: nothing is left to predict "
                    f"of its {storage.num_tokens:,} tokens in {storage.documents:,} documents. Add "
                    "data, or choose a packing that drops less."
                )

    def _total_rows(self, epochs: int | None, drop_last: bool) -> int | None:
        if epochs is None:
            return None
        epochs = whole_number("epochs", epochs, minimum=1)
        if len(self.corpus.names) > 1:
            raise UsageError("Each source of a mix has epochs of its own. Pass steps instead.")
        if not self.packing._has_epochs:
            raise UsageError("Random windows have no epochs. Pass steps instead.")
        total = epochs * int(self.rows.counts[0])
        if drop_last and not (total := self.schedule.row_of(self.schedule.step_of(total))):
            raise UsageError(
                f"drop_last=True leaves no batch: there are only {epochs * self.rows.counts[0]:,} "
                "rows. Leave it out, or lower global_batch_size."
            )
        return total


def _corpus(mix: Mix, features: bool) -> Corpus:
    stages = (mix._stages or {}).values()
    names = {*mix._sources, *(name for stage in stages for name in stage if stage[name])}
    at_hand = {name: storage_of(dataset) for name, dataset in mix._sources.items()}
    return Corpus({name: at_hand.get(name) for name in sorted(names)}, features=features)
