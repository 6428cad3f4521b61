"""A window: the rows of several steps, read in one go, from which batches are cut.

Planning and reading cost little per row only when done for thousands of rows at once. Widening
to int32 is left until a batch is asked for, so the model gets memory that is still in cache.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices, to_offsets
from tokenloom.core.errors import Error
from tokenloom.loading.batch import IGNORE, Batch
from tokenloom.loading.corpus import Corpus
from tokenloom.loading.packing.base import Spans


class Window:
    """Holds steps of `height` rows each, of the given `widths`. `spans.row` counts across steps.

    A buffered row has one spare cell, so that inputs and targets are two views of it. The buffers
    of a `spent` window are reused, since fresh memory costs as much as the reading. If `shift` is
    0, no position has a target yet. `finish` is called with each batch and the slice of its rows.
    """

    def __init__(
        self,
        corpus: Corpus,
        spans: Spans,
        height: int,
        widths: Indices,
        pad_id: int,
        shift: int,
        finish: Callable[[Batch, slice], Batch] | None = None,
        spent: "Window | None" = None,
    ) -> None:
        self._buffers: dict[str, NDArray[Any]] = spent._buffers if spent else {}
        self._height, self._widths, self._pad_id = height, widths.tolist(), pad_id
        self._shift, self._finish, self._check_ids = shift, finish, corpus.check_ids
        row_widths = np.repeat(widths, height)
        row_cells = to_offsets(row_widths + 1)
        self._step_cells = row_cells[::height].tolist()

        row_spans = np.searchsorted(spans.row, np.arange(len(row_widths) + 1))
        filled = to_offsets(spans.length)
        columns = filled[:-1] - filled[row_spans[spans.row]]
        spare = row_widths - np.diff(filled[row_spans])
        self._padded = spare.reshape(-1, height).max(axis=1).tolist()
        self._lay_out_segments(spans, row_spans, spare)
        self._read(corpus, spans, row_cells[spans.row] + columns, columns)
        self._per_document: dict[str, NDArray[Any]] = {}
        for name, column in corpus.per_document.items():
            width = corpus.widths[name]
            self._per_document[name] = vectors = np.zeros((len(row_widths), width), column.dtype)
            starts, lengths = corpus.ends.find(spans.start) * width, np.full_like(spans.row, width)
            column.gather(starts, lengths, vectors.reshape(-1), spans.row * width)

    def _lay_out_segments(self, spans: Spans, row_spans: Indices, spare: Indices) -> None:
        """Make one segment for each span, and one at the end of each row for its padding."""
        row_segments = row_spans + np.arange(len(row_spans))
        numbers = np.arange(len(spans.row))
        self._lengths = np.empty(row_segments[-1], np.int64)
        self._lengths[numbers + spans.row] = spans.length
        self._lengths[row_segments[1:] - 1] = spare
        self._numbers = np.zeros(row_segments[-1], np.int32)
        self._numbers[numbers + spans.row] = numbers - row_spans[spans.row] + 1
        step_segments = row_segments[:: self._height]
        starts = to_offsets(self._lengths)
        starts = starts[:-1] - np.repeat(starts[step_segments[:-1]], np.diff(step_segments))
        self._starts = starts.astype(np.int32)
        self._step_segments = step_segments.tolist()

    def _read(self, corpus: Corpus, spans: Spans, cells: Indices, columns: Indices) -> None:
        """Fill the buffers. Spans that are adjacent in the corpus and in a row are read as one run.

        A run's last target belongs in the next cell. If another run needs that cell, the target is
        read to the end of the buffer instead, and is put in place when the batch is made.
        """
        begins_run: NDArray[np.bool_] = np.equal(columns, 0)
        begins_run[1:] |= spans.start[1:] != (spans.start + spans.length)[:-1]
        firsts = np.flatnonzero(begins_run)
        starts, cells, columns = spans.start[firsts], cells[firsts], columns[firsts]
        lengths = np.diff(to_offsets(spans.length)[np.append(firsts, len(begins_run))])
        crowded = np.zeros(len(firsts), bool)
        crowded[:-1] = (columns[1:] != 0) & bool(self._shift)
        end, count = self._step_cells[-1], int(crowded.sum())

        rows = spans.row[firsts][crowded]
        self._patch_rows = rows % self._height
        self._patch_columns = (columns + lengths - 1)[crowded]
        step_rows = np.arange(len(self._step_cells)) * self._height
        self._step_patches = np.searchsorted(rows, step_rows).tolist()

        starts = np.concatenate([starts, (starts + lengths)[crowded]])
        cells = np.concatenate([cells, end + np.arange(count)])
        lengths = np.concatenate(
            [lengths + np.where(crowded, 0, self._shift), np.ones(count, np.int64)]
        )
        for name, column in {"tokens": corpus.tokens, **corpus.per_token}.items():
            if name not in self._buffers or len(self._buffers[name]) < end + count:
                self._buffers[name] = np.empty(end + 2 * count, column.dtype)
            column.gather(starts, lengths, self._buffers[name], cells)

    def batch(self, step: int) -> Batch:
        """Make new arrays for the window's `step`-th step."""
        shape = self._height, self._widths[step]
        segments = slice(*self._step_segments[step : step + 2])
        lengths = self._lengths[segments]
        positions = self._starts[segments].repeat(lengths)
        np.subtract(_cached_arange(len(positions)), positions, out=positions)
        batch: Batch = {
            "input_ids": self._inputs("tokens", step, np.int32),
            "targets": self._targets("tokens", step, np.int32)
            if self._shift
            else np.full(shape, IGNORE, np.int32),
            "position_ids": positions.reshape(shape),
            "segment_ids": self._numbers[segments].repeat(lengths).reshape(shape),
        }
        if "weights" in self._buffers:
            read = self._targets if self._shift else self._inputs
            batch["weights"] = read("weights", step, np.float32)
        if "token_type_ids" in self._buffers:
            batch["token_type_ids"] = self._inputs("token_type_ids", step, np.int32)
        if spare := self._padded[step]:  # no earlier column has padding
            padding = batch["segment_ids"][:, -spare:] == 0
            fills = {"input_ids": self._pad_id, "targets": IGNORE}
            for key in batch.keys() - {"segment_ids"}:
                np.copyto(batch[key][:, -spare:], fills.get(key, 0), where=padding)
        if self._buffers["tokens"].dtype != np.uint16:
            _refuse_negative(batch, "targets" if self._shift else "input_ids")
        if self._check_ids:
            self._check_ids(batch)
        if "weights" in batch:
            np.copyto(batch["targets"], IGNORE, where=batch["weights"] == 0)
        rows = slice(step * shape[0], (step + 1) * shape[0])
        for name, vectors in self._per_document.items():
            batch[name] = vectors[rows].copy()
        return self._finish(batch, rows) if self._finish else batch

    def _cells(self, name: str, step: int) -> NDArray[Any]:
        low, high = self._step_cells[step : step + 2]
        return self._buffers[name][low:high].reshape(self._height, -1)

    def _inputs(self, name: str, step: int, dtype: type) -> NDArray[Any]:
        return self._cells(name, step)[:, :-1].astype(dtype)

    def _targets(self, name: str, step: int, dtype: type) -> NDArray[Any]:
        targets: NDArray[Any] = self._cells(name, step)[:, 1:].astype(dtype)
        low, high = self._step_patches[step : step + 2]
        if high > low:
            apart = self._buffers[name][self._step_cells[-1] :]
            targets[self._patch_rows[low:high], self._patch_columns[low:high]] = apart[low:high]
        return targets


def _refuse_negative(batch: Batch, also: str) -> None:
    """Raise on a negative id. Other tools' files may hold one, and an embedding would accept it."""
    if batch["input_ids"].min() < 0 or (batch[also] < 0)[batch["segment_ids"] > 0].any():
        raise Error(
            "The data holds an id below 0, or of 2^31 or more. Run `tokenloom check` on it."
        )


_ramp = np.arange(0, dtype=np.int32)


def _cached_arange(size: int) -> NDArray[np.int32]:
    global _ramp
    ramp = _ramp
    if len(ramp) < size:
        ramp = _ramp = np.arange(size, dtype=np.int32)
    return ramp[:size]
