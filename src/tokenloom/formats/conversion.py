"""What every writer is given: documents or rows, in the order to write them."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices, expand_runs, to_offsets
from tokenloom.core.errors import Error, UsageError
from tokenloom.core.hashing import digest, key_of
from tokenloom.core.spelling import option
from tokenloom.formats.convert_options import ConvertOptions
from tokenloom.formats.table import FORMATS, WRITERS
from tokenloom.loading.batch import IGNORE
from tokenloom.loading.order.permutation import permute
from tokenloom.store.id_writer import TokenBlock
from tokenloom.store.manifest import MAX_ID, TokenizerInfo
from tokenloom.store.preferences import preference_form
from tokenloom.store.storage import Storage

BLOCK = 1 << 20
"""About how many tokens a writer gets at a time."""


class Conversion(ABC):
    """`count` items to write to `out`: whole documents, or rows of about `row` tokens.

    Besides the stored `columns`, a writer may ask `blocks` for two with a value for each token.
    "starts" is true where a document or row begins, and "labels" is as `transformers` takes it.
    """

    location: str
    count: int
    row: int | None
    tokens: int
    """The number of tokens in the items, without padding. A loader's is known only at the end."""
    columns: list[str]
    tokenizer: TokenizerInfo | None
    identity: str
    """Equal for two conversions only if they give the same items."""
    pad_id: int
    has_short_rows = False
    """Whether rows other than the last may be short."""
    has_packed_rows = False
    """Whether a row may hold several documents."""

    def __init__(self, options: ConvertOptions, out: Path) -> None:
        ending, own = out.suffix[1:].lower(), FORMATS[WRITERS[options.to]].ending or options.to
        if ending != own and any(ending in entry.reserved for entry in FORMATS.values()):
            raise UsageError(
                f"{out} would pass for another format. Give {option('out')} another ending."
            )
        self.options, self.out = options, out
        self.padding = 0
        """How many tokens were added to fill up short rows."""
        self.flattens_weights = False
        """Whether weights other than 0 and 1 were written as a mask."""

    @abstractmethod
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
        """Yield the items from `first` to before `stop`. Raise for an id above `max_id`.

        With `fill`, short rows are filled up with `pad_id`. With `cut`, a long document may come
        in pieces. A document of more than `longest` tokens is refused before it is read.
        """

    @abstractmethod
    def _all_ids(self) -> Iterator[NDArray[Any]]: ...

    def ids_are_below(self, bound: int) -> bool:
        """Tell whether 16 bits will do. For wide data without a tokenizer, this reads every id."""
        if self.tokenizer:
            return self.tokenizer.vocab_size < bound
        return all(ids.max(initial=0) < bound for ids in self._all_ids())

    def refuse_existing(self, *paths: Path) -> None:
        for path in paths:
            if path.is_dir():
                to, out = option("to", self.options.to), option("out")
                raise UsageError(f"{path} is a folder. For {to}, give {out} a file name.")
            if path.exists() and not self.options.overwrite:
                remedy = option("overwrite", True)
                raise UsageError(f"{path} exists, and was left as it is. Pass {remedy}.")

    def note_weights(self, block: TokenBlock) -> None:
        """Note whether a format that only has a mask loses something of this block's weights."""
        if (weights := block.columns.get("weights")) is not None and not self.flattens_weights:
            self.flattens_weights = bool(((weights != 0) & (weights != 1)).any())

    def _filled(self, block: TokenBlock, max_id: int) -> TokenBlock:
        """Fill up each short row. The padding is a document of its own, with no loss."""
        if not self.row or not (missing := self.row - block.lengths).any():
            return block
        if self.pad_id > max_id:
            raise misfit(f"{self.location}, its padding", self.pad_id, max_id)
        rows, within = expand_runs(missing)
        places = np.cumsum(block.lengths)[rows]
        fills: dict[str, Any] = {"starts": within == 0, "labels": IGNORE}
        columns = {n: np.insert(v, places, fills.get(n, 0)) for n, v in block.columns.items()}
        ids = np.insert(block.ids.astype(np.int64), places, self.pad_id)
        return TokenBlock(ids, block.lengths + missing, block.records, columns)


