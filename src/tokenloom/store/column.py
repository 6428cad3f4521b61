"""An array that is spread over many files, and is read by position without being loaded."""

from collections.abc import Callable, Container, Iterable, Sequence
from itertools import groupby
from operator import itemgetter
from types import NoneType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices, distinct, expand_runs, to_offsets
from tokenloom.io import local_file, pages
from tokenloom.io.local_file import LocalFile
from tokenloom.io.mapped import MAX_FILES, MappedFiles, can_map
from tokenloom.io.remote_file import RemoteFile
from tokenloom.store.items import Items, ItemsInMemory, JoinedItems, cut_runs, join_neighbours
from tokenloom.store.verified import VerifiedPages

MAP_AFTER = 1 << 15  # a column that has served this many reads is worth mapping


class Extent(NamedTuple):
    """Consecutive items at byte `offset` of a file. Without a file, item i is `fill + i * step`."""

    file: LocalFile | RemoteFile | None
    items: int
    dtype: np.dtype[Any]
    fill: int = 0
    step: int = 0
    offset: int = 0


OpenFiles = Callable[[Sequence[int]], list[LocalFile | RemoteFile]]


class FileSeries:
    """Extents that are whole files with checksums. Each gets an object only when it is read.

    A million objects would take seconds and a gigabyte, so only the first that are used are kept.
    """

    fill = step = offset = 0

    def __init__(self, items: Indices, dtype: np.dtype[Any], is_remote: bool, open_: OpenFiles):
        self._numbers = None if items.all() else np.flatnonzero(items)  # columns skip empty files
        self.items = items if self._numbers is None else items[self._numbers]
        self.dtype, self.is_remote, self._open = dtype, is_remote, open_
        self._kept: dict[int, LocalFile | RemoteFile] = {}

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_kept": {}}

    def files(self, numbers: list[int]) -> list[LocalFile | RemoteFile]:
        made = {}
        if new := [number for number in numbers if number not in self._kept]:
            opened = self._open(new if self._numbers is None else self._numbers[new].tolist())
            made = dict(zip(new, opened, strict=True))
            for number in new[: max(MAX_FILES - len(self._kept), 0)]:
                self._kept.setdefault(number, made[number])
        return [self._kept.get(number) or made[number] for number in numbers]


