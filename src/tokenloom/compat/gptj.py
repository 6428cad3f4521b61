"""GPT-J's `tfrecord_loader.py`, without TensorFlow. Files are streamed in the index's order."""

import math
import os
import warnings
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from tokenloom.core.arrays import to_offsets
from tokenloom.core.errors import Error, UsageError, whole_number
from tokenloom.core.threads import thread_map
from tokenloom.formats import wit
from tokenloom.formats.tfrecord.example import Parser
from tokenloom.formats.tfrecord.framing import Records, read_records
from tokenloom.formats.token_records import in_one_folder, index_lines, listed_file, token_rows
from tokenloom.io.inputs import require_file
from tokenloom.io.urls import strip_credentials

__all__ = ["TFRecordLoader", "TFRecordNewInputs", "TFRecordWIT"]

Position = tuple[int, int]
"""A line of the index, and how many of its file's records have been delivered."""


class TFRecordLoader:
    """Batches of shape `batch_size + a record's shape`. A file's tail begins the next batch.

    `parse_fn` gets each serialized record, as bytes, and returns an array or tensor, or a dict or
    tuple of them. `map_fn` gets each batch, flat and in NumPy.
    """

    _threads = 1

    def __init__(
        self,
        index_fname: str | os.PathLike[str],
        batch_size: Sequence[int],
        parse_fn: Callable[[bytes], Any] | None,
        map_fn: Callable[[Any], Any] | None = None,
        restore_state: Mapping[str, Any] | None = None,
    ) -> None:
        self._listing = require_file(strip_credentials(os.fspath(index_fname)))
        self.index = list(map(strip_credentials, index_lines(self._listing)))
        sizes: Any = np.atleast_1d(batch_size)
        self.bs = tuple(whole_number("batch_size", size, minimum=1) for size in sizes)
        self.parse_fn, self.map_fn = parse_fn, map_fn or (lambda batch: batch)
        self._order = self.index
        self._samples: Iterator[Any] | None = None
        self._start_at((0, 0) if restore_state is None else self._restored(restore_state))

    def reset(self) -> None:
        """Go back to the first record."""
        self._order = self.index
        self._start_at((0, 0))

    def sample_once(self) -> Iterator[Any]:
        """One pass, from the start or the restored state. It warns of a last, partial batch."""
        return self._batches(self._start, endless=False)

    def get_samples(self) -> Any:
        """The next batch, for ever. One epoch's last records begin the next one's first batch."""
        self._samples = self._samples or self._batches(self._position, endless=True)
        try:
            return next(self._samples)
        except BaseException:
            self._samples = None  # the next call tries the same batch again
            raise

    def get_state(self) -> dict[str, Any]:
        """The original's two keys, and the exact `record`, which holds for any batch size."""
        line, record = self._position
        batch = record // math.prod(self.bs) - 1
        return {"used": self._order[:line], "file_idx": batch, "record": record}

    def _start_at(self, position: Position) -> None:
        self._start = self._position = position
        self._samples = None

    def _restored(self, state: Mapping[str, Any]) -> Position:
        """The used files are put first, in case the index has been changed."""
        try:
            used = Counter(map(strip_credentials, state["used"]))
            record = state.get("record", (state["file_idx"] + 1) * math.prod(self.bs))
        except (KeyError, TypeError, AttributeError):
            raise UsageError('restore_state needs "used" and "file_idx".') from None
        sides: tuple[list[str], list[str]] = [], []
        for line in self.index:
            used[line] -= 1
            sides[used[line] < 0].append(line)
        self._order = sides[0] + sides[1]
        return len(sides[0]), whole_number("The state's record", record, minimum=0)

    def _parse(self, block: Records) -> Sequence[Any]:
        if self.parse_fn is None:
            raise UsageError("parse_fn must be a function of a serialized record.")
        return list(map(self.parse_fn, block.payloads))

    def _blocks(self, order: list[str], start: Position) -> Generator[Any, None, None]:
        """Records that are skipped are not decoded."""
        beside = in_one_folder(order)
        for line in range(start[0], len(order)):
            skipped = start[1] if line == start[0] else 0
            for block in read_records(listed_file(order[line], self._listing, beside)):
                if (block := block.after(max(0, skipped + 1 - block.first))).payloads:
                    yield line, block

    def _batches(self, start: Position, *, endless: bool) -> Iterator[Any]:
        size, order = math.prod(self.bs), self._order
        rows: list[Any] = []
        while True:
            empty = start == (0, 0)
            blocks = self._blocks(order, start)
            for line, first, parsed in thread_map(
                lambda at: (at[0], at[1].first, self._parse(at[1])), blocks, self._threads
            ):
                empty = False
                for record, row in enumerate(parsed, first):
                    rows.append(row)
                    if len(rows) == size:
                        batch = self.map_fn(_each(self._stack, *rows))
                        self._order, self._position, rows = order, (line, record), []
                        yield _each(lambda a: np.reshape(a, self.bs + np.shape(a)[1:]), batch)
            if empty:
                raise Error(f"{self._listing.path}: its files hold no records.")
            if not endless:
                break
            order, start = self.index, (0, 0)
        if rows:
            warnings.warn(f"The last {len(rows)} records do not fill a batch.", stacklevel=2)

    def _stack(self, *rows: Any) -> Any:
        values = [row.numpy() if hasattr(row, "numpy") else row for row in rows]
        if len(shapes := set(map(np.shape, values))) > 1:
            raise Error(f"{self._listing.path}: records differ in shape: {sorted(shapes)[:4]}.")
        return np.array(values, object if isinstance(values[0], bytes) else None)


