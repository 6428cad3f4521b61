"""Where documents end in the token stream, and which document holds a token.

A few look-ups are answered from disk, so the first batch costs the same for any size of dataset.
Once they have cost as much as loading everything would, the ends are loaded, if they are small.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tokenloom.core.arrays import Indices, expand_runs, group_indices, to_offsets
from tokenloom.core.errors import Error
from tokenloom.io.local_file import REMEDY
from tokenloom.store.column import Column
from tokenloom.store.items import Items, cut_runs, find_parts, join_neighbours

MAX_LOADED = 1 << 24  # documents, at 8 bytes each
_PAGE = 128


class DocumentEnds(ABC):
    documents: int
    tokens: int

    @abstractmethod
    def offsets(self, first: int, last: int) -> Indices:
        """Return the starts of documents `first` to `last` inclusive. `last` may be the count."""

    @abstractmethod
    def ends(self, firsts: Indices, counts: Indices) -> Indices:
        """Return the ends of runs of consecutive documents, concatenated."""

    @abstractmethod
    def find(self, positions: Indices) -> Indices:
        """Return the document that holds each token position."""

    def extents(self, documents: Indices) -> tuple[Indices, Indices]:
        """Return where each of these documents starts, and its length."""
        ones = np.ones_like(documents)
        starts = self.ends(np.maximum(documents - 1, 0), ones) * (documents > 0)
        return starts, self.ends(documents, ones) - starts


class Ends(DocumentEnds):
    """Stored ends. `column` has one part for each shard, and `tokens` is each shard's size."""

    def __init__(self, column: Items, tokens: ArrayLike) -> None:
        self.column = column
        self._bases = to_offsets(tokens)
        self.documents, self.tokens = len(column), int(self._bases[-1])
        self._loaded: Indices | None = None
        self._look_ups = 0

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_loaded": None}

    @classmethod
    def join(cls, parts: Sequence["Ends"]) -> "Ends":
        if len(parts) == 1:
            return parts[0]
        tokens = np.concatenate([np.diff(part._bases) for part in parts])
        columns: list[Any] = [part.column for part in parts]
        return cls(Column.join(columns), tokens)

    def offsets(self, first: int, last: int) -> Indices:
        if (loaded := self._in_memory(1)) is not None:
            return loaded[first : last + 1]
        return self._read_offsets(first, last)

    def ends(self, firsts: Indices, counts: Indices) -> Indices:
        runs, within = expand_runs(counts)
        documents = firsts[runs] + within
        if (loaded := self._in_memory(len(firsts))) is not None:
            return loaded[documents + 1]
        shards = np.searchsorted(self.column.starts, documents, "right") - 1
        ends: Indices = self.column.read_runs(firsts, counts) + self._bases[shards]
        falling = (np.diff(ends, prepend=0) < 0) & (within > 0)
        self._raise_if_damaged(shards[falling | (ends > self._bases[shards + 1])])
        return ends

    def find(self, positions: Indices) -> Indices:
        if (loaded := self._in_memory(len(positions))) is not None:
            return find_parts(loaded, positions)
        return self._search_on_disk(positions)

    def _in_memory(self, look_ups: int) -> Indices | None:
        count = len(self.column)
        if self._loaded is None and count <= MAX_LOADED:
            self._look_ups += look_ups
            if self._look_ups >= count // 512 + len(self._bases) - 1:
                self._loaded = self._read_offsets(0, count)
        return self._loaded

    def _read_offsets(self, first: int, last: int) -> Indices:
        low = first - 1
        values = np.zeros(last - low, np.int64)
        if last == 0:
            return values
        start = max(low, 0)
        into = np.array([start - low])
        self.column.gather(np.array([start]), np.array([last - start]), values, into)
        starts = self.column.starts
        lowest, highest = np.searchsorted(starts, [start, last - 1], "right") - 1
        for shard in range(lowest, highest + 1):
            part = values[max(starts[shard] - low, 0) : starts[shard + 1] - low]
            size = self._bases[shard + 1] - self._bases[shard]
            end_fits = part[-1] == size if starts[shard + 1] <= last else part[-1] <= size
            if not end_fits or part[0] < 0 or (part[1:] < part[:-1]).any():
                self._raise_if_damaged(np.array([shard]))
            part += self._bases[shard]
        return values

    def _search_on_disk(self, positions: Indices) -> Indices:
        """Search by interpolation, one page per round. Ordinary data takes two or three rounds."""
        shards = np.searchsorted(self._bases, positions, "right") - 1
        wanted = positions - self._bases[shards]
        # The answer lies in documents [low, high), which hold the tokens [begin, end).
        low, high = self.column.starts[shards], self.column.starts[shards + 1]
        begin, end = np.zeros_like(wanted), self._bases[shards + 1] - self._bases[shards]
        rounds = 0
        while len(todo := np.flatnonzero(high - low > 1)):
            span = high[todo] - low[todo]
            share = (wanted[todo] - begin[todo]) / (end[todo] - begin[todo])
            if rounds >= 3 and rounds % 2:  # halving bounds the cost of very uneven lengths
                share[:] = 0.5
            sizes = np.minimum(span - 1, _PAGE)
            guess = (share * span).astype(np.int64) - _PAGE // 2
            firsts = low[todo] + np.clip(guess, 0, span - 1 - sizes)
            pages = np.full((len(todo), _PAGE), np.iinfo(np.int64).max)
            rows = np.arange(len(todo))
            self.column.gather(firsts, sizes, pages.reshape(-1), rows * _PAGE)
            outside = (pages[:, 0] < begin[todo]) | (pages[rows, sizes - 1] > end[todo])
            falling = (pages[:, 1:] < pages[:, :-1]).any(axis=1)
            self._raise_if_damaged(shards[todo[outside | falling]])
            before = (pages <= wanted[todo, None]).sum(axis=1)
            up, down = before > 0, before < sizes
            low[todo[up]], begin[todo[up]] = (firsts + before)[up], pages[up, before[up] - 1]
            high[todo[down]] = (firsts + before + 1)[down]
            end[todo[down]] = pages[down, before[down]]
            rounds += 1
        return low

    def _raise_if_damaged(self, damaged_shards: Indices) -> None:
        if len(damaged_shards):
            path = self.column.path_of(int(damaged_shards[0]))
            raise Error(f"{path}: damaged: document ends are out of order. {REMEDY}")


