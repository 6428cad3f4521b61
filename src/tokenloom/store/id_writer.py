"""Writing a whole dataset from existing token ids."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self, cast

import msgspec
import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices
from tokenloom.core.errors import Error
from tokenloom.core.records import Place
from tokenloom.core.spelling import option
from tokenloom.store.folder import Folder
from tokenloom.store.manifest import (
    COLUMNS,
    MAX_ID,
    ColumnInfo,
    Ledger,
    Manifest,
    Split,
    TokenizerInfo,
    UnitInfo,
)
from tokenloom.store.writer import ShardWriter


class TokenBlock(NamedTuple):
    """Several documents, with their ids concatenated and each column concatenated likewise."""

    ids: NDArray[Any]
    lengths: Indices
    records: Sequence[int] | None = None
    """Record numbers. By default they continue from the previous block of the same file."""
    columns: Mapping[str, NDArray[Any]] = {}


class IdWriter:
    """Streams ids unchanged into a dataset. Without a `dtype`, it uses the narrowest that fits."""

    def __init__(
        self, folder: Folder, dtype: str | None = None, vocab_size: int | None = None
    ) -> None:
        self._folder, self._shards = folder, ShardWriter(folder)
        self._dtype = dtype or ("uint32" if (vocab_size or 0) > 1 << 16 else "uint16")
        self._vocabulary = min(vocab_size or MAX_ID + 1, MAX_ID + 1)
        self._limit = min(self._vocabulary - 1, 65535 if dtype == "uint16" else MAX_ID)
        self._columns: dict[str, ColumnInfo] = {}
        self._counts: Counter[int] = Counter()
        self.documents = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._shards.abandon()

    def add(self, documents: TokenBlock, slot: int = 0, file: str | None = None) -> None:
        ids, lengths, records, columns = documents
        count, first = len(lengths), self._counts[slot] + 1
        records = range(first, first + count) if records is None else records
        highest = int(ids.max(initial=0))
        if highest > self._limit or ids.min(initial=0) < 0:
            at = np.flatnonzero((ids < 0) | (ids > np.uint64(self._limit)))[0]
            number = int(np.searchsorted(np.cumsum(lengths), at, "right"))
            where = f"{file}, record {records[number]}"
            raise self._bad_id(where if file else f"Document {self.documents + number}", ids[at])
        if self._dtype == "uint16" and highest > 65535:
            self._dtype = "uint32"
            self._shards.widen()
        per: dict[str, dict[str, NDArray[Any]]] = {"token": {}, "document": {}}
        for name, values in columns.items():
            info, values = COLUMNS[name], values.astype(COLUMNS[name].dtype, copy=False)
            if info.per == "document":
                values = values.reshape(count, -1)
                info = structs.replace(info, width=values.shape[1])
            per[info.per][name], self._columns[name] = values, info
        ids, places = ids.astype(self._dtype, copy=False), [Place(slot)] * count
        self._shards.add(ids, lengths, records, places, per["token"], per["document"])
        self._counts[slot] += count
        self.documents += count

    def commit(
        self,
        tokenizer: TokenizerInfo | None = None,
        definition: str | None = None,
        *,
        units: Sequence[UnitInfo] = (),
        **fields: Any,
    ) -> None:
        shards = self._shards.finish()
        manifest = Manifest(
            dtype=cast(Literal["uint16", "uint32"], self._dtype),
            tokenizer=tokenizer,
            columns=dict(sorted(self._columns.items())),
            ledger=Ledger(read=self.documents, kept=self.documents),
            splits={"train": Split.of(shards)},
            units=msgspec.Raw(msgspec.json.encode(units)),
            **fields,
        )
        for shard in shards:
            for role in shard.files:
                self._folder.flush(shard.file(role))
        self._folder.commit(manifest, definition)

    def _bad_id(self, where: str, id_: int) -> Error:
        if id_ < 0 or self._limit == MAX_ID:
            remedy = "Mend the document"
        elif self._limit == self._vocabulary - 1:
            remedy = "Pass the tokenizer that made them"
        else:
            remedy = f"Pass {option('dtype', 'uint32')}"
        return Error(f"{where} has the id {id_}, but ids run from 0 to {self._limit}. {remedy}.")
