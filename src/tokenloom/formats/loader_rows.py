"""A loader's rows as a conversion, for trainers that read only files.

A batch has inputs and shifted targets, and a file has one run of tokens that the trainer shifts.
So the last target of a row is added to its inputs. Where a packing keeps documents apart, the last
target of each document is added: trainers give no loss to a document's first position, so a target
that shared that position would be lost.

A row that bans have emptied becomes one token of padding, so that later rows keep their steps.
"""

import secrets
from bisect import bisect_right
from collections.abc import Collection, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import to_offsets
from tokenloom.core.errors import UsageError, warn
from tokenloom.core.spelling import option
from tokenloom.formats.conversion import BLOCK, Conversion, first_misfit, misfit
from tokenloom.formats.convert_options import ConvertOptions
from tokenloom.formats.table import FORMATS, WRITERS
from tokenloom.loading.batch import IGNORE, Batch
from tokenloom.loading.feed import Feed
from tokenloom.loading.packing.windows import Concat, RandomWindows
from tokenloom.loading.ranks import Share
from tokenloom.store.id_writer import TokenBlock

_ALWAYS = {"input_ids", "targets", "position_ids", "segment_ids"}


class LoaderConversion(Conversion):
    """The rows that iterating the loader would give, without padding. The loader does not move."""

    has_short_rows = True

    def __init__(self, feed: Feed, options: ConvertOptions, out: Path) -> None:
        super().__init__(options, out)
        if feed.preferences:
            raise UsageError(
                f"This loader gives {feed.preferences}, and a file of rows cannot tell a good "
                "answer from a bad one. Train from the loader itself."
            )
        if feed.has_decoder:
            raise UsageError(
                "This loader's targets are a decoder's, and a file of rows has one label for each "
                "input. Train from the loader itself."
            )
        if feed.length is None:
            raise UsageError("This loader is endless, and a file is not. Give it epochs or steps.")
        self._feed, self._steps = feed, range(feed.first_step(), feed.length)
        self._is_stream = all(isinstance(own, Concat | RandomWindows) for own in feed.packings)
        self.has_packed_rows = not feed.one_document_per_row
        self._keeps_labels = "labels" in FORMATS[WRITERS[options.to]].keeps
        self._refuse_unfit()
        self.location, self.row, self.pad_id = "The loader", feed.seq_len + 1, feed.pad_id
        self.columns, self.tokenizer = sorted(feed.layout.keys() - _ALWAYS), feed.tokenizer
        self.count, self.tokens = self._rows_before(feed.length), 0
        self.identity = secrets.token_hex(16)  # a state knows other tools' files only by samples
        if start := self._steps.start:
            warn(
                f"The loader is at step {start:,}, so the rows begin there. For all of them, call "
                "loader.seek(0) first.",
                stacklevel=4,
            )

    def _refuse_unfit(self) -> None:
        feed, options = self._feed, self.options
        if options.seq_len is not None or options.shuffle or options.seed:
            raise UsageError(
                f"A loader has its own rows and order. Give {option('seq_len')}, "
                f"{option('shuffle')} and {option('seed')} to tl.Loader, and not to convert."
            )
        if feed.share.world_size > 1:
            raise UsageError(
                f"This loader gives only the rows of rank {feed.share.rank} of "
                f"{feed.share.world_size}, and a trainer divides a file among its ranks again. "
                "Convert a loader with rank=0, world_size=1, in one process."
            )
        if not self._steps:
            raise UsageError(
                f"This loader is at step {feed.length:,}, which is its end. Call loader.seek(0), "
                "or give it more steps."
            )
        unfit = {
            "labels of an objective that hides tokens": not feed.causal,
            "loss mask": "weights" in feed.layout,
            "borders of documents that are packed apart": self.has_packed_rows > self._is_stream,
            "schedule of lengths": len(feed.widths) > 1,
            "bans, whose padding has no loss": feed.has_bans,
            "bos, which has no target": feed.has_bos,
        }
        lacking = next((name for name, found in unfit.items() if found), None)
        if lacking and not self._keeps_labels:
            raise self._refusal(lacking)

    def _refusal(self, lacking: str) -> UsageError:
        return UsageError(
            f"A trainer that reads {option('to', self.options.to)} would not get this loader's "
            f"{lacking}. Pass {option('to', 'parquet')}."
        )

    def blocks(
        self,
        max_id: int,
        first: int = 0,
        stop: int | None = None,
        *,
        columns: Collection[str] = (),
        fill: bool = False,
        cut: bool = False,
        longest: int | None = None,
    ) -> Iterator[TokenBlock]:
        for block in _gathered(self._rows(first, self.count if stop is None else stop, columns)):
            if block.ids.max() > max_id:
                at = first_misfit(block.ids, max_id)
                row = first + int(np.searchsorted(np.cumsum(block.lengths), at, "right"))
                step = self._step_of(row)
                raise misfit(f"{self.location}, step {step:,}", block.ids[at], max_id)
            filled = self._filled(block, max_id) if fill else block
            self.tokens += len(block.ids)
            self.padding += len(filled.ids) - len(block.ids)
            first += len(block.lengths)
            yield filled

    def _all_ids(self) -> Iterator[NDArray[Any]]:
        yield np.array([self.pad_id])
        yield from (block.ids for block in self._rows(0, self.count, ()))

    def _rows_before(self, step: int) -> int:
        return self._feed.rows_before(step) - self._feed.rows_before(self._steps.start)

    def _step_of(self, row: int) -> int:
        return self._steps[bisect_right(self._steps, row, key=self._rows_before) - 1]

    def _rows(self, first: int, stop: int, columns: Collection[str]) -> Iterator[TokenBlock]:
        """Yield a block for each step. Only the last step can have padding rows, which go."""
        stop, step = min(stop, self.count), self._step_of(first)
        at = self._rows_before(step)
        with closing(self._feed.read_from(step, Share())) as batches:
            for after, batch in enumerate(batches, step + 1):
                is_empty = ~batch["segment_ids"].any(axis=1)
                rows = np.sort(np.argsort(is_empty, kind="stable")[: self._rows_before(after) - at])
                if len(wanted := rows[max(first - at, 0) : stop - at]) < len(batch["input_ids"]):
                    batch = {key: values[wanted] for key, values in batch.items()}
                yield self._unshifted(batch, columns)
                if (at := at + len(rows)) >= stop:
                    return

    def _unshifted(self, batch: Batch, names: Collection[str]) -> TokenBlock:
        segments = batch["segment_ids"]
        real = segments > 0
        if not (self._keeps_labels or _predicts_next_inputs(batch, real)):
            raise self._refusal("targets, which its objective makes other than the next token")
        real[:, 0] |= ~real.any(axis=1)
        lengths, ids, targets = real.sum(axis=1), batch["input_ids"][real], batch["targets"][real]
        edges, numbers = to_offsets(lengths), segments[real]
        starts = np.append(True, numbers[1:] != numbers[:-1])
        starts[edges[:-1]] = True
        columns = {name: batch[name][real] for name in names if name in batch}
        if not self._feed.causal:
            return TokenBlock(ids, lengths, columns=columns | {"starts": starts, "labels": targets})

        ends = edges[1:] if self._is_stream else np.append(np.flatnonzero(starts)[1:], len(ids))
        places = ends[targets[ends - 1] != IGNORE]  # a last token that has no loss is not needed
        last = targets[places - 1]
        columns = {name: np.insert(v, places, v[places - 1]) for name, v in columns.items()}
        if "starts" in names:
            columns["starts"] = np.insert(starts, places, False)
        if "labels" in names:
            labels = np.roll(targets, 1)
            labels[0] = labels[ends[:-1]] = IGNORE
            columns["labels"] = np.insert(labels, places, last)
        lengths = lengths + np.diff(np.searchsorted(places, edges, "right"))
        return TokenBlock(np.insert(ids, places, last), lengths, columns=columns)


def _predicts_next_inputs(batch: Batch, real: NDArray[np.bool_]) -> bool:
    """Tell whether a trainer that shifts a row's tokens gets exactly its targets."""
    is_next = (batch["targets"][:, :-1] == batch["input_ids"][:, 1:]) & real[:, :-1]
    return bool((is_next | ~real[:, 1:]).all())


def _gathered(blocks: Iterator[TokenBlock]) -> Iterator[TokenBlock]:
    """Join small blocks, since each costs a writer about as much as a large one."""
    waiting: list[TokenBlock] = []
    tokens = 0
    for block in blocks:
        waiting.append(block)
        if (tokens := tokens + len(block.ids)) >= BLOCK:
            yield _joined(waiting)
            waiting, tokens = [], 0
    if waiting:
        yield _joined(waiting)


def _joined(blocks: list[TokenBlock]) -> TokenBlock:
    return TokenBlock(
        np.concatenate([block.ids for block in blocks]),
        np.concatenate([block.lengths for block in blocks]),
        columns={n: np.concatenate([b.columns[n] for b in blocks]) for n in blocks[0].columns},
    )
