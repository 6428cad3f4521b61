"""`Items`: an array that is read by position. It lies in files, in memory or in other arrays."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices, expand_runs, group_indices, to_offsets

T = TypeVar("T")


class Items(ABC):
    starts: Indices
    """Where each of its parts starts, and then its length."""
    dtype: np.dtype[Any]
    is_remote = False

    def __len__(self) -> int:
        return int(self.starts[-1])

    @abstractmethod
    def gather(self, starts: Indices, lengths: Indices, out: NDArray[Any], places: Indices) -> None:
        """Copy `lengths[i]` items at `starts[i]` to `out[places[i]:]`."""

    def read_ahead(self, starts: Indices, lengths: Indices) -> None:  # noqa: B027 - it is optional
        """Start loading these runs, if that makes later reads quicker."""

    def path_of(self, part: int) -> str | None:
        """Return the file that holds a part, for messages."""
        return None

    def read(self, start: int, stop: int) -> NDArray[Any]:
        return self.read_runs(np.array([start]), np.array([stop - start]))

    def read_runs(self, starts: Indices, lengths: Indices) -> NDArray[Any]:
        """Return the runs, concatenated."""
        places = to_offsets(lengths)
        out = np.empty(places[-1], self.dtype)
        self.gather(starts, lengths, out, places[:-1])
        return out


class ItemsInMemory(Items):
    def __init__(self, values: NDArray[Any]) -> None:
        self._values, self.dtype, self.starts = values, values.dtype, to_offsets([len(values)])

    def gather(self, starts: Indices, lengths: Indices, out: NDArray[Any], places: Indices) -> None:
        runs, within = expand_runs(lengths)
        out[places[runs] + within] = self._values[starts[runs] + within]

    def read_runs(self, starts: Indices, lengths: Indices) -> NDArray[Any]:
        places = to_offsets(lengths)
        return self._values.take(np.repeat(starts - places[:-1], lengths) + np.arange(places[-1]))


class JoinedItems(Items):
    """Arrays of any kind, end to end. Each that a read touches costs a call of its own."""

    def __init__(self, parts: Sequence[Items]) -> None:
        self._parts = [part for part in parts if len(part)]
        self.starts = to_offsets(list(map(len, self._parts)))
        self.dtype = np.result_type(*(part.dtype for part in self._parts or parts))
        self.is_remote = any(part.is_remote for part in parts)

    def gather(self, starts: Indices, lengths: Indices, out: NDArray[Any], places: Indices) -> None:
        for part, *runs in self._by_part(starts, lengths, places):
            part.gather(runs[0], runs[1], out, runs[2])

    def read_ahead(self, starts: Indices, lengths: Indices) -> None:
        for part, *runs in self._by_part(starts, lengths, starts):
            part.read_ahead(runs[0], runs[1])

    def _by_part(
        self, starts: Indices, lengths: Indices, places: Indices
    ) -> Iterator[tuple[Items, Indices, Indices, Indices]]:
        parts, starts, lengths, places = cut_runs(self.starts, starts, lengths, places)
        for own in group_indices(parts):
            yield self._parts[parts[own[0]]], starts[own], lengths[own], places[own]


def join_neighbours(parts: Sequence[T], kind: type, join: Callable[[list[Any]], T]) -> list[T]:
    """Make one part of each run of neighbours of this kind, and keep the others as they are."""
    joined: list[T] = []
    for is_kind, group in groupby(parts, lambda part: isinstance(part, kind)):
        own = list(group)
        joined += [join(own)] if is_kind else own
    return joined


def cut_runs(
    edges: Indices, starts: Indices, lengths: Indices, places: Indices
) -> tuple[Indices, Indices, Indices, Indices]:
    """Cut runs at the `edges` of parts. Return parts, starts within them, lengths and places.

    Empty runs are left out. `places` moves along with `starts`.
    """
    if not lengths.all():
        starts, lengths, places = (a[lengths > 0] for a in (starts, lengths, places))
    stops = starts + lengths
    if len(starts) and (starts.min() < edges[0] or stops.max() > edges[-1]):
        raise IndexError("a run lies outside its column")
    parts = find_parts(edges, starts)
    if (stops > edges[parts + 1]).any():
        runs, further = expand_runs(find_parts(edges, stops - 1) + 1 - parts)
        parts = parts[runs] + further
        cut = np.maximum(starts[runs], edges[parts])
        lengths = np.minimum(stops[runs], edges[parts + 1]) - cut
        starts, places = cut, places[runs] + cut - starts[runs]
    return parts, starts - edges[parts], lengths, places


def find_parts(edges: Indices, positions: Indices) -> Indices:
    """Return the part that holds each position."""
    if len(edges) < 1 << 12:
        return np.searchsorted(edges, positions, "right") - 1
    order = np.argsort(positions)  # sorted searches make better use of the CPU cache
    found = np.empty_like(positions)
    found[order] = np.searchsorted(edges, positions[order], "right") - 1
    return found
