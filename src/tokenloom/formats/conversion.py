"""What every writer is given: a dataset's documents or rows, in the order to write them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices, to_offsets
from tokenloom.core.errors import Error, UsageError
from tokenloom.core.hashing import digest, key_of
from tokenloom.core.spelling import option
from tokenloom.formats.options import ConvertOptions
from tokenloom.formats.table import FORMATS
from tokenloom.loading.order.permutation import permute
from tokenloom.store.id_writer import TokenBlock
from tokenloom.store.manifest import MAX_ID
from tokenloom.store.storage import Storage

_BLOCK = 1 << 20


class Conversion:
    """`count` items to write to `out`: whole documents, or rows of `row` tokens.

    A shuffle leaves a short last row in its place, so that rows can be found by arithmetic.
    """

    def __init__(self, storage: Storage, options: ConvertOptions, out: Path) -> None:
        ending = out.suffix[1:].lower()
        if ending != options.to and any(ending in entry.reserved for entry in FORMATS.values()):
            raise UsageError(
                f"{out} would pass for another format. Give {option('out')} another ending."
            )
        if not storage.num_tokens:
            raise Error(f"{storage.location} ({storage.split}) holds no tokens.")
        self.storage, self.options, self.out = storage, options, out
        self.row = None if options.seq_len is None else options.seq_len + 1
        self._seed = options.seed if options.shuffle else None
        self.count = -(-storage.num_tokens // self.row) if self.row else storage.documents
        self.identity = digest(storage.identity, self.row, self._seed)
        self.padding = 0
        """A writer that fills up the last row records here how many tokens it added."""

    def refuse_existing(self, *paths: Path) -> None:
        for path in paths:
            if path.is_dir():
                to, out = option("to", self.options.to), option("out")
                raise UsageError(f"{path} is a folder. For {to}, give {out} a file name.")
            if path.exists() and not self.options.overwrite:
                remedy = option("overwrite", True)
                raise UsageError(f"{path} exists, and was left as it is. Pass {remedy}.")

    def ids_are_below(self, bound: int) -> bool:
        """Tell whether 16 bits will do. For wide data without a tokenizer, this reads every id."""
        if info := self.storage.manifest.tokenizer:
            return info.vocab_size < bound
        if self.storage.manifest.dtype == "uint16":
            return True
        return all(block.ids.max(initial=0) < bound for block in self.blocks(MAX_ID))

    def blocks(
        self, max_id: int, first: int = 0, stop: int | None = None, *, columns: bool = False
    ) -> Iterator[TokenBlock]:
        """Yield the items, about a million tokens at a time. Raise for an id above `max_id`."""
        storage, stop = self.storage, self.count if stop is None else min(stop, self.count)
        for low in range(first, stop, 1 << 14):
            numbers, starts, lengths = self._locate(low, min(low + (1 << 14), stop))
            cuts = np.flatnonzero(np.diff(to_offsets(lengths)[:-1] // _BLOCK)) + 1
            for part in np.split(np.arange(len(numbers)), cuts):
                runs = starts[part], lengths[part]
                if self._seed is None:  # the items are adjacent, so one read gets them all
                    runs = runs[0][:1], runs[1].sum(keepdims=True)
                ids = storage.tokens.read_runs(*runs)
                if ids.max(initial=0) > max_id or ids.min(initial=0) < 0:
                    raise self._bad_id(ids, max_id, *runs)
                more = {n: self._column(n, numbers[part], runs) for n in storage.columns if columns}
                yield TokenBlock(ids, lengths[part], (numbers[part] + 1).tolist(), more)

    def _column(self, name: str, numbers: Indices, runs: tuple[Indices, Indices]) -> NDArray[Any]:
        if (info := self.storage.manifest.columns[name]).per == "document":
            runs = numbers * info.width, np.full_like(numbers, info.width)
        return self.storage.columns[name].read_runs(*runs)

    def _locate(self, low: int, high: int) -> tuple[Indices, Indices, Indices]:
        """Return the number, first token and length of the items written at these positions."""
        numbers, tokens = np.arange(low, high), self.storage.num_tokens
        if self._seed is not None:
            moved = numbers[numbers < (size := tokens // self.row if self.row else self.count)]
            keys = np.full(len(moved), key_of("convert", self._seed), np.uint64)
            numbers[: len(moved)] = permute(moved, np.full_like(moved, size), keys)
        if self.row:
            return numbers, numbers * self.row, np.minimum(tokens - numbers * self.row, self.row)
        ends, ones = self.storage.ends.ends, np.ones_like(numbers)
        starts = np.where(numbers > 0, ends(np.maximum(numbers - 1, 0), ones), 0)
        return numbers, starts, ends(numbers, ones) - starts

    def _bad_id(self, ids: NDArray[Any], max_id: int, starts: Indices, lengths: Indices) -> Error:
        at = np.flatnonzero((ids < 0) | (ids > np.uint64(max_id)))[0]
        run = np.searchsorted(edges := to_offsets(lengths), at, "right") - 1
        document = int(self.storage.ends.find(np.array([starts[run] + at - edges[run]]))[0])
        return Error(
            f"{self.storage.location}, document {document}: the id {ids[at]} does not fit in this "
            f"format, whose ids run from 0 to {max_id:,}. Choose a wider one, such as tok32."
        )
