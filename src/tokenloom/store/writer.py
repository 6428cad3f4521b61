"""Writing shards. Each file is named by its checksum, so writing it twice is harmless."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices, borders
from tokenloom.core.documents import Place
from tokenloom.core.errors import naming
from tokenloom.core.files import scratch_name
from tokenloom.store.folder import Folder
from tokenloom.store.manifest import ORIGIN, Shard, shard_file

SHARD_TOKENS = 1 << 28
SHARD_DOCUMENTS = 1 << 22


class HashedFile:
    """A file that is written in the scratch folder, and moved to its name once whole."""

    def __init__(self, folder: Folder, role: str) -> None:
        self._folder = folder
        self._role = role
        self._path = scratch_name(folder.scratch)
        self._hash = xxhash.xxh3_128()
        with naming(self._path, "write"):
            self._file = open(self._path, "wb")  # noqa: SIM115 - closed by finish or abandon

    def write(self, data: bytes | NDArray[Any]) -> None:
        view = data if isinstance(data, bytes) else np.ascontiguousarray(data).view(np.uint8).data
        self._hash.update(view)
        with naming(self._path, f"write the {self._role} of a shard"):
            self._file.write(view)

    def finish(self) -> str:
        """Publish the file, and return its checksum."""
        checksum = self._hash.hexdigest()
        target = self._folder.path / shard_file(checksum, self._role)
        with naming(target, "write"):
            self._file.close()
            target.parent.mkdir(exist_ok=True)
            os.replace(self._path, target)
        return checksum

    def contents(self) -> Path:
        """Where what has been written so far can be read."""
        with naming(self._path, "write"):
            self._file.flush()
        return self._path

    def abandon(self) -> None:
        with suppress(OSError):  # closing flushes, which fails again on a full disk
            self._file.close()
        self._path.unlink(missing_ok=True)


class ShardWriter:
    """Streams documents into shards, in constant memory.

    A shard ends with the first document that fills it, however the calls to `add` are cut.
    """

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._shards: list[Shard] = []
        self._files: dict[str, HashedFile] = {}
        self._places: dict[tuple[str | None, str | None], int] = {}
        self._documents = self._tokens = 0

    def add(
        self,
        tokens: NDArray[Any],
        lengths: Indices,
        records: Sequence[int],
        places: Sequence[Place],
        per_token: Mapping[str, NDArray[Any]] = {},
        per_document: Mapping[str, NDArray[Any]] = {},
    ) -> None:
        """Append documents. `tokens` and the columns already have their stored dtypes."""
        starts = borders(lengths)
        first = 0
        while first < len(lengths):
            filled = int(np.searchsorted(starts, starts[first] + SHARD_TOKENS - self._tokens))
            last = min(filled, first + SHARD_DOCUMENTS - self._documents, len(lengths))
            for role, values in {"tokens": tokens, **per_token}.items():
                self._write(role, values[starts[first] : starts[last]])
            for role, values in per_document.items():
                self._write(role, values[first:last].reshape(-1))
            self._write("ends", starts[first + 1 : last + 1] - starts[first] + self._tokens)
            self._write("origins", self._origins(records[first:last], places[first:last]))
            self._documents += last - first
            self._tokens += int(starts[last] - starts[first])
            if self._tokens >= SHARD_TOKENS or self._documents >= SHARD_DOCUMENTS:
                self._end_shard()
            first = last

    def widen(self) -> None:
        """Rewrite the uint16 tokens so far as uint32, for a caller that could not know."""
        for shard in self._shards:
            narrow = self._folder.path / shard.file("tokens")
            shard.files["tokens"] = self._widened(narrow).finish()
        if unfinished := self._files.get("tokens"):
            self._files["tokens"] = self._widened(unfinished.contents())
            unfinished.abandon()

    def finish(self) -> list[Shard]:
        if self._documents:
            self._end_shard()
        return self._shards

    def abandon(self) -> None:
        """Remove the unfinished shard, if any."""
        for file in self._files.values():
            file.abandon()

    def _widened(self, path: Path) -> HashedFile:
        wide = HashedFile(self._folder, "tokens")
        with naming(path, "read"), open(path, "rb") as narrow:
            while data := narrow.read(1 << 22):
                wide.write(np.frombuffer(data, np.uint16).astype(np.uint32))
        return wide

    def _write(self, role: str, data: bytes | NDArray[Any]) -> None:
        if role not in self._files:
            self._files[role] = HashedFile(self._folder, role)
        self._files[role].write(data)

    def _origins(self, records: Sequence[int], places: Sequence[Place]) -> NDArray[Any]:
        origins = np.zeros(len(records), ORIGIN)
        origins["record"] = records
        numbers = {place: self._place_number(place) for place in dict.fromkeys(places)}
        if len(numbers) == 1:
            origins["slot"], origins["place"] = places[0].slot, numbers[places[0]]
        else:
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
        files = {role: self._files[role].finish() for role in sorted(self._files)}
        self._shards.append(Shard(self._documents, self._tokens, files))
        self._files, self._places = {}, {}
        self._documents = self._tokens = 0
