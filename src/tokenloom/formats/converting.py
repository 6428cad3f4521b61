"""`convert`: choosing the documents or rows to write, and the writer."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tokenloom.core.arrays import Indices, to_offsets
from tokenloom.core.errors import Error, UsageError, one_of, quoted, whole_number
from tokenloom.core.hashing import digest, key_of
from tokenloom.loading.permutation import permute
from tokenloom.store.id_writer import TokenBlock
from tokenloom.store.storage import Storage

FORMATS = ("tokenloom", "tfrecord", "megatron", "tok16", "tok32", "npz", "llmc")
_BLOCK = 1 << 20


class Items:
    """A dataset's documents, or its token stream in rows, in the order that they are written.

    A last row that is short stays last, so that rows can still be found by arithmetic.
    """

    def __init__(self, storage: Storage, row: int | None, seed: int | None) -> None:
        self.storage, self.row, self._seed = storage, row, seed
        self.count = -(-storage.num_tokens // row) if row else storage.documents
        self.identity = digest(storage.identity, row, seed)

    def blocks(
        self, limit: int, first: int = 0, stop: int | None = None, *, columns: bool = False
    ) -> Iterator[TokenBlock]:
        """About a million tokens at a time. An id above `limit` is refused."""
        storage, stop = self.storage, self.count if stop is None else min(stop, self.count)
        for low in range(first, stop, 1 << 14):
            numbers, starts, lengths = self._locate(low, min(low + (1 << 14), stop))
            cuts = np.flatnonzero(np.diff(to_offsets(lengths)[:-1] // _BLOCK)) + 1
            for part in np.split(np.arange(len(numbers)), cuts):
                runs = starts[part], lengths[part]
                if self._seed is None:
                    runs = runs[0][:1], runs[1].sum(keepdims=True)
                ids = storage.tokens.read_runs(*runs)
                if ids.max(initial=0) > limit or ids.min(initial=0) < 0:
                    raise self._misfit(ids, limit, *runs)
                more = {n: self._column(n, numbers[part], runs) for n in storage.columns if columns}
                yield TokenBlock(ids, lengths[part], (numbers[part] + 1).tolist(), more)

    def _column(self, name: str, numbers: Indices, runs: tuple[Indices, Indices]) -> Any:
        if (info := self.storage.manifest.columns[name]).per == "document":
            runs = numbers * info.width, np.full_like(numbers, info.width)
        return self.storage.columns[name].read_runs(*runs)

    def _locate(self, low: int, high: int) -> tuple[Indices, Indices, Indices]:
        numbers, tokens = np.arange(low, high), self.storage.num_tokens
        if self._seed is not None:
            moved = numbers[numbers < (size := tokens // self.row if self.row else self.count)]
            keys = np.full(len(moved), key_of("convert", self._seed), np.uint64)
            numbers[: len(moved)] = permute(moved, np.full_like(moved, size), keys)
        if self.row:
            return numbers, numbers * self.row, np.minimum(tokens - numbers * self.row, self.row)
        ones = np.ones_like(numbers)
        starts = self.storage.ends.ends(np.maximum(numbers - 1, 0), ones) * (numbers > 0)
        return numbers, starts, self.storage.ends.ends(numbers, ones) - starts

    def _misfit(self, ids: Any, limit: int, starts: Indices, lengths: Indices) -> Error:
        at = np.flatnonzero((ids < 0) | (ids > np.uint64(limit)))[0]
        run = np.searchsorted(edges := to_offsets(lengths), at, "right") - 1
        document = int(self.storage.ends.find(np.array([starts[run] + at - edges[run]]))[0])
        return Error(
            f"{self.storage.location}, document {document}: the id {ids[at]} does not fit in this "
            f"format, whose ids run from 0 to {limit:,}. Choose a wider one, such as tok32."
        )


@dataclass(frozen=True)
class Conversion:
    out: Path
    to: str
    seq_len: int | None = None
    shuffle: bool = False
    seed: int = 0
    name: str | None = None
    records_per_file: int = 100_000
    compression: str | None = None
    overwrite: bool = False

    def run(self, storage: Storage) -> dict[str, Any]:
        from tokenloom.formats import writers

        to, row = one_of("--to", self.to, FORMATS), None
        if self.seq_len is not None:
            row = whole_number("--seq-len", self.seq_len, minimum=1) + 1
        ending = self.out.suffix[1:].lower()
        if ending != to and ending in ("tok16", "tok32", "npz", "npy", "ds", "tfrecords"):
            raise UsageError(
                f"{self.out} would pass for another format. Give --out another ending."
            )
        if to != "tfrecord" and (self.name or self.compression):
            raise UsageError("--name and --compression are only for --to tfrecord.")
        if row and to == "tokenloom" and "features" in storage.columns:
            raise UsageError("This data has features for each document. Leave out --seq-len.")
        if not storage.num_tokens:
            raise Error(f"{storage.location} ({storage.split}) holds no tokens.")
        items = Items(storage, row, whole_number("--seed", self.seed) if self.shuffle else None)
        lost = [] if to == "tokenloom" else sorted(storage.columns)
        if lost:
            warnings.warn(f"--to {to} has no place for {quoted(lost)}: left out.", stacklevel=3)
        if to == "tfrecord":
            from tokenloom.formats.record_files import write_record_files

            written = write_record_files(items, self)
        else:
            written = {"files": writers.WRITERS[to](items, self), "padding": 0}
        counts = {"rows" if row else "documents": items.count, "tokens": storage.num_tokens}
        return {"format": to, **counts, **written, "columns_left_out": lost}

    def refuse_existing(self, *paths: Path) -> None:
        for path in paths:
            if path.is_dir():
                raise UsageError(f"{path} is a folder. For --to {self.to}, give --out a file name.")
            if path.exists() and not self.overwrite:
                raise UsageError(f"{path} exists, and was left as it is. Pass --overwrite.")
