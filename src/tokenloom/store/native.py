"""One split of a dataset in tokenloom's own format. Opening it reads only the manifest."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from tokenloom.core.arrays import Indices, to_offsets
from tokenloom.core.errors import Error, NoSplit, quoted
from tokenloom.core.hashing import checksum
from tokenloom.core.records import Origin
from tokenloom.core.spelling import option
from tokenloom.core.threads import thread_map
from tokenloom.io import remote
from tokenloom.io.inputs import Stamp, absolute
from tokenloom.io.local_file import REMEDY, LocalFile, read_checked
from tokenloom.io.remote_file import RemoteFile
from tokenloom.io.urls import is_url
from tokenloom.store.attributes import DocumentNumbers, arrow_type, by_part, read_values
from tokenloom.store.column import Column, FileSeries, OpenFiles
from tokenloom.store.ends import Ends
from tokenloom.store.folder import BucketFolder, Folder
from tokenloom.store.items import Items
from tokenloom.store.manifest import MANIFEST, ORIGIN, Manifest, Shard, checksum_in, shard_file
from tokenloom.store.shard_table import InlineShards, Shards, TableShards
from tokenloom.store.storage import Storage
from tokenloom.store.versions import read_manifest, version_with

if TYPE_CHECKING:
    import pyarrow as pa

_ROWS_AT_ONCE = 1 << 14


@dataclass(frozen=True)
class StoredFiles:
    """Opens the files of a dataset."""

    folder: Folder
    opened_at: int

    @classmethod
    def of(cls, folder: str, manifest: Manifest, opened_at: int | None = None) -> "StoredFiles":
        kind = BucketFolder if is_url(folder) else Folder
        return cls(kind(absolute(folder), nested=manifest.nested), opened_at or time.time_ns())

    def open(self, sums: Mapping[str, str], role: str, size: int) -> LocalFile | RemoteFile:
        """Open the file of one role, given the checksums of a shard's files by role."""
        path, pages = self.folder.where(shard_file(sums[role], role)), None
        if own := sums.get(f"{role}_sums"):
            pages = self.folder.where(shard_file(own, f"{role}_sums")), own
        if isinstance(self.folder, BucketFolder):
            return RemoteFile(path, size, sums[role], pages)
        return LocalFile(path, size, sums[role], self.opened_at, pages)

    def series(self, items: Indices, dtype: np.dtype[Any], open_: OpenFiles) -> Column:
        return Column([FileSeries(items, dtype, isinstance(self.folder, BucketFolder), open_)])

    def as_bytes(self, sums: Mapping[str, str], role: str, size: int) -> Column:
        return self.as_items(sums, role, size, np.dtype(np.uint8))

    def as_items(
        self, sums: Mapping[str, str], role: str, items: int, dtype: np.dtype[Any]
    ) -> Column:
        opener = partial(_only, self.open(sums, role, items * dtype.itemsize))
        return self.series(np.array([items]), dtype, opener)

    def read_whole(self, name: str) -> bytes:
        path, expected = self.folder.where(name), checksum_in(name)
        if is_url(path):
            return remote.read(path, check=lambda data: checksum(data) == expected)
        return read_checked(path, expected)


def _only(file: LocalFile | RemoteFile, _: Sequence[int]) -> list[LocalFile | RemoteFile]:
    return [file]


def _open_shards(
    files: StoredFiles,
    shards: Shards,
    role: str,
    sizes: Indices,
    width: int,
    numbers: Sequence[int],
) -> list[LocalFile | RemoteFile]:
    pairs = zip(numbers, shards.take(numbers), strict=True)
    return [files.open(shard.files, role, int(sizes[n]) * width) for n, shard in pairs]


