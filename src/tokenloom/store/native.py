"""One split of a dataset in tokenloom's own format. Opening it reads only the manifest."""

import json
import time
from functools import cached_property

import msgspec
import numpy as np

from tokenloom.core.errors import Error, NoSplit, quoted, wrap_os_errors
from tokenloom.core.hashing import checksum
from tokenloom.core.records import Origin
from tokenloom.core.spelling import option
from tokenloom.io import remote
from tokenloom.io.inputs import absolute
from tokenloom.io.local_file import REMEDY, LocalFile
from tokenloom.io.remote_file import RemoteFile
from tokenloom.io.urls import is_url
from tokenloom.store.column import Column, Extent
from tokenloom.store.ends import Ends
from tokenloom.store.manifest import MANIFEST, ORIGIN, Shard, UnitInfo, checksum_in, read_manifest
from tokenloom.store.storage import Storage


class NativeStorage(Storage):
    def __init__(self, folder: str, split: str) -> None:
        self._opened_at = time.time_ns()
        manifest = read_manifest(folder)
        if split not in manifest.splits:
            remedy = f" Build it with {option('val_fraction')}." if split == "val" else ""
            raise NoSplit(
                f'{folder} has no "{split}" split (it has {quoted(manifest.splits)}).{remedy}'
            )
        self.folder, self._remote = absolute(folder), is_url(folder)
        super().__init__(self.folder, manifest, split)
        self._places: tuple[int, list[list[str | None]]] = (-1, [])

    @property
    def fingerprint(self) -> str:
        return self.manifest.splits[self.split].fingerprint

    @cached_property
    def tokens(self) -> Column:
        return self._column("tokens")

    @cached_property
    def ends(self) -> Ends:
        return Ends(self._column("ends"), [shard.tokens for shard in self.shards])

    @cached_property
    def columns(self) -> dict[str, Column]:
        return {name: self._column(name) for name in self.manifest.columns}

    def definition(self) -> str | None:
        if self._definition is None and (info := self.manifest.tokenizer):
            return self.read_whole(info.file, info.checksum).decode()
        return self._definition

    def origin(self, document: int) -> Origin:
        record, slot, place = self.origins.read(document, document + 1)[0].tolist()
        number = int(np.searchsorted(self.origins.starts, document, "right")) - 1
        file, member = self._places_of(number)[place - 1] if place else (None, None)
        if file is None and self._units:
            unit = self._units[self.shards[number].unit]
            file, record = unit.files[slot], record + unit.first_record - 1
        return Origin(file, record, member)

    def checksums(self) -> dict[str, str]:
        names = [shard.file(role) for shard in self.shards for role in shard.files]
        names += [info.file] if (info := self.manifest.tokenizer) and not self._definition else []
        return {f"{self.folder}/{name}": checksum_in(name) for name in names}

    def read_whole(self, name: str, expected: str) -> bytes:
        path = f"{self.folder}/{name}"
        if is_url(path):
            return remote.read(path, check=lambda data: checksum(data) == expected)
        with wrap_os_errors(path, "read"), open(path, "rb") as file:
            data = file.read()
        if (found := checksum(data)) != expected:
            raise Error(f"{path}: damaged: its checksum is {found}, not {expected}. {REMEDY}")
        return data

    @cached_property
    def origins(self) -> Column:
        return self._column("origins")

    def _column(self, role: str) -> Column:
        dtype: np.dtype[np.generic]
        if role == "tokens":
            dtype, per, width = np.dtype(self.manifest.dtype), "token", 1
        elif role in ("ends", "origins"):
            dtype, per, width = ORIGIN if role == "origins" else np.dtype("<i8"), "document", 1
        else:
            info = self.manifest.columns[role]
            dtype, per, width = np.dtype(info.dtype), info.per, info.width
        extents = []
        for shard in self.shards:
            items = shard.tokens if per == "token" else shard.documents * width
            extents.append(Extent(self._file(shard, role, items * dtype.itemsize), items, dtype))
        return Column(extents)

    def _file(self, shard: Shard, role: str, size: int) -> LocalFile | RemoteFile:
        path, sums = f"{self.folder}/{shard.file(role)}", None
        if not self._remote:
            return LocalFile(path, size, shard.files[role], self._opened_at)
        if (sums_role := f"{role}_sums") in shard.files:
            sums = f"{self.folder}/{shard.file(sums_role)}", shard.files[sums_role]
        return RemoteFile(path, size, shard.files[role], sums)

    @cached_property
    def _units(self) -> list[UnitInfo]:
        try:
            return msgspec.json.decode(self.manifest.units, type=list[UnitInfo])
        except msgspec.DecodeError as error:
            raise Error(f"{self.folder}/{MANIFEST}: damaged ({error}). {REMEDY}") from None

    def _places_of(self, number: int) -> list[list[str | None]]:
        latest = self._places
        if latest[0] != number:
            shard = self.shards[number]
            data = self.read_whole(shard.file("places"), shard.files["places"])
            latest = self._places = number, json.loads(data)
        return latest[1]