def join_ends(all_ends: Sequence[DocumentEnds]) -> DocumentEnds:
    """Join the ends of several datasets. Stored ones that are neighbours are searched as one."""
    parts = join_neighbours(all_ends, Ends, Ends.join)
    return parts[0] if len(parts) == 1 else _JoinedEnds(parts)


class _JoinedEnds(DocumentEnds):
    def __init__(self, parts: Sequence[DocumentEnds]) -> None:
        self._parts = parts = [part for part in parts if part.documents]
        self._firsts = to_offsets([part.documents for part in parts])
        self._bases = to_offsets([part.tokens for part in parts])
        self.documents, self.tokens = int(self._firsts[-1]), int(self._bases[-1])

    def offsets(self, first: int, last: int) -> Indices:
        return offsets_from_ends(self, first, last)

    def ends(self, firsts: Indices, counts: Indices) -> Indices:
        found = np.empty((places := to_offsets(counts))[-1], np.int64)
        parts, firsts, counts, places = cut_runs(self._firsts, firsts, counts, places[:-1])
        for own in group_indices(parts):
            runs, within = expand_runs(counts[own])
            ends = self._parts[part := parts[own[0]]].ends(firsts[own], counts[own])
            found[places[own][runs] + within] = ends + self._bases[part]
        return found

    def find(self, positions: Indices) -> Indices:
        parts, found = find_parts(self._bases, positions), np.empty_like(positions)
        for own in group_indices(parts):
            within = positions[own] - self._bases[part := parts[own[0]]]
            found[own] = self._parts[part].find(within) + self._firsts[part]
        return found


def offsets_from_ends(ends: DocumentEnds, first: int, last: int) -> Indices:
    """Do what `offsets` does, by calling `ends`."""
    low = max(first - 1, 0)
    found = ends.ends(np.array([low]), np.array([last - low]))
    return found if first else np.append(0, found)
