"""A split's list of shards: in the manifest if it is short, and else in binary files.

A million shards would make a manifest of 500 MB. A table costs a reader 16 bytes for each shard,
and the row with a shard's checksums is read only when that shard is.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Protocol

import msgspec
import numpy as np

from tokenloom.core.arrays import Indices, to_offsets
from tokenloom.core.hashing import checksum
from tokenloom.io.page_cache import PAGE
from tokenloom.io.remote_file import page_sums
from tokenloom.store.column import Column
from tokenloom.store.manifest import Manifest, Shard, Split, TableInfo, UnitInfo, shard_file

MAX_INLINE = 1024
"""The most shards, and the most units, that a manifest lists itself."""
_ABSENT = bytes(16)


class Shards(Protocol):
    """The shards of a split that hold documents."""

    documents: Indices
    tokens: Indices

    def take(self, numbers: Sequence[int]) -> list[Shard]: ...

    def unit_of(self, number: int) -> UnitInfo | None: ...

    def units(self) -> tuple[list[int], msgspec.Raw]:
        """Return the number of each shard's unit, and the JSON list of all units."""


class InlineShards:
    def __init__(self, split: Split, units: msgspec.Raw) -> None:
        self._shards, self._units_json = [s for s in split.shards if s.documents], bytes(units)
        self.documents = np.array([shard.documents for shard in self._shards], np.int64)
        self.tokens = np.array([shard.tokens for shard in self._shards], np.int64)

    def take(self, numbers: Sequence[int]) -> list[Shard]:
        return [self._shards[number] for number in numbers]

    def unit_of(self, number: int) -> UnitInfo | None:
        return self._units[self._shards[number].unit] if self._units else None

    def units(self) -> tuple[list[int], msgspec.Raw]:
        return [shard.unit for shard in self._shards], msgspec.Raw(self._units_json)

    @cached_property
    def _units(self) -> list[UnitInfo]:
        return msgspec.json.decode(self._units_json, type=list[UnitInfo])


class TableShards:
    def __init__(self, table: TableInfo, open_file: Callable[[dict[str, str], str, int], Column]):
        """`open_file` takes checksums by role, a role and a size, and gives that file's bytes."""
        self._roles, self._row = table.roles, _row_dtype(table.roles)
        counts = open_file(table.files, "counts", 16 * table.shards).read(0, 16 * table.shards)
        self.documents, self.tokens = counts.view("<i8").reshape(2, -1)
        self._rows = open_file(table.files, "rows", self._row.itemsize * table.shards)
        self._units = open_file(table.files, "units", table.units_bytes)

    def take(self, numbers: Sequence[int]) -> list[Shard]:
        shards = []
        for number, sums in zip(numbers, self._read(numbers)["files"].tolist(), strict=True):
            pairs = zip(self._roles, sums, strict=True)
            files = {role: value.hex() for role, value in pairs if value != _ABSENT}
            shards.append(Shard(int(self.documents[number]), int(self.tokens[number]), files))
        return shards

    def unit_of(self, number: int) -> UnitInfo | None:
        start, stop = self._read([number])["unit"][0].tolist()
        data = self._units.read(start, stop).tobytes()
        return msgspec.json.decode(data, type=UnitInfo) if data else None

    def units(self) -> tuple[list[int], msgspec.Raw]:
        lines = self._units.read(0, len(self._units)).tobytes().splitlines()
        starts = self._read(range(len(self.tokens)))["unit"][:, 0]
        numbers = np.searchsorted(to_offsets([len(line) + 1 for line in lines]), starts)
        return numbers.tolist(), msgspec.Raw(b"[%b]" % b",".join(lines))

    def _read(self, numbers: Sequence[int]) -> np.ndarray:
        starts = np.array(numbers, np.int64) * self._row.itemsize
        return self._rows.read_runs(starts, np.full_like(starts, self._row.itemsize)).view(
            self._row
        )


def _row_dtype(roles: Sequence[str]) -> np.dtype[np.void]:
    return np.dtype([("unit", "<i8", (2,)), ("files", "V16", (len(roles),))])


def move_to_tables(manifest: Manifest) -> dict[str, bytes]:
    """Move a large manifest's shards and units into tables. Return the files to write, by name."""
    units = msgspec.json.decode(manifest.units, type=list[msgspec.Raw])
    if max(len(units), sum(len(split.shards) for split in manifest.splits.values())) <= MAX_INLINE:
        return {}
    units = [msgspec.Raw(msgspec.json.format(unit, indent=-1)) for unit in units]
    unit_lines = b"".join(bytes(unit) + b"\n" for unit in units)
    unit_offsets = to_offsets([len(unit) + 1 for unit in units] or [0])
    written: dict[str, bytes] = {}
    for split in manifest.splits.values():
        shards = [shard for shard in split.shards if shard.documents]
        roles = sorted({role for shard in shards for role in shard.files})
        rows = np.zeros(len(shards), _row_dtype(roles))
        numbers = np.array([shard.unit for shard in shards], np.int64)
        rows["unit"] = np.stack([unit_offsets[numbers], unit_offsets[numbers + 1]], axis=1)
        for column, role in enumerate(roles):
            sums = "".join(shard.files.get(role) or _ABSENT.hex() for shard in shards)
            rows["files"][:, column] = np.frombuffer(bytes.fromhex(sums), "V16")
        counts = np.array([[s.documents for s in shards], [s.tokens for s in shards]], "<i8")
        contents = {"counts": counts.tobytes(), "rows": rows.tobytes(), "units": unit_lines}
        contents |= {
            f"{r}_sums": page_sums(data) for r, data in contents.items() if len(data) > PAGE
        }
        files = {role: checksum(data) for role, data in contents.items()}
        written |= {shard_file(files[role], role): data for role, data in contents.items()}
        split.table = TableInfo(*split.totals(), roles, len(unit_lines), files)
        split.shards = []
    manifest.units = msgspec.Raw(b"[]")
    return written
