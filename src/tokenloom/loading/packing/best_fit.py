"""Best-fit-decreasing, on a histogram of lengths. Loader states depend on its every choice.

Items go in from the longest, each into the fullest bin that has room, and the oldest of those.
Equal items fill whole runs of equal bins at once, so the loop's cost follows the number of distinct
lengths, and not the number of items.
"""

import heapq
from bisect import bisect_left, insort
from itertools import pairwise

import numpy as np

from tokenloom.core.arrays import Indices, expand_runs

_SMALL_PART = 1 << 12
_MAX_CELLS = 1 << 22


def best_fit(lengths: Indices, capacity: int) -> tuple[Indices, Indices]:
    """Return each item's bin, and its place in that bin. Lengths run from 1 to `capacity`."""
    slack = capacity - lengths
    order = np.argsort(slack.astype(np.uint16) if capacity <= 1 << 16 else slack, kind="stable")
    firsts = np.flatnonzero(np.diff(slack[order], prepend=-1, append=-1))
    histogram = zip(lengths[order[firsts[:-1]]].tolist(), np.diff(firsts).tolist(), strict=True)
    open_bins = _OpenBins(capacity)
    for length, count in histogram:
        open_bins.add(length, count)
    first_bin, items, each, held = np.array(open_bins.moves, np.int64).reshape(-1, 4).T
    move, number = expand_runs(items)
    further, place = np.divmod(number, each[move])
    bins, places = np.empty_like(order), np.empty_like(order)
    bins[order], places[order] = first_bin[move] + further, held[move] + place
    return bins, places


def best_fit_in_parts(lengths: Indices, parts: Indices, capacity: int) -> tuple[Indices, Indices]:
    """Pack each part by itself, as `best_fit` does. `parts` is sorted, and labels the items.

    A part's bins are numbered from the index of its first item.
    """
    edges = np.flatnonzero(np.diff(parts, prepend=-1, append=-1))
    count, largest = len(edges) - 1, np.diff(edges).max(initial=0)
    if count > 1 and largest <= _SMALL_PART and count * largest <= _MAX_CELLS:
        return _side_by_side(lengths, edges, capacity)
    bins, places = np.empty_like(lengths), np.empty_like(lengths)
    for low, high in pairwise(edges.tolist()):
        bins[low:high], places[low:high] = best_fit(lengths[low:high], capacity)
        bins[low:high] += low
    return bins, places


def _side_by_side(lengths: Indices, edges: Indices, capacity: int) -> tuple[Indices, Indices]:
    """Pack many small parts at once: each round places the next longest item of every part."""
    part, number = expand_runs(np.diff(edges))
    # The type is unsigned, so a room that is too small wraps around to more than any other.
    items = np.zeros((len(edges) - 1, number.max() + 1), np.min_scalar_type(2 * capacity))
    items[part, number] = lengths
    order = np.argsort(capacity - items, axis=1, kind="stable")
    rooms, held = np.full_like(items, capacity), np.zeros(items.shape, np.int32)
    bins, places = np.empty_like(held), np.empty_like(held)
    every, used = np.arange(len(items)), 0
    for item in order.T:
        length = items[every, item]
        best = (rooms[:, : used + 1] - length[:, None]).argmin(axis=1)
        bins[every, item], places[every, item] = best, held[every, best]
        rooms[every, best] -= length
        held[every, best] += 1
        used = max(used, int(best.max()) + 1)
    return edges[part] + bins[part, number], places[part, number].astype(np.int64)


class _OpenBins:
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._bins = 0
        self._rooms: list[int] = []  # sorted
        self._runs: dict[int, list[tuple[int, int, int]]] = {}  # first bin, bins, items in each
        self.moves: list[tuple[int, int, int, int]] = []
        """Each move is (first bin, items placed, items per bin, items that each bin held)."""

    def add(self, length: int, count: int) -> None:
        while count:
            at = bisect_left(self._rooms, length)
            if at == len(self._rooms):
                room, first, held = self._capacity, self._bins, 0
                bins = -(-count // (room // length))
                self._bins += bins
            else:
                room = self._rooms[at]
                first, bins, held = heapq.heappop(self._runs[room])
                if not self._runs[room]:
                    del self._rooms[at], self._runs[room]
            each = room // length
            placed = min(count, bins * each)
            self.moves.append((first, placed, each, held))
            count -= placed
            full, rest = divmod(placed, each)
            self._reopen(room - each * length, first, full, held + each)
            if full < bins:
                begun = int(rest > 0)
                self._reopen(room - rest * length, first + full, begun, held + rest)
                self._reopen(room, first + full + begun, bins - full - begun, held)

    def _reopen(self, room: int, first: int, bins: int, held: int) -> None:
        if room and bins:
            if room not in self._runs:
                self._runs[room] = []
                insort(self._rooms, room)
            heapq.heappush(self._runs[room], (first, bins, held))