class DatasetConversion(Conversion):
    """A shuffle leaves a short last row in its place, so that rows can be found by arithmetic."""

    def __init__(self, storage: Storage, options: ConvertOptions, out: Path) -> None:
        super().__init__(options, out)
        if not storage.num_tokens:
            raise Error(f"{storage.location} ({storage.split}) holds no tokens.")
        if (form := preference_form(storage)) and WRITERS[options.to] != "native":
            raise UsageError(
                f"{storage.location} holds {form}, and a trainer that reads "
                f"{option('to', options.to)} would learn the bad answers along with the good. "
                f"Train with tl.Loader, or copy the data with {option('to', 'tokenloom')}."
            )
        self.storage, self.location, self.tokens = storage, storage.location, storage.num_tokens
        self.columns, self.tokenizer = sorted(storage.columns), storage.manifest.tokenizer
        self.row = None if options.seq_len is None else options.seq_len + 1
        self._seed = options.seed if options.shuffle else None
        self.count = -(-storage.num_tokens // self.row) if self.row else storage.documents
        self.identity = digest(storage.identity, self.row, self._seed)
        self.pad_id, self.has_packed_rows = storage.eos_id or 0, bool(self.row)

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
        stop = self.count if stop is None else min(stop, self.count)
        if fill and self.row:
            self.padding = -self.tokens % self.row
        for low in range(first, stop, 1 << 14):
            numbers, starts, lengths = self._locate(low, min(low + (1 << 14), stop))
            if longest and lengths.max() > longest:
                raise self._too_long(int(numbers[lengths.argmax()]), int(lengths.max()), longest)
            begins = np.ones(len(numbers), bool)
            if cut and not self.row and lengths.max() > BLOCK:
                items, pieces = expand_runs(np.maximum(-(-lengths // BLOCK), 1))
                numbers, starts = numbers[items], starts[items] + pieces * BLOCK
                lengths, begins = np.minimum(lengths[items] - pieces * BLOCK, BLOCK), pieces == 0
            cuts = np.flatnonzero(np.diff(to_offsets(lengths)[:-1] // BLOCK)) + 1
            for part in np.split(np.arange(len(numbers)), cuts):
                block = self._read(max_id, numbers[part], starts[part], lengths[part], columns)
                if "starts" in columns:
                    marks = self._starts(starts[part], lengths[part], begins[part])
                    block = block._replace(columns={**block.columns, "starts": marks})
                yield self._filled(block, max_id) if fill else block

    def _all_ids(self) -> Iterator[NDArray[Any]]:
        if self.storage.manifest.dtype != "uint16":
            yield from (block.ids for block in self.blocks(MAX_ID, cut=True))

    def _read(
        self,
        max_id: int,
        numbers: Indices,
        starts: Indices,
        lengths: Indices,
        names: Collection[str],
    ) -> TokenBlock:
        storage, runs = self.storage, (starts, lengths)
        if self._seed is None:  # the items are adjacent, so one read gets them all
            runs = starts[:1], lengths.sum(keepdims=True)
        ids = storage.tokens.read_runs(*runs)
        if ids.max(initial=0) > max_id or ids.min(initial=0) < 0:
            raise self._bad_id(ids, max_id, *runs)
        columns = {n: self._column(n, numbers, runs) for n in storage.columns if n in names}
        if "labels" in names:
            columns["labels"] = labels = ids.astype(np.int32)
            if "weights" in columns:
                labels[columns["weights"] == 0] = IGNORE
        return TokenBlock(ids, lengths, (numbers + 1).tolist(), columns)

    def _column(self, name: str, numbers: Indices, runs: tuple[Indices, Indices]) -> NDArray[Any]:
        if (info := self.storage.manifest.columns[name]).per == "document":
            runs = numbers * info.width, np.full_like(numbers, info.width)
        return self.storage.columns[name].read_runs(*runs)

    def _starts(self, starts: Indices, lengths: Indices, begins: NDArray[Any]) -> NDArray[Any]:
        """Mark the first token of each item that `begins` a document or row, and those in rows."""
        edges = to_offsets(lengths)
        marks = np.zeros(edges[-1], bool)
        marks[edges[:-1][begins & (lengths > 0)]] = True
        if self.row:
            ends = self.storage.ends
            first, last = np.split(ends.find(np.concatenate([starts, starts + lengths - 1])), 2)
            if len(rows := np.flatnonzero(counts := last - first)):
                shifts = np.repeat((edges[:-1] - starts)[rows], counts[rows])
                marks[ends.ends(first[rows], counts[rows]) + shifts] = True
        return marks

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

    def _too_long(self, number: int, length: int, longest: int) -> Error:
        return Error(
            f"{self.location}, {'row' if self.row else 'document'} {number}: has {length:,} "
            f"tokens, and this format takes {longest:,} in one. Cut it with {option('eos_id')} "
            f"when you open it, or with {option('seq_len', 2048)}."
        )

    def _bad_id(self, ids: NDArray[Any], max_id: int, starts: Indices, lengths: Indices) -> Error:
        at = first_misfit(ids, max_id)
        run = np.searchsorted(edges := to_offsets(lengths), at, "right") - 1
        document = int(self.storage.ends.find(np.array([starts[run] + at - edges[run]]))[0])
        return misfit(f"{self.location}, document {document}", ids[at], max_id)


def first_misfit(ids: NDArray[Any], max_id: int) -> int:
    return int(np.flatnonzero((ids < 0) | (ids > np.uint64(max_id)))[0])


def misfit(where: str, id_: int, max_id: int) -> Error:
    return Error(
        f"{where}: the id {id_} does not fit in this format, whose ids run from 0 to {max_id:,}. "
        "Choose a wider one, such as tok32."
    )
