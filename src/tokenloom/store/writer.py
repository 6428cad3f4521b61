"""Writing shards. Each file is named by its checksum, so writing it twice is harmless."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import xxhash
from msgspec import Struct
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices, to_offsets
from tokenloom.core.errors import wrap_os_errors
from tokenloom.core.hashing import checksum, file_checksum
from tokenloom.core.records import Place
from tokenloom.core.values import first_with_each_trait
from tokenloom.io.inputs import require_file
from tokenloom.io.page_cache import PAGE
from tokenloom.store.attributes import role_of, write_values
from tokenloom.store.folder import Folder
from tokenloom.store.manifest import ORIGIN, Shard, shard_file

SHARD_TOKENS = 1 << 28
SHARD_DOCUMENTS = 1 << 22


class HashedFile:
    """A file that is written in the scratch folder, then published under its checksum."""

    def __init__(self, folder: Folder, role: str) -> None:
        self._folder = folder
        self._role = role
        self._path = folder.temporary()
        self._hash = xxhash.xxh3_128()
        self._page, self.size, self._sums = xxhash.xxh3_64(), 0, bytearray()
        with wrap_os_errors(self._path, "write"):
            self._file = open(self._path, "wb")  # noqa: SIM115 - closed by finish or abandon

    def write(self, data: bytes | NDArray[Any]) -> None:
        view = data if isinstance(data, bytes) else np.ascontiguousarray(data).view(np.uint8).data
        self._hash.update(view)
        rest = memoryview(view)
        while len(rest):
            self._page.update(part := rest[: PAGE - self.size % PAGE])
            self.size, rest = self.size + len(part), rest[len(part) :]
            if self.size % PAGE == 0:
                self._sums += self._page.digest()
                self._page.reset()
        with wrap_os_errors(self._path, f"write the {self._role} of a shard"):
            self._file.write(view)

    def finish(self) -> str:
        """Publish the file, and return its checksum."""
        own = self._hash.hexdigest()
        with wrap_os_errors(self._folder.where(name := shard_file(own, self._role)), "write"):
            self._file.close()
        self._folder.publish(self._path, name)
        return own

    def finish_with_sums(self) -> dict[str, str]:
        """Publish the file and its page checksums, for range reads. Return checksums by role."""
        files = {self._role: self.finish()}
        if self.size > PAGE:
            data = bytes(self._sums) + (self._page.digest() if self.size % PAGE else b"")
            files[role := f"{self._role}_sums"] = checksum(data)
            self._folder.write(shard_file(files[role], role), data)
        return files

    def contents(self) -> Path:
        """Flush the unfinished file and return its path."""
        with wrap_os_errors(self._path, "write"):
            self._file.flush()
        return self._path

    def abandon(self) -> None:
        with suppress(OSError):  # closing flushes, which fails again on a full disk
            self._file.close()
        self._path.unlink(missing_ok=True)


def append_values(draft: HashedFile, values: Sequence[Any]) -> None:
    """Add an attribute's values to its draft. Its type is only known when the shard ends."""
    data = msgspec.msgpack.encode(values)
    draft.write(len(data).to_bytes(8, "little") + data)


def finish_values(folder: Folder, role: str, draft: HashedFile) -> str:
    """Turn a draft into an attribute's file, and return that file's checksum."""

    def lots() -> Iterator[list[Any]]:
        with wrap_os_errors(path := draft.contents(), "read"), open(path, "rb") as file:
            while size := file.read(8):
                yield msgspec.msgpack.decode(file.read(int.from_bytes(size, "little")))

    made = publish_values(folder, role, lots)
    draft.abandon()
    return made


def publish_values(folder: Folder, role: str, lots: Callable[[], Iterable[Sequence[Any]]]) -> str:
    """Write an attribute's file, and return its checksum. `lots` gives the values, twice."""
    traits, path = (
        {trait for lot in lots() for trait in first_with_each_trait(lot)},
        folder.temporary(),
    )
    try:
        with wrap_os_errors(path, "write an attribute of a shard"):
            write_values(str(path), lots(), traits)
            own = file_checksum(path)
        folder.publish(path, shard_file(own, role))
    finally:
        path.unlink(missing_ok=True)
    return own


class WriterState(Struct):
    """All that a `ShardWriter` holds, apart from the files of its unfinished shard."""

    shards: list[Shard]
    documents: int
    tokens: int
    places: list[tuple[str | None, str | None]]