def _each(function: Callable[..., Any], *trees: Any) -> Any:
    """Calls it with the leaves that are in the same place of some dicts or tuples."""
    if isinstance(trees[0], Mapping):
        return {key: _each(function, *(tree[key] for tree in trees)) for key in trees[0]}
    if isinstance(trees[0], tuple):
        return tuple(_each(function, *leaves) for leaves in zip(*trees, strict=True))
    return function(*trees)


class TFRecordNewInputs(TFRecordLoader):
    """uint32 batches of the records' `text`. As in the original, `sample_size` is not used."""

    _threads = 2

    def __init__(
        self,
        index_fname: str | os.PathLike[str],
        batch_size: Sequence[int],
        sample_size: int,
        restore_state: Mapping[str, Any] | None = None,
    ) -> None:
        self._parser = Parser()
        super().__init__(index_fname, batch_size, None, restore_state=restore_state)

    def _parse(self, block: Records) -> Sequence[Any]:
        ids, lengths = token_rows(self._parser, block)
        if ids.view(np.uint64).max(initial=0) >> 32:
            wrong = np.flatnonzero(ids >> 32)
            record = int(np.searchsorted(np.cumsum(lengths), wrong[0], "right"))
            raise block.fault(record, f"the id {ids[wrong[0]]} is no uint32.")
        ids = ids.astype(np.uint32)
        return [ids[low:high] for low, high in pairwise(to_offsets(lengths).tolist())]

    def _stack(self, *rows: Any) -> Any:
        even = len(set(map(len, rows))) == 1
        return np.concatenate(rows).reshape(len(rows), -1) if even else super()._stack(*rows)


class TFRecordWIT(TFRecordLoader):
    """int64 rows of text and image codes, exactly as the original's: code 0 is also the padding."""

    def __init__(
        self,
        index_fname: str | os.PathLike[str],
        batch_size: Sequence[int],
        restore_state: Mapping[str, Any] | None = None,
        text_tokens: int = 256,
    ) -> None:
        self._text_tokens = whole_number("text_tokens", text_tokens, minimum=2)
        super().__init__(index_fname, batch_size, None, restore_state=restore_state)

    def _parse(self, block: Records) -> Sequence[Any]:
        return list(wit.rows(block, self._text_tokens, as_gptj=True))
