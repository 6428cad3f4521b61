"""The documents of all corpora, numbered in their order of precedence, and sets of them as bits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices, to_offsets
from tokenloom.core.records import Texts
from tokenloom.curation.dedup import DedupInput, partitions
from tokenloom.curation.dedup.partitions import Partition, Partitions, RowFile, Rows, map_tasks
from tokenloom.curation.pieces import Measure, Runner, Saved, pieces_of
from tokenloom.curation.texts import TextReader

Bits = NDArray[np.uint8]
"""One bit for each number, from the lowest bit of each byte on."""


class Numbering:
    """Gives each document one number. Each corpus starts at a multiple of 8, as its bits do."""

    def __init__(self, corpora: Sequence[DedupInput]) -> None:
        self.storages = [corpus.storage for corpus in corpora]
        self.firsts = to_offsets([-(-storage.documents // 8) * 8 for storage in self.storages])
        self.first_unprotected = int(self.firsts[sum(corpus.protected for corpus in corpora)])
        self.key_bits = max(int(self.firsts[-1]).bit_length(), 1)

    def no_bits(self) -> Bits:
        return np.zeros(self.firsts[-1] // 8, np.uint8)

    def bits_of(self, corpora: Sequence[DedupInput]) -> Bits:
        """Return the documents that take part."""
        bits = self.no_bits()
        for corpus, (low, high) in zip(corpora, pairwise(self.firsts // 8), strict=True):
            bits[low:high] = 0xFF if corpus.kept is None else corpus.kept[: high - low]
        return bits

    def to_keys(self, numbers: NDArray[Any]) -> Rows:
        """Make keys by which partitions are ranges of documents."""
        return numbers.astype(np.uint64) << np.uint64(64 - self.key_bits)

    def from_keys(self, keys: Rows) -> Indices:
        return (keys >> np.uint64(64 - self.key_bits)).astype(np.int64)

    def locate(self, numbers: Indices) -> tuple[Indices, Indices]:
        """Return each number's corpus, and its document there."""
        corpora = np.searchsorted(self.firsts, numbers, "right") - 1
        return corpora, numbers - self.firsts[corpora]

    def by_corpus(self, numbers: Indices) -> Iterator[tuple[int, Indices]]:
        """Yield each corpus that has any of these ascending numbers, and its documents."""
        for corpus, (low, high) in enumerate(pairwise(np.searchsorted(numbers, self.firsts))):
            if high > low:
                yield corpus, numbers[low:high] - self.firsts[corpus]

    def lengths(self, numbers: Indices) -> Indices:
        """Count the tokens of the documents with these ascending numbers."""
        parts = []
        for corpus, own in self.by_corpus(numbers):
            parts.append(self.storages[corpus].ends.extents(own)[1])
        return np.concatenate(parts)

    def texts(self, numbers: Indices) -> Texts:
        parts = [self._readers[corpus].take(own) for corpus, own in self.by_corpus(numbers)]
        sizes = np.concatenate([part.sizes for part in parts])
        return Texts(b"".join(part.data for part in parts), to_offsets(sizes))

    @cached_property
    def _readers(self) -> list[TextReader]:
        return list(map(TextReader, self.storages))


class Scored(NamedTuple):
    """A piece, with its result, and with its share of some sets of documents."""

    corpus: int
    first: int
    stop: int
    saved: Saved
    sets: tuple[Bits, ...]
    """Each starts with the byte of the piece's first document."""

    def members(self, which: int = 0) -> NDArray[np.bool_]:
        bits = np.unpackbits(self.sets[which], bitorder="little").view(bool)
        return bits[self.first % 8 :][: self.stop - self.first]


@dataclass(frozen=True)
class PieceGroup:
    """The task of making rows for consecutive pieces."""

    pieces: list[Scored]
    weight: int

    def for_cluster(self) -> "PieceGroup":
        return self

    def __str__(self) -> str:
        return f"the keys of {len(self.pieces):,} pieces, from {self.pieces[0].saved.name} on"


def group_pieces(
    runner: Runner, numbering: Numbering, measure: Measure, rows_each: int, *sets: Bits
) -> list[PieceGroup]:
    """Group the pieces that have documents of the first set, so that a group has a lot of rows."""
    pieces = []
    for corpus, storage in enumerate(numbering.storages):
        start = numbering.firsts[corpus] // 8
        for piece in pieces_of(storage):
            own = tuple(b[start + piece.first // 8 : start - (-piece.stop // 8)] for b in sets)
            if own[0].any():
                saved = runner.saved(storage, measure, piece)
                pieces.append(Scored(corpus, piece.first, piece.stop, saved, own))
    rows = np.array([np.count_nonzero(piece.members()) * rows_each for piece in pieces], np.int64)
    return [
        PieceGroup(pieces[low:high], 32 * int(rows[low:high].sum()))
        for low, high in partitions.ranges_within(rows, partitions.LOT)
    ]


def bits_in(runner: Runner, numbering: Numbering, runs: list[RowFile]) -> Bits:
    """Return the set of documents whose keys are in these runs, and remove the runs."""
    bits = numbering.no_bits()
    with Partitions(runner, runs, numbering.key_bits) as tasks:
        for _, (places, values) in map_tasks(runner, partial(_as_bytes, numbering), tasks):
            bits[places] |= values
    return bits


def _as_bytes(numbering: Numbering, partition: Partition) -> tuple[Indices, Bits]:
    numbers = np.sort(numbering.from_keys(partition.read()[:, 0]))
    starts = np.flatnonzero(np.diff(numbers >> 3, prepend=-1))
    values = np.bitwise_or.reduceat(1 << (numbers & 7), starts)
    return numbers[starts] >> 3, values.astype(np.uint8)