class ShardWriter:
    """Streams documents into shards, in constant memory.

    A shard ends with the first document that fills it, however documents are batched for `add`.
    """

    def __init__(self, folder: Folder, attributes: Sequence[str] = ()) -> None:
        self._folder, self._attributes = folder, list(map(role_of, attributes))
        self.shards: list[Shard] = []
        self.unfinished: dict[str, HashedFile] = {}
        """The files of the shard that is being written, by role."""
        self._places: dict[tuple[str | None, str | None], int] = {}
        self._documents = self._tokens = 0

    def add(
        self,
        tokens: NDArray[Any] | Iterator[NDArray[Any]],
        lengths: Indices,
        records: Sequence[int],
        places: Sequence[Place],
        per_token: Mapping[str, NDArray[Any]] = {},
        per_document: Mapping[str, NDArray[Any]] = {},
        kept: Sequence[Sequence[Any]] = (),
    ) -> None:
        """Append documents. `tokens` and the columns already have their stored dtypes.

        The tokens of a single document may come as an iterator of pieces. `kept` has each
        document's value of each attribute.
        """
        starts = to_offsets(lengths)
        first = 0
        while first < len(lengths):
            filled = int(np.searchsorted(starts, starts[first] + SHARD_TOKENS - self._tokens))
            last = min(filled, first + SHARD_DOCUMENTS - self._documents, len(lengths))
            own = slice(starts[first], starts[last])
            for piece in [tokens[own]] if isinstance(tokens, np.ndarray) else tokens:
                self._write("tokens", piece)
            for role, values in per_token.items():
                self._write(role, values[own])
            for role, values in per_document.items():
                self._write(role, values[first:last].reshape(-1))
            for role, column in zip(
                self._attributes, zip(*kept[first:last], strict=True), strict=True
            ):
                append_values(self._file(role), column)
            self._write("ends", starts[first + 1 : last + 1] - starts[first] + self._tokens)
            self._write("origins", self._origins(records[first:last], places[first:last]))
            self._documents += last - first
            self._tokens += int(starts[last] - starts[first])
            if self._tokens >= SHARD_TOKENS or self._documents >= SHARD_DOCUMENTS:
                self._end_shard()
            first = last

    def state(self) -> WriterState:
        return WriterState(self.shards, self._documents, self._tokens, list(self._places))

    def restore(self, state: WriterState, unfinished: dict[str, HashedFile]) -> None:
        """Continue where another writer was when it gave `state`."""
        self.shards, self.unfinished = state.shards, unfinished
        self._documents, self._tokens = state.documents, state.tokens
        self._places = {place: number for number, place in enumerate(state.places, 1)}

    def widen(self) -> None:
        """Rewrite the uint16 tokens written so far as uint32, once a larger id turns up."""
        for shard in self.shards:
            wide = self._widened(self._folder.where(shard.file("tokens")))
            shard.files = shard.files_with(wide.finish_with_sums())
        if narrow := self.unfinished.get("tokens"):
            self.unfinished["tokens"] = self._widened(str(narrow.contents()))
            narrow.abandon()

    def finish(self) -> list[Shard]:
        if self._documents:
            self._end_shard()
        return self.shards

    def abandon(self) -> None:
        """Remove the unfinished shard, if any."""
        for file in self.unfinished.values():
            file.abandon()

    def _widened(self, path: str) -> HashedFile:
        wide, narrow = HashedFile(self._folder, "tokens"), require_file(path)
        for start in range(0, narrow.size, 1 << 22):
            data = narrow.read(start, start + (1 << 22))
            wide.write(np.frombuffer(data, np.uint16).astype(np.uint32))
        return wide

    def _write(self, role: str, data: bytes | NDArray[Any]) -> None:
        self._file(role).write(data)

    def _file(self, role: str) -> HashedFile:
        if role not in self.unfinished:
            self.unfinished[role] = HashedFile(self._folder, role)
        return self.unfinished[role]

    def _origins(self, records: Sequence[int], places: Sequence[Place]) -> NDArray[Any]:
        origins = np.zeros(len(records), ORIGIN)
        is_range = isinstance(records, range) and records.step == 1
        origins["record"] = records[0] + np.arange(len(records)) if is_range else records
        if places.count(places[0]) == len(places):
            origins["slot"], origins["place"] = places[0].slot, self._place_number(places[0])
        else:
            numbers = {place: self._place_number(place) for place in dict.fromkeys(places)}
            origins["slot"] = [place.slot for place in places]
            origins["place"] = [numbers[place] for place in places]
        return origins

    def _place_number(self, place: Place) -> int:
        if place.file is None and place.member is None:
            return 0
        return self._places.setdefault((place.file, place.member), len(self._places) + 1)

    def _end_shard(self) -> None:
        if self._places:
            self._write("places", json.dumps(list(self._places), separators=(",", ":")).encode())
        made: dict[str, str] = {}
        for role, file in self.unfinished.items():
            if role in self._attributes:
                made[role] = finish_values(self._folder, role, file)
            else:
                made |= file.finish_with_sums()
        files = dict(sorted(made.items()))
        self.shards.append(Shard(self._documents, self._tokens, files))
        self.unfinished, self._places = {}, {}
        self._documents = self._tokens = 0
