"""An array that is spread over many files, and is read by position without being loaded."""

import os
from collections.abc import Container, Iterable, Sequence
from types import NoneType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices, expand_runs, to_offsets
from tokenloom.core.errors import Error
from tokenloom.io import pages
from tokenloom.io.local_file import REMEDY, LocalFile, descriptor_budget
from tokenloom.io.mapped import MappedFiles, can_map
from tokenloom.io.remote_file import RemoteFile
from tokenloom.io.scatter import read_many

MAP_AFTER = 1 << 15  # a column that has served this many reads is worth mapping


class Extent(NamedTuple):
    """Consecutive items at byte `offset` of a file. Without a file, item i is `fill + i * step`."""

    file: LocalFile | RemoteFile | None
    items: int
    dtype: np.dtype[Any]
    fill: int = 0
    step: int = 0
    offset: int = 0


class Column:
    """Extents joined end to end. If their dtypes differ, reads return the widest."""

    def __init__(self, extents: Iterable[Extent]) -> None:
        self.extents = [extent for extent in extents if extent.items]
        self.starts = to_offsets([extent.items for extent in self.extents])
        kinds: dict[tuple[np.dtype[Any], type], int] = {}
        pairs = ((extent.dtype, _file_type(extent.file)) for extent in self.extents)
        self._kind = np.array([kinds.setdefault(pair, len(kinds)) for pair in pairs], np.int64)
        self._kinds = list(kinds)
        self._files: list[Any] = [extent.file for extent in self.extents]
        self._in_remote = np.array([isinstance(file, RemoteFile) for file in self._files], bool)
        self.is_remote = bool(self._in_remote.any())
        numbers = np.array([extent[3:] for extent in self.extents], np.int64).reshape(-1, 3)
        self._fills, self._steps, self._offsets = numbers.T.copy()
        self.dtype = np.result_type(*(dtype for dtype, _ in kinds)) if kinds else np.dtype("u2")
        self._mapped: MappedFiles | None = None
        self._reads = 0
        self._announced: Container[object] = ()
        self._loaded: NDArray[Any] | None = None

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_mapped": None, "_reads": 0}

    def __len__(self) -> int:
        return int(self.starts[-1])

    @classmethod
    def join(cls, columns: Sequence["Column"]) -> "Column":
        if len(columns) == 1:
            return columns[0]
        return cls(extent for column in columns for extent in column.extents)

    def load(self) -> None:
        """Keep the whole column in memory from now on."""
        self._loaded = self.read(0, len(self))

    def read(self, start: int, stop: int) -> NDArray[Any]:
        return self.read_runs(np.array([start]), np.array([stop - start]))

    def read_runs(self, starts: Indices, lengths: Indices) -> NDArray[Any]:
        """Return the runs, concatenated."""
        places = to_offsets(lengths)
        if self._loaded is not None:
            shifts = np.repeat(starts - places[:-1], lengths)
            return self._loaded.take(shifts + np.arange(places[-1]))
        out = np.empty(places[-1], self.dtype)
        self.gather(starts, lengths, out, places[:-1])
        return out

    def gather(self, starts: Indices, lengths: Indices, out: NDArray[Any], places: Indices) -> None:
        """Copy `lengths[i]` items at `starts[i]` to `out[places[i]:]`, with one read per run."""
        if self._loaded is not None:
            runs, within = expand_runs(lengths)
            out[places[runs] + within] = self._loaded[starts[runs] + within]
            return
        if not lengths.all():
            starts, lengths, places = (a[lengths > 0] for a in (starts, lengths, places))
        if not len(starts):
            return
        extents, starts, lengths, places = self._cut_at_extents(starts, lengths, places)
        if self._kinds == [(out.dtype, LocalFile)]:
            self._read(extents, starts, lengths, out, places, may_map=True)
            return
        for kind, (dtype, file_type) in enumerate(self._kinds):
            if not len(chosen := np.flatnonzero(self._kind[extents] == kind)):
                continue
            owners, packed = extents[chosen], to_offsets(lengths[chosen])
            if file_type is NoneType:
                runs, within = expand_runs(lengths[chosen])
                values = (starts[chosen][runs] + within) * self._steps[owners][runs]
                values += self._fills[owners][runs]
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
        extents, starts, lengths, _ = self._cut_at_extents(starts, lengths, starts)
        widths = np.array([dtype.itemsize for dtype, _ in self._kinds])[self._kind[extents]]
        offsets, sizes = self._offsets[extents] + starts * widths, lengths * widths
        if (remote := self._in_remote[extents]).any():
            pages.read_ahead(self._files, extents[remote], offsets[remote], sizes[remote])
        ranges = zip(*(a[~remote].tolist() for a in (extents, offsets, sizes)), strict=True)
        local = dict.fromkeys(ranges)
        for extent, offset, size in local:
            if self._files[extent] and (extent, offset, size) not in self._announced:
                self._files[extent].read_ahead(offset, size)
        self._announced = local

    def _cut_at_extents(
        self, starts: Indices, lengths: Indices, places: Indices
    ) -> tuple[Indices, Indices, Indices, Indices]:
        """Split runs at extent borders. Return extents, starts within them, lengths and places."""
        stops = starts + lengths
        if starts.min() < 0 or stops.max() > len(self):
            raise IndexError("a run lies outside its column")
        extents = np.searchsorted(self.starts, starts, "right") - 1
        if (stops > self.starts[extents + 1]).any():
            runs, further = expand_runs(np.searchsorted(self.starts, stops) - extents)
            extents = extents[runs] + further
            cut = np.maximum(starts[runs], self.starts[extents])
            lengths = np.minimum(stops[runs], self.starts[extents + 1]) - cut
            starts, places = cut, places[runs] + cut - starts[runs]
        return extents, starts - self.starts[extents], lengths, places

    def _mapping(self, reads: int) -> MappedFiles | None:
        """Count reads, and return the mapped files once enough reads have made them worthwhile."""
        if self._mapped is None:
            self._reads += reads
            if self._reads >= MAP_AFTER:
                self._reads = 0
                self._mapped = MappedFiles(self._files) if can_map(self._files) else None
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
        offsets += self._offsets[extents]
        if may_map and len(starts) >= 8 and (mapped := self._mapping(len(starts))):
            if mapped.copy(extents, offsets, sizes, out.view(np.uint8), places):
                return
            self._mapped = None  # until another MAP_AFTER reads have passed
        order = np.argsort(extents, kind="stable")
        extents, offsets, sizes, places = (a[order] for a in (extents, offsets, sizes, places))
        if self._in_remote[extents[0]]:
            pages.read_runs(self._files, extents, offsets, sizes, out.view(np.uint8), places)
            return
        firsts = np.flatnonzero(np.diff(extents, prepend=-1, append=-1))
        files = [self._files[i] for i in extents[firsts[:-1]].tolist()]
        budget = descriptor_budget()
        at_once = max(1, min(budget, 256))
        for low in range(0, len(files), at_once):
            group, edges = files[low : low + at_once], firsts[low : low + at_once + 1]
            reads = slice(edges[0], edges[-1])
            opened: list[int] = []
            try:
                opened.extend(file.open(budget) for file in group)
                descriptors = np.repeat(opened, np.diff(edges))
                counts = read_many(
                    descriptors, offsets[reads], sizes[reads], out.view(np.uint8), places[reads]
                )
                for file, descriptor in zip(group, opened, strict=True):
                    file.check(descriptor)
            finally:
                for file, descriptor in zip(group, opened, strict=False):
                    file.release(descriptor)
            if len(short := np.flatnonzero(counts != sizes[reads])):
                path = group[opened.index(descriptors[short[0]])].path
                count = int(counts[short[0]])
                problem = os.strerror(-count) if count < 0 else "it ends too early"
                raise Error(f"{path}: cannot read: {problem}. {REMEDY}")


def _file_type(file: object) -> type:
    return next(base for base in (LocalFile, RemoteFile, NoneType) if isinstance(file, base))
