"""Rows on disk, brought together by their keys, in partitions that fit into memory.

A row is a few uint64, and the first is its key. A worker writes a run of rows, sorted by the top
byte of their keys. A partition is a range of keys, and so one slice of each run. A range with too
many rows is written again, sorted by the next byte. Rows with equal keys keep their order.
"""

import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from tokenloom.building.executors.work import Report, Task
from tokenloom.core.arrays import Indices, to_offsets
from tokenloom.core.cpus import usable_cores
from tokenloom.core.errors import Error, wrap_os_errors
from tokenloom.core.threads import thread_map
from tokenloom.curation.pieces import Runner
from tokenloom.io import remote
from tokenloom.store.folder import BucketFolder, Folder

T = TypeVar("T")
Rows = NDArray[np.uint64]

LOT = 1 << 20
"""About the most rows that are read or written at once."""
ROW_SPEED = 300e6
"""The bytes of rows that most jobs get through in a second."""
_WORTH_AN_EXECUTOR = 2.0
"""Work of fewer seconds is done in this process. A search has many short steps."""
_MOST_THREADS = 4
"""Each holds a lot of rows in memory."""
_IN_CACHE = 4
"""Partitions are this much smaller where they can be, so that their hash tables are quick."""
_TOP_BYTE = 56


class RowFile(NamedTuple):
    """One file of rows."""

    name: str
    width: int
    offsets: NDArray[np.int32]
    """Where the rows with each value of the sorted byte start, and then their number."""


def write_run(folder: Folder, rows: Rows, shift: int = _TOP_BYTE) -> list[RowFile]:
    """Write rows, sorted by the byte of their keys at bit `shift`. No rows give no run."""
    from tokenloom.curation.dedup.kernels import sort_by_byte

    if not len(rows):
        return []
    ordered, places = np.empty(rows.shape, np.uint64), np.zeros(258, np.int64)
    sort_by_byte(np.ascontiguousarray(rows), shift, ordered, places)
    data: Any = ordered.data.cast("B")
    folder.write(name := secrets.token_hex(8), data)
    return [RowFile(name, rows.shape[1], places[:-1].astype(np.int32))]


def as_rows(*columns: NDArray[Any]) -> Rows:
    return np.stack(columns, axis=1, dtype=np.uint64, casting="unsafe")


@dataclass(frozen=True)
class Partition:
    """Slices of runs, as a task. Its arrays are views, which cost the coordinator nothing."""

    folder: Folder
    width: int
    names: NDArray[np.bytes_]
    starts: NDArray[np.int32]
    stops: NDArray[np.int32]

    @classmethod
    def whole(cls, folder: Folder, run: RowFile) -> "Partition":
        return cls(folder, run.width, np.array([run.name], "S"), run.offsets[:1], run.offsets[-1:])

    def __len__(self) -> int:
        return int((self.stops - self.starts).sum())

    @property
    def weight(self) -> int:
        return len(self) * self.width * 8

    def for_cluster(self) -> "Partition":
        return self

    def __str__(self) -> str:
        return f"a partition of {len(self):,} rows in {self.folder.location}"

    def lots(self) -> list["Partition"]:
        """Cut it, between runs, into parts of at most `LOT` rows or else one run."""
        return [
            replace(self, names=self.names[a:b], starts=self.starts[a:b], stops=self.stops[a:b])
            for a, b in ranges_within(self.stops - self.starts, LOT)
        ]

    def read(self) -> Rows:
        places = to_offsets(self.stops - self.starts)
        rows = np.empty((places[-1], self.width), np.uint64)
        for run in np.flatnonzero(self.stops > self.starts):
            path = self.folder.where(self.names[run].decode())
            start = int(self.starts[run]) * self.width * 8
            into = rows[places[run] : places[run + 1]].data.cast("B")
            if isinstance(self.folder, BucketFolder):
                into[:] = remote.read(path, start, start + len(into))
                continue
            with wrap_os_errors(path, "read"), open(path, "rb") as file:
                file.seek(start)
                if file.readinto(into) != len(into):
                    raise Error(f"{path} was cut short while it was in use. Run it again.")
        return rows


def ranges_within(sizes: NDArray[np.integer], limit: int) -> Iterator[tuple[int, int]]:
    """Cut items into ranges whose sizes add up to at most `limit`, or that have one item."""
    totals, low = to_offsets(sizes), 0
    while low < len(sizes):
        high = max(int(np.searchsorted(totals, totals[low] + limit, "right")) - 1, low + 1)
        yield low, high
        low = high


@dataclass(frozen=True)
class _TaskFunction:
    """A function of one task, as work for an executor."""

    function: Callable[[Any], Any]
    speed: float

    def versions(self) -> dict[str, str]:
        return {}

    def for_cluster(self) -> "_TaskFunction":
        return self

    def run(self, report: Report, task: Task, cores: object = 1) -> Any:
        return self.function(task)


