"""`Dataset`: one split of a stored dataset."""

import json
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from tokenloom.core.documents import Origin
from tokenloom.core.errors import Error, OutOfRange, UsageError, naming, quoted, whole_number
from tokenloom.core.hashing import checksum
from tokenloom.store.column import Column, Extent
from tokenloom.store.ends import Ends
from tokenloom.store.file import REMEDY, StoredFile
from tokenloom.store.manifest import MANIFEST, Manifest, Shard, UnitInfo, read_manifest
from tokenloom.store.writer import ORIGIN

Decode = Callable[[list[int]], str]
MakeDecoder = Callable[[str, int | None, int | None], Decode]
"""From a tokenizer's JSON and the BOS and EOS that were added. The store knows no tokenizers."""


class Stored:
    """The inside of a `Dataset`: its manifest, and its files as columns. Nothing is read early."""

    def __init__(self, folder: Path, split: str) -> None:
        self.opened_at = time.time_ns()
        self.manifest = read_manifest(folder)
        self.folder = folder.absolute()
        self.split = split
        if split not in self.manifest.splits:
            remedy = " Build it with --val-fraction." if split == "val" else ""
            raise UsageError(
                f'{folder} has no "{split}" split (it has {quoted(self.manifest.splits)}).{remedy}'
            )
        self.fingerprint = self.manifest.splits[split].fingerprint
        self.shards = [shard for shard in self.manifest.splits[split].shards if shard.documents]
        self.documents = sum(shard.documents for shard in self.shards)
        self.num_tokens = sum(shard.tokens for shard in self.shards)
        self._places: tuple[int, list[list[str | None]]] = (-1, [])

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "manifest": self.manifest.encode()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        manifest = msgspec.json.decode(state["manifest"], type=Manifest)
        self.__dict__.update(state, manifest=manifest)

    @cached_property
    def tokens(self) -> Column:
        return self._column("tokens", np.dtype(self.manifest.dtype), lambda shard: shard.tokens)

    @cached_property
    def ends(self) -> Ends:
        column = self._column("ends", np.dtype("<i8"), lambda shard: shard.documents)
        return Ends(column, [shard.tokens for shard in self.shards])

    @cached_property
    def columns(self) -> dict[str, Column]:
        """The optional columns. A per-document one has `width` items for each document."""
        return {name: self._optional_column(name) for name in self.manifest.columns}

    def checked(self, index: int) -> int:
        index = whole_number("A document's index", index)
        if not -self.documents <= index < self.documents:
            raise OutOfRange(
                f"There is no document {index:,}: {self.folder} has {self.documents:,}, "
                "counted from 0."
            )
        return index % self.documents

    def origin(self, document: int) -> Origin:
        record, slot, place = self._origins.read(document, document + 1)[0].tolist()
        number = int(np.searchsorted(self._origins.starts, document, "right")) - 1
        file, member = self._places_of(number)[place - 1] if place else (None, None)
        if file is None and self._units:
            unit = self._units[self.shards[number].unit]
            file, record = unit.files[slot], record + unit.first_record - 1
        return Origin(file, record, member)

    def read_whole(self, name: str, expected: str) -> bytes:
        path = self.folder / name
        with naming(path, "read"):
            data = path.read_bytes()
        if (found := checksum(data)) != expected:
            raise Error(f"{path}: damaged: its checksum is {found}, not {expected}. {REMEDY}")
        return data

    def _optional_column(self, name: str) -> Column:
        info = self.manifest.columns[name]
        return self._column(
            name,
            np.dtype(info.dtype),
            lambda shard: shard.tokens if info.per == "token" else shard.documents * info.width,
        )

    def _column(self, role: str, dtype: np.dtype[Any], count: Callable[[Shard], int]) -> Column:
        def extent(shard: Shard) -> Extent:
            path, size = f"{self.folder}/{shard.file(role)}", count(shard) * dtype.itemsize
            file = StoredFile(path, size, shard.files[role], self.opened_at)
            return Extent(file, count(shard), dtype)

        return Column(map(extent, self.shards))

    @cached_property
    def _origins(self) -> Column:
        return self._column("origins", ORIGIN, lambda shard: shard.documents)

    @cached_property
    def _units(self) -> list[UnitInfo]:
        try:
            return msgspec.json.decode(self.manifest.units, type=list[UnitInfo])
        except msgspec.DecodeError as error:
            raise Error(f"{self.folder / MANIFEST}: damaged ({error}). {REMEDY}") from None

    def _places_of(self, number: int) -> list[list[str | None]]:
        latest = self._places
        if latest[0] != number:
            shard = self.shards[number]
            data = self.read_whole(shard.file("places"), shard.files["places"])
            latest = self._places = number, json.loads(data)
        return latest[1]


class Dataset:
    """A sequence of tokenized documents on disk. Get one from `tl.open`, `tl.build` or `tl.write`.

    It holds no tokens in memory, and can be shared by threads and sent to other processes.
    """

    __module__ = "tokenloom"

    def __init__(self, stored: Stored, make_decoder: MakeDecoder) -> None:
        self._stored = stored
        self._make_decoder = make_decoder
        self._decode: Decode | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self._stored, self._make_decoder)

    def __repr__(self) -> str:
        return (
            f"<Dataset {self._stored.folder} ({self._stored.split}): "
            f"{len(self):,} documents, {self.num_tokens:,} tokens>"
        )

    def __len__(self) -> int:
        """The number of documents."""
        return self._stored.documents

    @property
    def num_tokens(self) -> int:
        """The number of tokens, with each document's BOS and EOS."""
        return self._stored.num_tokens

    @property
    def vocab_size(self) -> int | None:
        """One more than the tokenizer's largest id, or None if there is no tokenizer."""
        tokenizer = self._stored.manifest.tokenizer
        return tokenizer.vocab_size if tokenizer else None

    def __getitem__(self, index: int) -> NDArray[np.unsignedinteger]:
        """A document's token ids, in a new array of the stored width."""
        index = self._stored.checked(index)
        start, stop = self._stored.ends.borders(index, index + 1).tolist()
        return self._stored.tokens.read(start, stop)

    def __iter__(self) -> Iterator[NDArray[np.unsignedinteger]]:
        """Every document in order, read a few MB at a time."""
        first = 0
        while first < len(self):
            edges = self._stored.ends.borders(first, min(first + 4096, len(self)))
            edges = edges[: max(2, int(np.searchsorted(edges, edges[0] + (1 << 21))))]
            tokens = self._stored.tokens.read(edges[0], edges[-1])
            for start, stop in pairwise((edges - edges[0]).tolist()):
                yield tokens[start:stop].copy()
            first += len(edges) - 1

    def text(self, index: int) -> str:
        """A document decoded, without the BOS and EOS that the build added."""
        ids = self[index].tolist()
        if self._decode is None:
            info = self._stored.manifest.tokenizer
            if info is None:
                raise UsageError(
                    f"{self._stored.folder} has no tokenizer, so it has no text. "
                    "Pass tokenizer= when you write it."
                )
            definition = self._stored.read_whole(info.file, info.checksum).decode()
            self._decode = self._make_decoder(definition, info.bos_id, info.eos_id)
        return self._decode(ids)

    def origin(self, index: int) -> Origin:
        """The file and record that a document came from."""
        return self._stored.origin(self._stored.checked(index))


def inside(dataset: Dataset) -> Stored:
    """For tokenloom's other packages. It is no attribute, to keep `Dataset`'s surface small."""
    return dataset._stored
