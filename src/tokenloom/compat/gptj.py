"""GPT-J's `tfrecord_loader.py`, without TensorFlow. Files are streamed in the index's order."""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from tokenloom.core.arrays import to_offsets
from tokenloom.core.errors import Error, UsageError, warn, whole_number
from tokenloom.core.options import PathLike
from tokenloom.core.threads import thread_map
from tokenloom.formats import wit
from tokenloom.formats.listings import in_one_folder, listed_file, read_index
from tokenloom.formats.tfrecord.example import ExampleParser
from tokenloom.formats.tfrecord.framing import TFRecordBlock, read_records
from tokenloom.formats.token_records import token_rows
from tokenloom.io.inputs import require_file
from tokenloom.io.urls import strip_credentials

__all__ = ["TFRecordLoader", "TFRecordNewInputs", "TFRecordWIT"]

Position = tuple[int, int]
"""A line of the index, and how many of its file's records have been delivered."""


class TFRecordLoader:
    """Loads batches of shape `batch_size + a record's shape`. A batch may span files.

    `parse_fn` gets each serialized record, as bytes, and returns an array or tensor, or a dict or
    tuple of them. `map_fn` gets each batch in NumPy, before it is reshaped to `batch_size`.
    Records of unequal length reach it as an array of arrays, as a ragged tensor's `numpy()` gives.

    >>> _ = tl.convert(tl.write([[1, 2], [3, 4]], "data"), "web", to="tfrecord")
    >>> TFRecordLoader("web/web.index", (2,), parse_fn=len).get_samples().tolist()
    [18, 18]
    """

    _threads = 1

    def __init__(
        self,
        index_fname: PathLike,
        batch_size: Sequence[int],
        parse_fn: Callable[[bytes], Any] | None,
        map_fn: Callable[[Any], Any] | None = None,
        restore_state: Mapping[str, Any] | None = None,
    ) -> None:
        self._listing = require_file(strip_credentials(os.fspath(index_fname)))
        self.index = list(map(strip_credentials, read_index(self._listing)))
        sizes: Any = np.atleast_1d(batch_size)
        self.bs = tuple(whole_number("batch_size", size, minimum=1) for size in sizes)
        self.parse_fn, self.map_fn = parse_fn, map_fn or (lambda batch: batch)
        self._may_be_ragged = map_fn is not None
        self._order = self.index
        self._samples: Iterator[Any] | None = None
        self._start_at((0, 0) if restore_state is None else self._restore(restore_state))

    def reset(self) -> None:
        """Go back to the first record."""
        self._order = self.index
        self._start_at((0, 0))

    def sample_once(self) -> Iterator[Any]:
        """Yield one pass from the start or the restored state. Warn if records are left over."""
        return self._batches(self._start, endless=False)

    def get_samples(self) -> Any:
        """Return the next batch. The stream is endless, and a batch may span two epochs."""
        self._samples = self._samples or self._batches(self._position, endless=True)
        try:
            return next(self._samples)
        except BaseException:
            self._samples = None  # the next call tries the same batch again
            raise

    @property
    def used(self) -> list[str]:
        """The index's lines whose files are finished in this epoch."""
        return self._order[: self._position[0]]

    @property
    def file_idx(self) -> int:
        """The number of the last whole batch from the current file, or -1."""
        return self._position[1] // math.prod(self.bs) - 1

    def get_state(self) -> dict[str, Any]:
        """Return GPT-J's two keys, and `record`, which resumes exactly with any batch size."""
        return {"used": self.used, "file_idx": self.file_idx, "record": self._position[1]}

    def _start_at(self, position: Position) -> None:
        self._start = self._position = position
        self._samples = None

    def _restore(self, state: Mapping[str, Any]) -> Position:
        """Return a state's position. Used files move to the front, in case the index changed."""
        try:
            used = Counter(map(strip_credentials, state["used"]))
            record = state.get("record", (state["file_idx"] + 1) * math.prod(self.bs))
        except (KeyError, TypeError, AttributeError):
            raise UsageError('restore_state needs "used" and "file_idx".') from None
        done, to_do = list[str](), list[str]()
        for line in self.index:
            used[line] -= 1
            (to_do if used[line] < 0 else done).append(line)
        self._order = done + to_do
        return len(done), whole_number("The state's record", record, minimum=0)

    def _parse(self, block: TFRecordBlock) -> Sequence[Any]:
        if self.parse_fn is None:
            raise UsageError("parse_fn must be a function of a serialized record.")
        return list(map(self.parse_fn, block.payloads))

    def _blocks(self, order: list[str], start: Position) -> Iterator[tuple[int, TFRecordBlock]]:
        """Yield each block with its line of the index. Skipped records are not decoded."""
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
                        batch = self.map_fn(_tree_map(self._stack, *rows))
                        self._order, self._position, rows = order, (line, record), []
                        yield _tree_map(lambda a: np.reshape(a, self.bs + np.shape(a)[1:]), batch)
            if empty:
                raise Error(f"{self._listing.path}: its files hold no records.")
            if not endless:
                break
            order, start = self.index, (0, 0)
        if rows:
            warn(f"The last {len(rows)} records do not fill a batch.")

    def _stack(self, *rows: Any) -> Any:
        values = [row.numpy() if hasattr(row, "numpy") else row for row in rows]
        if len(shapes := set(map(np.shape, values))) > 1:
            if self._may_be_ragged:
                return np.fromiter(map(np.asarray, values), object, len(values))
            raise Error(
                f"{self._listing.path}: records differ in shape: {sorted(shapes)[:4]}. Give "
                "TFRecordLoader a map_fn that pads them."
            )
        return np.array(values, object if isinstance(values[0], bytes) else None)