def map_tasks(
    runner: Runner, function: Callable[[Any], T], tasks: Sequence[Task], speed: float = ROW_SPEED
) -> Iterator[tuple[int, T]]:
    """Yield each task's index and result as it ends."""
    if _is_short(tasks, speed):
        return enumerate(map(function, tasks))
    return runner.map(_TaskFunction(function, speed), tasks)


def _is_short(tasks: Sequence[Task], speed: float) -> bool:
    return sum(task.weight for task in tasks) / speed < _WORTH_AN_EXECUTOR


def map_in_order(
    runner: Runner, function: Callable[[Any], T], tasks: Sequence[Task], speed: float = ROW_SPEED
) -> list[T]:
    results = dict(map_tasks(runner, function, tasks, speed))
    return [results[index] for index in range(len(tasks))]


def map_rows(runner: Runner, function: Callable[[Any], T], tasks: Sequence[Task]) -> list[T]:
    """Map a function that shares nothing among its tasks, so that short work can use threads."""
    threads = min(runner.workers or usable_cores(), len(tasks), _MOST_THREADS)
    if threads > 1 and _is_short(tasks, ROW_SPEED):
        return list(thread_map(function, tasks, threads))
    return map_in_order(runner, function, tasks)


def joined(lists: Sequence[list[T]]) -> list[T]:
    return [item for own in lists for item in own]


class Partitions:
    """The partitions of some runs, in the order of their keys. Leaving a `with` removes the files.

    If only the top `key_bits` of the keys vary, no partition has more than `LOT` rows, unless they
    have one key. Without `key_bits`, the keys must be hashes, and it is their distinct values that
    a partition has no more of: read it in lots. `size` asks for smaller partitions.
    """

    def __init__(
        self,
        runner: Runner,
        runs: list[RowFile],
        key_bits: int | None = None,
        size: int | None = None,
    ) -> None:
        self._folder, self._size = runner.scratch, min(size or LOT, LOT // _IN_CACHE)
        self._names = [run.name for run in runs]
        if key_bits is None:
            key_bits = (sum(int(run.offsets[-1]) for run in runs) // LOT).bit_length()
        self.tasks = self._cut(runs)
        for bits in range(8, key_bits, 8):
            self._split_large(runner, _TOP_BYTE - bits)

    def __enter__(self) -> list[Partition]:
        return self.tasks

    def __exit__(self, *_: object) -> None:
        self._folder.remove(self._names)

    def _cut(self, runs: list[RowFile]) -> list[Partition]:
        if not runs:
            return []
        names = np.array([run.name for run in runs], "S")
        offsets = np.stack([run.offsets for run in runs], axis=1)
        sizes: Indices = np.diff(offsets.sum(axis=1))
        return [
            Partition(self._folder, runs[0].width, names, offsets[low], offsets[high])
            for low, high in ranges_within(sizes, self._size)
            if sizes[low:high].any()
        ]

    def _split_large(self, runner: Runner, shift: int) -> None:
        lots = [task.lots() if len(task) > LOT else [] for task in self.tasks]
        written = map_in_order(runner, partial(_write_again, shift), joined(lots))
        self._names += [run.name for run in joined(written)]
        edges = pairwise(to_offsets(list(map(len, lots))).tolist())
        self.tasks = joined(
            [
                self._cut(joined(written[low:high])) if high > low else [task]
                for task, (low, high) in zip(self.tasks, edges, strict=True)
            ]
        )


def _write_again(shift: int, lot: Partition) -> list[RowFile]:
    return write_run(lot.folder, lot.read(), shift)


def first_equals(rows: Rows, columns: int = 1) -> Indices:
    """Give each row the index of the first that has the same one or two leading columns."""
    from tokenloom.curation.dedup.kernels import find_firsts

    table = np.zeros(1 << (3 * len(rows) // 2).bit_length(), np.int64)
    find_firsts(rows, columns - 1, table, firsts := np.empty(len(rows), np.int64))
    return firsts


def repeats_in(partition: Partition, columns: int = 1) -> Iterator[tuple[Rows, Rows, Rows]]:
    """Yield, lot by lot, the rows that repeat a key, and for each the first row with that key.

    The third array is the rows whose keys are new. Only those are kept from one lot to the next.
    """
    seen = np.empty((0, partition.width), np.uint64)
    for lot in partition.lots():
        rows = np.concatenate([seen, lot.read()]) if len(seen) else lot.read()
        firsts = first_equals(rows, columns)
        is_first = firsts == np.arange(len(rows))
        later, known = np.flatnonzero(~is_first), len(seen)
        seen = rows.compress(is_first, axis=0) if len(later) else rows
        yield rows.take(later, axis=0), rows.take(firsts[later], axis=0), seen[known:]
