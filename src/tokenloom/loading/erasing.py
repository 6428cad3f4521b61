"""Turn the banned spans of a window's batches into padding."""

from collections.abc import Callable
from copy import copy
from functools import lru_cache
from typing import Any

import numpy as np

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

    def where_read(self, height: int, widths: Indices) -> Callable[[Batch, slice], Batch]:
        """Return what erases batches whose tokens are still where they were read.

        The cells are found here for the whole window, which leaves little to do for each batch.
        """
        steps, rows = np.divmod(self._rows, height)
        firsts, is_run = rows * widths[steps], self._columns[:, 0] >= 0
        starts, stops = (self._columns[is_run] + firsts[is_run, None]).T.tolist()
        lasts = (firsts + self._columns[:, 1] - 1)[~is_run].tolist()
        first_runs, first_lasts = (
            steps[own].searchsorted(np.arange(len(widths) + 1)).tolist()
            for own in (is_run, ~is_run)
        )

        def erase(batch: Batch, part: slice) -> Batch:
            step = part.start // height
            runs = slice(first_runs[step], first_runs[step + 1])
            own_lasts = lasts[first_lasts[step] : first_lasts[step + 1]]
            return self._erase(batch, starts[runs], stops[runs], own_lasts)

        return erase

    def where_moved(self, batch: Batch, part: slice) -> Batch:
        """Erase a batch whose tokens a transform has moved. They are found by their segments."""
        own = slice(*self._rows.searchsorted((part.start, part.stop)).tolist())
        if own.start == own.stop:
            return batch
        rows, segment_ids = self._rows[own] - part.start, batch["segment_ids"]
        is_own = segment_ids[rows] == self._segments[own, None].astype(segment_ids.dtype)
        width = is_own.shape[1]
        starts = rows * width + is_own.argmax(1)
        stops = (rows + 1) * width - is_own[:, ::-1].argmax(1)
        is_there, is_run = is_own.any(1), self._columns[own, 0] >= 0
        runs, lasts = is_there & is_run, stops[is_there & ~is_run] - 1
        return self._erase(batch, starts[runs].tolist(), stops[runs].tolist(), lasts.tolist())

    def _erase(self, batch: Batch, starts: list[int], stops: list[int], lasts: list[int]) -> Batch:
        """Pad runs of the flattened batch in place, and take out the targets at `lasts`."""
        if not (starts or lasts):
            return batch
        runs = [(slice(a, b), slice(b - a)) for a, b in zip(starts, stops, strict=True)]
        # A short copy between memory views costs less than a call of NumPy.
        for key, array in batch.items():
            if key in ("features", "label"):
                continue
            batch[key] = array = np.ascontiguousarray(array)
            flat = array.ravel().data
            fill = _padding(key, self._pad_id, array.dtype, array.shape[1])
            for run, as_many in runs:
                flat[run] = fill[as_many]
            for last in lasts if key in ("targets", "weights") else ():
                flat[last] = fill[0]
        return batch


@lru_cache(64)
def _padding(key: str, pad_id: int, dtype: np.dtype[Any], width: int) -> Any:
    return np.full(width, padding_of(key, pad_id), dtype).data