def _tree_map(function: Callable[..., Any], *trees: Any) -> Any:
    """Apply `function` to the corresponding leaves of nested dicts or tuples."""
    if isinstance(trees[0], Mapping):
        return {key: _tree_map(function, *(tree[key] for tree in trees)) for key in trees[0]}
    if isinstance(trees[0], tuple):
        return tuple(_tree_map(function, *leaves) for leaves in zip(*trees, strict=True))
    return function(*trees)


class TFRecordNewInputs(TFRecordLoader):
    """Loads uint32 batches of the records' `text`. As in GPT-J, `sample_size` is not used.

    >>> _ = tl.convert(tl.write([[1, 2], [3, 4]], "data"), "web", to="tfrecord")
    >>> TFRecordNewInputs("web/web.index", (1, 2), sample_size=2).get_samples().tolist()
    [[[1, 2], [3, 4]]]
    """

    _threads = 2

    def __init__(
        self,
        index_fname: PathLike,
        batch_size: Sequence[int],
        sample_size: int,
        restore_state: Mapping[str, Any] | None = None,
    ) -> None:
        self._parser = ExampleParser()
        super().__init__(index_fname, batch_size, None, restore_state=restore_state)

    def _parse(self, block: TFRecordBlock) -> Sequence[Any]:
        ids, lengths = token_rows(self._parser, block)
        if ids.view(np.uint64).max(initial=0) >> 32:
            wrong = np.flatnonzero(ids >> 32)
            record = int(np.searchsorted(np.cumsum(lengths), wrong[0], "right"))
            raise block.error(record, f"the id {ids[wrong[0]]} is no uint32.")
        ids = ids.astype(np.uint32)
        return [ids[low:high] for low, high in pairwise(to_offsets(lengths).tolist())]

    def _stack(self, *rows: Any) -> Any:
        even = len(set(map(len, rows))) == 1
        return np.concatenate(rows).reshape(len(rows), -1) if even else super()._stack(*rows)


class TFRecordWIT(TFRecordLoader):
    """Loads int64 rows of text and image codes exactly as GPT-J does: code 0 is also the padding.

    >>> from tokenloom.formats import tfrecord, wit
    >>> _ = tfrecord.write("a", [dict.fromkeys(wit.FIELDS, "a cat") | {"dalle": [5] * 1024}])
    >>> _ = open("wit.index", "w").write("a")
    >>> TFRecordWIT("wit.index", (1,)).get_samples().shape
    (1, 1280)
    """

    def __init__(
        self,
        index_fname: PathLike,
        batch_size: Sequence[int],
        restore_state: Mapping[str, Any] | None = None,
        text_tokens: int = 256,
    ) -> None:
        self._text_tokens = whole_number("text_tokens", text_tokens, minimum=2)
        super().__init__(index_fname, batch_size, None, restore_state=restore_state)

    def _parse(self, block: TFRecordBlock) -> Sequence[Any]:
        return list(wit.rows(block, self._text_tokens, as_gptj=True))
