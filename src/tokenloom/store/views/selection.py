"""Which documents a view has, and where their tokens lie in the dataset that it selects from.

That dataset, the base, is taken in blocks of 64 documents. For each block with a chosen document,
a selection has four numbers. So it takes at most 4 bits for each document of the base, and at most
32 bytes for each chosen one. A look-up reads those numbers, and the ends of the block's documents.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices, distinct, expand_runs, to_offsets
from tokenloom.core.hashing import checksum
from tokenloom.store import ends as stored_ends
from tokenloom.store.ends import DocumentEnds, Ends, offsets_from_ends
from tokenloom.store.items import Items, ItemsInMemory, cut_runs, find_parts
from tokenloom.store.storage import Storage

BLOCK = 64
ROLES = ("blocks", "words", "counts", "ends")
"""For each block: its number, a bit for each document, and the documents and tokens so far."""
LOT = 1 << 14
"""Blocks that are expanded at once."""


class Members(NamedTuple):
    """The chosen documents of some blocks."""

    numbers: Indices
    """Their indices in the view."""
    documents: Indices
    """Their indices in the base."""
    starts: Indices
    """Where they start among the view's tokens."""
    lengths: Indices
    base_starts: Indices


class Selection(DocumentEnds):
    """It also serves as the view's document ends.

    Like `Ends`, it expands all blocks once look-ups have cost as much, unless they are too many.
    """

    def __init__(
        self,
        base: Storage,
        arrays: Mapping[str, Items],
        sums: Mapping[str, str],
        sizes: tuple[int, int],
    ) -> None:
        """`arrays` and their checksums go by `ROLES`. `sizes` are the documents and the tokens."""
        self.base, self.arrays, self.sums = base, arrays, sums
        self.documents, self.tokens = sizes
        self._by_document = Ends(arrays["counts"], [self.documents])
        self._by_token = Ends(arrays["ends"], [self.tokens])
        self._blocks, self._look_ups = len(arrays["blocks"]), 0
        self._loaded: tuple[Indices, Indices] | None = None

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_loaded": None}

    @classmethod
    def of(cls, base: Storage, lots: Iterable[tuple[Indices, Indices]]) -> "Selection | None":
        """Make a selection from ascending documents and their lengths. Lots share no block."""
        if not (parts := list(encode_lots(lots))):
            return None
        values = {role: np.concatenate([part[role] for part in parts]) for role in ROLES}
        arrays = {role: ItemsInMemory(array) for role, array in values.items()}
        sums = {role: checksum(array.data) for role, array in values.items()}
        return cls(base, arrays, sums, (int(values["counts"][-1]), int(values["ends"][-1])))

    def in_lots(self, within: range) -> Iterator[Members]:
        """Yield the members of all blocks that hold some of these documents of the view."""
        first, last = self._by_document.find(np.array([within[0], within[-1]])).tolist()
        for low in range(first, last + 1, LOT):
            yield self._expand(np.arange(low, min(low + LOT, last + 1)))

    def in_base(self, numbers: Indices) -> Indices:
        """Return the index in the base of each of these documents."""
        members = self._members(self._by_document, numbers, np.ones_like(numbers))
        return members.documents[np.searchsorted(members.numbers, numbers)]

    def offsets(self, first: int, last: int) -> Indices:
        if loaded := self._in_memory(1 + (last - first) // BLOCK):
            return loaded[0][first : last + 1]
        return offsets_from_ends(self, first, last)

    def ends(self, firsts: Indices, counts: Indices) -> Indices:
        runs, within = expand_runs(counts)
        numbers = firsts[runs] + within
        if loaded := self._in_memory(len(firsts)):
            return loaded[0][numbers + 1]
        members = self._members(self._by_document, firsts, counts)
        return (members.starts + members.lengths)[np.searchsorted(members.numbers, numbers)]

    def find(self, positions: Indices) -> Indices:
        if loaded := self._in_memory(len(positions)):
            return find_parts(loaded[0], positions)
        members = self._members(self._by_token, positions, np.ones_like(positions))
        return members.numbers[find_parts(members.starts, positions)]

    def token_runs(
        self, starts: Indices, lengths: Indices, places: Indices
    ) -> tuple[Indices, Indices, Indices]:
        """Turn runs of the view's tokens into runs of the base's. `places` moves along."""
        if not (loaded := self._in_memory(len(starts))):
            members = self._members(self._by_token, starts, lengths)
            loaded = np.append(members.starts, self.tokens), members.base_starts
        parts, within, lengths, places = cut_runs(loaded[0], starts, lengths, places)
        return loaded[1][parts] + within, lengths, places

    def _in_memory(self, look_ups: int) -> tuple[Indices, Indices] | None:
        """Return every document's offset in the view, and its start in the base, once they pay."""
        if self._loaded is None and 2 * self.documents <= stored_ends.MAX_LOADED:
            self._look_ups += look_ups
            if self._look_ups >= self._blocks // 8:
                lots = [(m.starts, m.base_starts) for m in self.in_lots(range(self.documents))]
                starts, base_starts = zip(*lots, strict=True)
                self._loaded = np.concatenate([*starts, [self.tokens]]), np.concatenate(base_starts)
        return self._loaded

    def _members(self, index: Ends, starts: Indices, lengths: Indices) -> Members:
        """Expand the blocks that hold some runs of documents or tokens, as `index` counts."""
        starts, lengths = starts[lengths > 0], lengths[lengths > 0]
        first = index.find(starts)
        last = index.find(starts + lengths - 1) if (lengths > 1).any() else first
        runs, within = expand_runs(last + 1 - first)
        if not len(entries := distinct(first[runs] + within)):
            return Members(*[entries] * len(Members._fields))
        lots = [self._expand(entries[low : low + LOT]) for low in range(0, len(entries), LOT)]
        return Members(*map(np.concatenate, zip(*lots, strict=True))) if lots[1:] else lots[0]

    def _expand(self, entries: Indices) -> Members:
        """List the members of the blocks with these ascending places in the arrays."""
        runs = _as_runs(entries)
        blocks, words = (self.arrays[role].read_runs(*runs) for role in ("blocks", "words"))
        counts = np.bitwise_count(words.view(np.uint64)).astype(np.int64)
        chosen = np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little").view(bool))
        documents = chosen + np.repeat((blocks - np.arange(len(blocks))) * BLOCK, counts)
        base_starts, lengths = self._extents_in_base(documents, counts)
        offsets, stops = to_offsets(lengths), counts.cumsum()
        numbers = np.repeat(self._by_document.ends(*runs) - stops, counts) + np.arange(len(chosen))
        starts = np.repeat(self._by_token.ends(*runs) - offsets[stops], counts) + offsets[:-1]
        return Members(numbers, documents, starts, lengths, base_starts)

    def _extents_in_base(self, documents: Indices, counts: Indices) -> tuple[Indices, Indices]:
        """Return the documents' starts and lengths. `counts` says how many each block has."""
        stops = counts.cumsum()
        lows = np.maximum(documents[stops - counts] - 1, 0)
        sizes = documents[stops - 1] + 1 - lows
        ends = self.base.ends.ends(lows, sizes)
        places = documents + np.repeat(to_offsets(sizes)[:-1] - lows, counts)
        starts = ends[places - 1]
        starts[0] *= documents[0] > 0
        return starts, ends[places] - starts


def encode_lots(lots: Iterable[tuple[Indices, Indices]]) -> Iterator[dict[str, Indices]]:
    """Turn lots of ascending documents and their lengths into consecutive parts of the arrays."""
    documents = tokens = 0
    for blocks, words, counts, sizes in (_encode(*lot) for lot in lots if len(lot[0])):
        counts, ends = documents + counts.cumsum(), tokens + sizes.cumsum()
        documents, tokens = int(counts[-1]), int(ends[-1])
        yield dict(zip(ROLES, (blocks, words, counts, ends), strict=True))


def _encode(documents: Indices, lengths: Indices) -> tuple[Indices, Indices, Indices, Indices]:
    blocks = documents >> 6
    firsts = np.flatnonzero(np.append(True, blocks[1:] != blocks[:-1]))
    bits: NDArray[np.int64] = np.left_shift(1, documents & (BLOCK - 1))
    counts = np.diff(firsts, append=len(blocks))
    return blocks[firsts], np.add.reduceat(bits, firsts), counts, np.add.reduceat(lengths, firsts)


def _as_runs(ascending: Indices) -> tuple[Indices, Indices]:
    firsts = np.flatnonzero(np.diff(ascending, prepend=-2) != 1)
    return ascending[firsts], np.diff(firsts, append=len(ascending))
