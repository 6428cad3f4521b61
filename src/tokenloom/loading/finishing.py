"""What happens to a batch after its tokens are read: objectives, bans, BOS and source ids."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tokenloom.core.arrays import Indices, Mask
from tokenloom.core.errors import UsageError, quoted
from tokenloom.core.hashing import Words
from tokenloom.loading.batch import ArrayLayout, Batch, BatchLayout, BatchTransform
from tokenloom.loading.corpus import Corpus
from tokenloom.loading.erasing import Eraser
from tokenloom.loading.options import LoaderOptions
from tokenloom.loading.order.steps import Picks
from tokenloom.loading.packing.base import Spans
from tokenloom.loading.per_source import SourceSettings, grouped
from tokenloom.loading.row_start import lacks_start, start_id, with_start
from tokenloom.loading.sampler import Sampler
from tokenloom.store.manifest import COLUMNS

Finish = Callable[[Batch, slice], Batch]
"""Takes a batch, and the slice of its rows in the window."""
_Keyed = Sequence[tuple[BatchTransform, Words]]
_ALL = slice(None)


class Finishing:
    """The finishing steps at one length."""

    def __init__(
        self,
        corpus: Corpus,
        options: LoaderOptions,
        settings: SourceSettings,
        sampler: Sampler,
        pad_id: int,
    ) -> None:
        self._corpus, self._sampler, self._pad_id = corpus, sampler, pad_id
        self._bos, self._has_source_ids = start_id(options.bos, corpus), options.source_ids
        self._bos_cells, width = options.bos_cells, sampler.seq_len - options.bos_cells
        groups = grouped(settings.objectives)
        self._objectives = [
            (objective._transforms(corpus.only(own), pad_id, options.seed, width), own)
            for objective, own in groups
        ]
        self._bans_last = np.array([objective._keeps_segments for objective, _ in groups])
        self._groups = np.zeros(len(corpus.names) + 1, np.int64)  # padding rows join group 0
        for number, (_, own) in enumerate(groups):
            self._groups[own] = number
        self._unaligned = {*corpus.per_document, *settings.objective._decoder_keys}
        self._more_read = max(0, *(objective._positions(width) - width for objective, _ in groups))
        self._is_fixed = settings.packing._fixed_width
        if not self._is_fixed and (self._more_read or settings.objective._decoder_keys):
            raise UsageError(
                f"tl.{type(settings.objective).__name__} makes rows of one width, so it cannot be "
                'bucketed. Pass packing="padded" or "concat".'
            )
        self.layout = self._layout(width)

    def advice(self) -> list[str]:
        """Return the objectives' warnings, each of them once."""
        given = (transform.advice for own, _ in self._objectives for transform in own)
        return list(dict.fromkeys(filter(None, given)))

    def read_widths(self, widths: Indices) -> Indices:
        """Return how wide the rows are read, for batches that are to have these widths."""
        return widths - self._bos_cells + self._more_read

    def for_window(
        self, picks: Picks, rows: Indices, spans: Spans, places: int, eraser: Eraser | None
    ) -> Finish | None:
        """Compute the keys of all rows of a window, and return what finishes its batches."""
        sampler, steps = self._sampler, list[Finish]()
        transforms = [own for own, _ in self._objectives]
        if sampler.varying or sampler.naming or any(transforms):
            epochs = sampler.shuffler.epochs(picks.source, picks.draw)

        def keyed(transforms: Sequence[BatchTransform], own: Mask | slice = _ALL) -> _Keyed:
            found = []
            for transform in transforms:
                keys = np.zeros(places * sampler.rows.sequences, np.uint64)
                keys[picks.place[own]] = transform.row_keys(picks.source, epochs, rows)[own]
                found.append(transform.for_window(keys, spans))
            return found

        sources = np.full(places, -1, np.int64)
        sources[picks.place] = picks.source
        groups = self._groups[sources]
        as_read = (
            places * sampler.rows.sequences // len(picks.widths),
            self.read_widths(picks.widths),
        )
        steps += [partial(_apply, keyed(sampler.varying))] if sampler.varying else []
        lacked = None
        if eraser and not self._bans_last.all():
            if self._bos is not None:
                lacked = np.zeros(places * sampler.rows.sequences, bool)
                steps.append(partial(_note_starts, lacked, self._bos))
            is_last = self._bans_last[groups]
            steps.append(eraser.only(~is_last).where_read(*as_read))
            eraser = eraser.only(is_last) if self._bans_last.any() else None
        if len(transforms) > 1:
            by_group = [keyed(own, groups[picks.place] == n) for n, own in enumerate(transforms)]
            steps.append(partial(_apply_by_group, by_group, groups))
        elif transforms[0]:
            steps.append(partial(_apply, keyed(transforms[0])))
        steps += [partial(self._add_bos, lacked)] if self._bos is not None else []
        if eraser:
            has_moved = any(transforms) or self._bos is not None
            steps.append(eraser.where_moved if has_moved else eraser.where_read(*as_read))
        steps += [partial(_apply, keyed(sampler.naming))] if sampler.naming else []
        steps += [partial(self._add_source_ids, sources)] if self._has_source_ids else []
        return partial(_in_turn, steps) if steps else None

    def _add_bos(self, lacked: Mask | None, batch: Batch, part: slice) -> Batch:
        assert self._bos is not None
        own = None if lacked is None else lacked[part]
        return with_start(batch, self._bos, self._pad_id, self._unaligned, own)

    def _add_source_ids(self, sources: Indices, batch: Batch, part: slice) -> Batch:
        sides = self._sampler.rows.sequences
        batch["source_ids"] = sources[part.start // sides : part.stop // sides].astype(np.int32)
        return batch

    def _layout(self, seq_len: int) -> BatchLayout:
        width = seq_len if self._is_fixed else None
        keys = "input_ids", "targets", "position_ids", "segment_ids"
        layout = dict.fromkeys(keys, ArrayLayout("int32", width))
        for name, size in self._corpus.widths.items():
            info = COLUMNS[name]
            layout[name] = ArrayLayout(info.dtype, width if info.per == "token" else size, info.per)
        layout = _layout_after(self._sampler.varying, layout)
        layout, *others = (_layout_after(own, layout) for own, _ in self._objectives)
        for other, (_, sources) in zip(others, self._objectives[1:], strict=True):
            if keys_apart := sorted({key for key, _ in other.items() ^ layout.items()}):
                names = [self._corpus.names[own[0]] for own in (self._objectives[0][1], sources)]
                raise UsageError(
                    f"The objectives of {quoted(names)} cannot share a batch, since they differ in "
                    f"{quoted(keys_apart)}. Give them the same arrays, or a loader each."
                )
        for key, array in layout.items():
            if array.width and key not in self._unaligned:
                layout[key] = array._replace(width=array.width + self._bos_cells)
        layout = _layout_after(self._sampler.naming, layout)
        return layout | (
            {"source_ids": ArrayLayout("int32", 1, "row")} if self._has_source_ids else {}
        )


def _layout_after(transforms: Sequence[BatchTransform], layout: BatchLayout) -> BatchLayout:
    for transform in transforms:
        layout = transform.layout(layout)
    return layout


def _in_turn(steps: Sequence[Finish], batch: Batch, part: slice) -> Batch:
    for step in steps:
        batch = step(batch, part)
    return batch


def _note_starts(lacked: Mask, bos: int, batch: Batch, part: slice) -> Batch:
    lacked[part] = lacks_start(batch, bos)
    return batch


def _apply(keyed: _Keyed, batch: Batch, part: slice | Indices) -> Batch:
    for transform, keys in keyed:
        batch = transform.apply(batch, keys[part])
    return batch


def _apply_by_group(keyed: Sequence[_Keyed], groups: Indices, batch: Batch, part: slice) -> Batch:
    """Give each row the transforms of its own group."""
    own = groups[part]
    if (own == own[0]).all():
        return _apply(keyed[own[0]], batch, part)
    made = {} if all(keyed) else batch  # the rows of a group without transforms stay as they are
    for group, transforms in enumerate(keyed):
        if transforms and len(rows := np.flatnonzero(own == group)):
            done = _apply(transforms, {k: v[rows] for k, v in batch.items()}, part.start + rows)
            for key, array in done.items():
                if key not in made:
                    made[key] = np.empty((len(own), *array.shape[1:]), array.dtype)
                made[key][rows] = array
    return made