class NativeStorage(Storage):
    def __init__(self, folder: str, split: str, manifest: Manifest | None = None) -> None:
        """Open the latest version, unless the `manifest` of another is given."""
        opened_at, manifest = time.time_ns(), manifest or read_manifest(folder)
        if split not in manifest.splits:
            remedy = f" Build it with {option('val_fraction')}." if split == "val" else ""
            raise NoSplit(
                f'{folder} has no "{split}" split (it has {quoted(manifest.splits)}).{remedy}'
            )
        self._files = StoredFiles.of(folder, manifest, opened_at)
        super().__init__(self._files.folder.location, manifest, split)
        self.version = manifest.data_version
        self._own_split = manifest.splits[split]
        self._places: tuple[int, list[list[str | None]]] = (-1, [])

    @classmethod
    def open(cls, folder: str, split: str, version: str | None = None) -> "NativeStorage":
        return cls.checked(folder, split, read_manifest(folder, version))

    @classmethod
    def checked(cls, folder: str, split: str, manifest: Manifest) -> "NativeStorage":
        storage = cls(folder, split, manifest)
        if storage.manifest.version == 1:
            storage._check_token_counts()
        return storage

    def other_split(self, split: str) -> "NativeStorage":
        """Open another split of this very version, with the tokenizer that this one has."""
        other = NativeStorage(self.location, split, self.manifest)
        other._definition = self._definition
        return other

    @property
    def fingerprint(self) -> str:
        return self._own_split.fingerprint

    @cached_property
    def shards(self) -> Shards:
        if table := self._own_split.table:
            return TableShards(table, self._files.as_bytes)
        return InlineShards(self._own_split, self.manifest.units)

    @cached_property
    def tokens(self) -> Column:
        return self._column("tokens", self.shards.tokens, np.dtype(self.manifest.dtype))

    @cached_property
    def ends(self) -> Ends:
        return Ends(
            self._column("ends", self.shards.documents, np.dtype("<i8")), self.shards.tokens
        )

    @cached_property
    def origins(self) -> Column:
        return self._column("origins", self.shards.documents, ORIGIN)

    @cached_property
    def columns(self) -> dict[str, Items]:
        shards = self.shards
        return {
            name: self._column(
                name,
                shards.tokens if info.per == "token" else shards.documents * info.width,
                np.dtype(info.dtype),
            )
            for name, info in self.manifest.columns.items()
        }

    def definition(self) -> str | None:
        if self._definition is None and (info := self.manifest.tokenizer):
            return self._files.read_whole(info.file).decode()
        return self._definition

    def origin(self, document: int) -> Origin:
        record, slot, place = self.origins.read(document, document + 1)[0].tolist()
        number = int(np.searchsorted(self.origins.starts, document, "right")) - 1
        file, member = self._places_of(number)[place - 1] if place else (None, None)
        try:
            if file is None and (unit := self.shards.unit_of(number)):
                file, record = unit.files[slot], record + unit.first_record - 1
        except (msgspec.DecodeError, IndexError) as error:
            path = self._files.folder.where(MANIFEST)
            raise Error(f"{path}: its units are damaged ({error}). {REMEDY}") from None
        return Origin(file, record, member)

    def attribute(self, name: str, documents: DocumentNumbers) -> "pa.ChunkedArray":
        """It reads the whole file of each shard that has some of the documents."""
        import pyarrow as pa

        info, parts = self.attribute_infos[name], dict(by_part(self._firsts, documents))

        def read(pair: tuple[Shard, DocumentNumbers]) -> list["pa.Array"]:
            shard, rows = pair
            if info.role not in shard.files:
                return [pa.nulls(len(rows), arrow_type(info.type))]
            data = self._files.read_whole(shard.file(info.role))
            return list(read_values(data, rows, info.type).chunks)

        pairs = zip(self.shards.take(list(parts)), parts.values(), strict=True)
        found = thread_map(read, pairs, 8) if is_url(self.location) else map(read, pairs)
        return pa.chunked_array([chunk for own in found for chunk in own], arrow_type(info.type))

    @cached_property
    def _firsts(self) -> Indices:
        return to_offsets(self.shards.documents)

    def all_shards(self) -> Iterator[Shard]:
        count = len(self.shards.tokens)
        for low in range(0, count, _ROWS_AT_ONCE):
            yield from self.shards.take(range(low, min(low + _ROWS_AT_ONCE, count)))

    def file_names(self) -> Iterator[str]:
        """Yield the name of every file that this split needs, but for the manifest."""
        if (info := self.manifest.tokenizer) and not self._definition:
            yield info.file
        if table := self._own_split.table:
            yield from (shard_file(value, role) for role, value in table.files.items())
        for shard in self.all_shards():
            yield from map(shard.file, shard.files)

    def checksums(self) -> Iterator[tuple[str, str]]:
        return ((self._files.folder.where(name), checksum_in(name)) for name in self.file_names())

    def version_with(self, fingerprint: str) -> str | None:
        return version_with(self._files.folder.location, self.split, fingerprint)

    def _column(self, role: str, items: Indices, dtype: np.dtype[Any]) -> Column:
        opener = partial(_open_shards, self._files, self.shards, role, items, dtype.itemsize)
        return self._files.series(items, dtype, opener)

    def _places_of(self, number: int) -> list[list[str | None]]:
        latest = self._places
        if latest[0] != number:
            data = self._files.read_whole(self.shards.take([number])[0].file("places"))
            latest = self._places = number, json.loads(data)
        return latest[1]

    def _check_token_counts(self) -> None:
        """Compare the counts of format 1 with the files' sizes, since nothing else covers them.

        A file that is missing or damaged is not the manifest's fault, and is left to its reader.
        """
        folder, width = self._files.folder, np.dtype(self.manifest.dtype).itemsize
        counts = [(shard.file("tokens"), shard.tokens) for shard in self._own_split.shards]
        stamps: dict[str, Stamp | None] = {}
        with suppress(Error):  # a reader may be allowed to fetch objects, but not to list them
            stamps |= folder.stamps(name for name, _ in counts)
        rest = [name for name, _ in counts if name not in stamps]
        stamps.update(zip(rest, thread_map(folder.stamp, rest, remote.THREADS), strict=True))
        for name, tokens in counts:
            size = stamp[0] if (stamp := stamps[name]) else tokens * width
            if size != tokens * width and folder.holds(name, checksum_in(name)):
                raise Error(
                    f"{folder.where(MANIFEST)}: damaged or edited: it gives {name} {tokens:,} "
                    f"tokens of {self.manifest.dtype}, but that file has {size:,} bytes. {REMEDY}"
                )
