"""Turn the banned spans of a window's batches into padding."""

from copy import copy
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices, Mask, to_offsets
from tokenloom.loading.batch import Batch, padding_of
from tokenloom.loading.packing.base import Spans


class Eraser:
    """Pads the spans that are banned, and takes out the targets that lead into them."""

    def __init__(self, spans: Spans, is_banned: Mask, leads_in: Mask, pad_id: int) -> None:
        own = np.flatnonzero(is_banned | leads_in)
        rows, filled = spans.row[own], to_offsets(spans.length)
        firsts, stops = np.searchsorted(spans.row, rows), filled[own + 1]
        starts = np.where(is_banned[own], filled[own], -1)
        self._rows, self._segments, self._pad_id = rows, own - firsts + 1, pad_id
        self._columns = np.column_stack([starts, stops]) - filled[firsts, None]
        """Each span's start and stop in its row. The start is negative if only a target goes."""

    def only(self, rows: Mask) -> "Eraser":
        """Return the part for some of the window's rows."""
        part, own = copy(self), rows[self._rows]
        part._rows, part._segments = self._rows[own], self._segments[own]
        part._columns = self._columns[own]
        return part

    def apply(self, batch: Batch, part: slice, *, has_moved: bool) -> Batch:
        """Change a batch in place. `part` is its rows in the window.

        If a transform `has_moved` the tokens, they are found by their segments.
        """
        own = slice(*self._rows.searchsorted((part.start, part.stop)).tolist())
        if own.start == own.stop:
            return batch
        rows, columns, segment_ids = self._rows[own], self._columns[own], batch["segment_ids"]
        if has_moved:
            rows, columns = _find_again(
                segment_ids[rows - part.start], self._segments[own], rows, columns
            )
        width, runs, lasts = segment_ids.shape[1], [], []
        for row, (start, stop) in zip(rows.tolist(), columns.tolist(), strict=True):
            first = (row - part.start) * width
            if start < 0:
                lasts.append(first + stop - 1)
            else:
                runs.append((slice(first + start, first + stop), stop - start))
        # A short copy between memory views costs less than a call of NumPy.
        for key in batch.keys() - {"features", "label"}:
            batch[key] = array = np.ascontiguousarray(batch[key])
            cells, fill = (
                array.ravel().data,
                _padding(padding_of(key, self._pad_id), array.dtype, width),
            )
            for run, length in runs:
                cells[run] = fill[:length]
            for last in lasts if key in ("targets", "weights") else ():
                cells[last] = fill[0]
        return batch


def _find_again(
    segment_ids: NDArray[Any], segments: Indices, rows: Indices, columns: Indices
) -> tuple[Indices, Indices]:
    """Return the rows and columns of the segments. `segment_ids` has a row for each."""
    is_own = segment_ids == segments[:, None].astype(segment_ids.dtype)
    starts = np.where(columns[:, 0] < 0, -1, is_own.argmax(1))
    stops, is_there = is_own.shape[1] - is_own[:, ::-1].argmax(1), is_own.any(1)
    return rows[is_there], np.column_stack([starts, stops])[is_there]


@lru_cache(64)
def _padding(value: int, dtype: np.dtype[Any], width: int) -> Any:
    return np.full(width, value, dtype).data
