"""Plans in the cache: made once by whichever rank comes first, and checked before every use."""

import atexit
import shutil
import tempfile
from contextlib import ExitStack
from dataclasses import astuple
from functools import cache
from pathlib import Path

import numpy as np
from msgspec import Struct

from tokenloom.core.arrays import borders
from tokenloom.core.errors import Error
from tokenloom.core.hashing import digest
from tokenloom.loading.packing import planning
from tokenloom.loading.packing.planning import Rules, Tally
from tokenloom.store.cache import cache_folder
from tokenloom.store.column import Column, Extent
from tokenloom.store.dataset import Stored
from tokenloom.store.file import StoredFile
from tokenloom.store.folder import Folder, claim
from tokenloom.store.manifest import Checksum, shard_file
from tokenloom.store.sealed import read_sealed, sound_files, write_sealed
from tokenloom.store.writer import HashedFile

PAIR = np.dtype([("first", "<i8"), ("count", "<i8")])
_TABLES = {"rows": np.dtype("<i8"), "bins": PAIR, "pieces": PAIR}
"""For each bin, the row after its last; each bin's run of pieces; each piece's run of tokens."""


class Index(Struct):
    tally: Tally
    groups: list[tuple[int, int, int]]
    """The rows, bins and pieces before each group, and after the last."""
    files: dict[str, Checksum]


class Plan:
    def __init__(self, stored: Stored, rules: Rules) -> None:
        key = digest(stored.fingerprint, astuple(rules), planning.GROUP)
        try:
            path = cache_folder() / "plans" / key
            index = _read(path) or _read_or_make(path, stored, rules)
        except Error:  # a cache that is full, or cannot be written
            path = _temporary_cache() / key
            index = _read_or_make(path, stored, rules)
        self.tally, self.groups = index.tally, index.groups
        self.rows, self.bins, self.pieces = index.groups[-1]
        self.tables = {
            role: _column(path, index, role, self.pieces if role == "pieces" else self.bins)
            for role in _TABLES
        }


@cache
def _temporary_cache() -> Path:
    path = tempfile.mkdtemp(prefix="tokenloom-")
    atexit.register(shutil.rmtree, path, ignore_errors=True)
    return Path(path)


def _read(path: Path) -> Index | None:
    if index := read_sealed(path / "index.json", Index):
        names = {shard_file(checksum, role): checksum for role, checksum in index.files.items()}
        return index if sound_files(path, names) else None
    return None


def _read_or_make(path: Path, stored: Stored, rules: Rules) -> Index:
    with claim(path) as folder:
        return _read(path) or _make(stored, rules, folder)


def _column(folder: Path, index: Index, role: str, items: int) -> Column:
    path, dtype = folder / shard_file(index.files[role], role), _TABLES[role]
    file = StoredFile.just_checked(str(path), items * dtype.itemsize, index.files[role])
    return Column([Extent(file, items, dtype)])


def _make(stored: Stored, rules: Rules, folder: Folder) -> Index:
    stored.ends.verify()  # a plan from damaged data would outlive the repair
    tally, groups = Tally(), [(0, 0, 0)]
    with ExitStack() as stack:
        files = {role: HashedFile(folder, role) for role in _TABLES}
        for file in files.values():
            stack.callback(file.abandon)
        for group in planning.plan_groups(stored, rules, tally):
            rows, bins, pieces = groups[-1]
            ends = rows + borders(group.rows)
            files["rows"].write(ends[1:])
            files["bins"].write(
                np.stack([pieces + borders(group.sizes)[:-1], group.sizes], 1).ravel()
            )
            files["pieces"].write(group.pieces.ravel())
            groups.append((int(ends[-1]), bins + len(group.sizes), pieces + len(group.pieces)))
        index = Index(tally, groups, {role: file.finish() for role, file in files.items()})
    write_sealed(folder, "index.json", index)
    return index