class Column(Items):
    """Extents joined end to end. If their dtypes differ, reads return the widest."""

    def __init__(self, parts: Iterable[Extent | FileSeries]) -> None:
        self._parts = [part for part in parts if np.any(part.items)]
        items = [np.atleast_1d(part.items) for part in self._parts]
        self.starts = to_offsets(
            items[0] if len(items) == 1 else np.concatenate([np.zeros(0, int), *items])
        )
        self._first_extents = to_offsets(list(map(len, items)))
        kinds: dict[tuple[np.dtype[Any], type], int] = {}
        pairs = [(part.dtype, _file_type(part)) for part in self._parts]
        self._kind = np.array([kinds.setdefault(pair, len(kinds)) for pair in pairs], np.int64)
        self._kinds = list(kinds)
        self._in_remote = np.array([file_type is RemoteFile for _, file_type in pairs], bool)
        self._has_sums = np.array([isinstance(part, FileSeries) for part in self._parts], bool)
        self.is_remote = bool(self._in_remote.any())
        numbers = [(part.fill, part.step, part.offset) for part in self._parts]
        self._fills, self._steps, self._offsets = (
            np.array(numbers, np.int64).reshape(-1, 3).T.copy()
        )
        self.dtype = np.result_type(*(dtype for dtype, _ in kinds)) if kinds else np.dtype("u2")
        self._verified: VerifiedPages | None = None
        self._mapped: MappedFiles | None = None
        self._reads = 0
        self._announced: Container[object] = ()
        self._loaded: ItemsInMemory | None = None

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_verified": None, "_mapped": None, "_reads": 0}

    @classmethod
    def join(cls, columns: Sequence["Column"]) -> "Column":
        if len(columns) == 1:
            return columns[0]
        return cls(part for column in columns for part in column._parts)

    def path_of(self, part: int) -> str | None:
        file = self.files(np.array([part]))[part]
        return str(file.path) if file else None

    def files(self, extents: Indices) -> dict[int, Any]:
        """Return the file of each of these extents, or None if it has none."""
        extents, found = distinct(extents), dict[int, Any]()
        pairs = zip(extents.tolist(), self._part_of(extents).tolist(), strict=True)
        for number, group in groupby(pairs, itemgetter(1)):
            own, part, first = (
                [e for e, _ in group],
                self._parts[number],
                int(self._first_extents[number]),
            )
            files = (
                part.files([e - first for e in own])
                if isinstance(part, FileSeries)
                else [part.file]
            )
            found.update(zip(own, files, strict=True))
        return found

    def _part_of(self, extents: Indices) -> Indices:
        return np.searchsorted(self._first_extents, extents, "right") - 1

    def load(self) -> None:
        """Keep the whole column in memory from now on."""
        self._loaded = ItemsInMemory(self.read(0, len(self)))

    def read_runs(self, starts: Indices, lengths: Indices) -> NDArray[Any]:
        if self._loaded is not None:
            return self._loaded.read_runs(starts, lengths)
        return super().read_runs(starts, lengths)

    def gather(self, starts: Indices, lengths: Indices, out: NDArray[Any], places: Indices) -> None:
        """Make one read for each run."""
        if self._loaded is not None:
            self._loaded.gather(starts, lengths, out, places)
            return
        extents, starts, lengths, places = cut_runs(self.starts, starts, lengths, places)
        if not len(starts):
            return
        if self._kinds == [(out.dtype, LocalFile)]:
            self._read(extents, starts, lengths, out, places, may_map=True)
            return
        parts = self._part_of(extents)
        for kind, (dtype, file_type) in enumerate(self._kinds):
            if not len(chosen := np.flatnonzero(self._kind[parts] == kind)):
                continue
            owners, packed = extents[chosen], to_offsets(lengths[chosen])
            if file_type is NoneType:
                runs, within = expand_runs(lengths[chosen])
                values = (starts[chosen][runs] + within) * self._steps[parts[chosen]][runs]
                values += self._fills[parts[chosen]][runs]
            elif dtype == out.dtype:
                self._read(owners, starts[chosen], lengths[chosen], out, places[chosen])
                continue
            else:
                values = np.empty(packed[-1], dtype)
                self._read(owners, starts[chosen], lengths[chosen], values, packed[:-1])
            shifts = (places[chosen] - packed[:-1]).repeat(lengths[chosen])
            out[shifts + np.arange(packed[-1])] = values

    def read_ahead(self, starts: Indices, lengths: Indices) -> None:
        """Start loading these runs: remote ones into our page cache, local ones into the OS's."""
        extents, starts, lengths, _ = cut_runs(self.starts, starts, lengths, starts)
        parts, files = self._part_of(extents), self.files(extents)
        widths = np.array([dtype.itemsize for dtype, _ in self._kinds])[self._kind[parts]]
        offsets, sizes = self._offsets[parts] + starts * widths, lengths * widths
        if (remote := self._in_remote[parts]).any():
            pages.read_ahead(files, extents[remote], offsets[remote], sizes[remote])
        ranges = zip(*(a[~remote].tolist() for a in (extents, offsets, sizes)), strict=True)
        local = dict.fromkeys(ranges)
        for extent, offset, size in local:
            if files[extent] and (extent, offset, size) not in self._announced:
                files[extent].read_ahead(offset, size)
        self._announced = local

    def _mapping(self, reads: int) -> MappedFiles | None:
        """Count reads, and return the mapped files once enough reads have made them worthwhile."""
        if self._mapped is None:
            self._reads += reads
            if self._reads >= MAP_AFTER:
                self._reads, count = 0, len(self.starts) - 1
                if can_map(count, len(self) * self.dtype.itemsize):
                    self._mapped = MappedFiles(list(self.files(np.arange(count)).values()))
        return self._mapped

    def _read(
        self,
        extents: Indices,
        starts: Indices,
        lengths: Indices,
        out: NDArray[Any],
        places: Indices,
        may_map: bool = False,
    ) -> None:
        """Read runs whose extents all have `out`'s dtype, and are all local or all remote."""
        offsets, sizes, places = (a * out.itemsize for a in (starts, lengths, places))
        parts, target = self._part_of(extents), out.view(np.uint8)
        offsets += self._offsets[parts]
        if self._in_remote[parts[0]]:
            pages.read_runs(self.files(extents), extents, offsets, sizes, target, places)
            return
        if (checked := self._has_sums[parts]).any():
            self._verified = self._verified or VerifiedPages(self.starts, self.dtype.itemsize)
            self._verified.verify(self.files, extents[checked], offsets[checked], sizes[checked])
        if may_map and len(starts) >= 8 and (mapped := self._mapping(len(starts))):
            if mapped.copy(extents, offsets, sizes, target, places):
                return
            self._mapped = None  # until another MAP_AFTER reads have passed
        local_file.read_runs(self.files(extents), extents, offsets, sizes, target, places)


def join_items(arrays: Sequence[Items]) -> Items:
    """Join arrays end to end. Neighbouring columns become one, so that they are read at once."""
    parts = join_neighbours(arrays, Column, Column.join)
    return parts[0] if len(parts) == 1 else JoinedItems(parts)


def _file_type(part: Extent | FileSeries) -> type:
    if isinstance(part, FileSeries):
        return RemoteFile if part.is_remote else LocalFile
    return next(base for base in (LocalFile, RemoteFile, NoneType) if isinstance(part.file, base))
