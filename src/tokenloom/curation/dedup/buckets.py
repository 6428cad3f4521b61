"""Candidates for near duplicates: documents that share a band's key, and so a bucket."""

from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from tokenloom.core.arrays import Indices
from tokenloom.core.hashing import digest
from tokenloom.curation.dedup import partitions
from tokenloom.curation.dedup.documents import Bits, Numbering, PieceGroup, bits_in, group_pieces
from tokenloom.curation.dedup.kernel_constants import WINDOW
from tokenloom.curation.dedup.partitions import (
    Partition,
    Partitions,
    RowFile,
    Rows,
    as_rows,
    first_equals,
    joined,
    map_rows,
    repeats_in,
    write_run,
)
from tokenloom.curation.dedup.signatures import Banding, MinHashes, sketches_of
from tokenloom.curation.pieces import Runner, pieces_of
from tokenloom.curation.results import LostResult
from tokenloom.store.folder import Folder


class Round(NamedTuple):
    """How many candidates a document gets."""

    earliest: int
    """From the start of each bucket. Among many copies, the kept one is there."""
    latest: int
    """From just before it in each bucket. Among versions of a page, the kept one is there."""
    in_all: int


class Buckets(NamedTuple):
    runner: Runner
    numbering: Numbering
    banding: Banding

    def find_crowded(self) -> Bits:
        """Return the documents that are not alone in all their buckets. Most are alone.

        This is the longest step after the signatures. It covers the documents that filters dropped
        too, and is saved as a result of the last piece, so that other filters can use it again.
        """
        runner, numbering, banding = self
        pieces = [(own, piece) for own in numbering.storages for piece in pieces_of(own)]
        keys, firsts = [piece.key for _, piece in pieces], numbering.firsts.tolist()
        key = digest(MinHashes.key, banding.bands, banding.size, keys, firsts)
        saved = runner.saved(pieces[-1][0], MinHashes("crowded", key), pieces[-1][1])
        with suppress(LostResult):
            return saved.read()["bits"]
        with self._partitions(~numbering.no_bits()) as tasks:
            runs = map_rows(runner, partial(_write_crowded, numbering), tasks)
        saved.write({"bits": (bits := bits_in(runner, numbering, joined(runs)))})
        return bits

    def propose(self, members: Bits, undecided: Bits, limits: Round) -> list[RowFile]:
        """Pair each undecided member with earlier members. The pairs' keys are the undecided."""
        work = partial(_write_pairs, self.numbering, self.banding, limits)
        with self._partitions(members, undecided) as tasks:
            return joined(map_rows(self.runner, work, tasks))

    def _partitions(self, *sets: Bits) -> Partitions:
        runner, numbering, banding = self
        groups = group_pieces(runner, numbering, MinHashes(), banding.bands, *sets)
        work = partial(_write_bands, runner.scratch, numbering.firsts, banding)
        return Partitions(runner, joined(map_rows(runner, work, groups)))


def _write_bands(
    folder: Folder, firsts: Indices, banding: Banding, group: PieceGroup
) -> list[RowFile]:
    """Write a row for each band of each member: the band's key, and the member's number.

    If there is a second set, the number is followed by one bit for that, and then by the sketch.
    """
    from tokenloom.curation.dedup.kernels import key_bands

    parts = []
    for piece in group.pieces:
        signatures = piece.saved.read()["signature"]
        has_shingles = signatures.view(np.uint64)[:, 0] | signatures.view(np.uint64)[:, 1] != 0
        chosen = np.flatnonzero(piece.members() & has_shingles)
        numbers = firsts[piece.corpus] + piece.first + chosen
        if len(piece.sets) == 1:
            labels = as_rows(numbers)
        else:
            sketches = sketches_of(signatures[chosen])
            labels = as_rows(numbers << 1 | piece.members(1)[chosen], *sketches.T)
        parts.append(np.empty((len(chosen) * banding.bands, 1 + labels.shape[1]), np.uint64))
        if len(chosen):
            key_bands(signatures, chosen, labels, banding.size, parts[-1])
    return write_run(folder, np.concatenate(parts) if len(parts) > 1 else parts[0])


def _write_crowded(numbering: Numbering, partition: Partition) -> list[RowFile]:
    runs = []
    for later, firsts, _ in repeats_in(partition):
        numbers = np.sort(np.concatenate([later[:, 1], firsts[:, 1]]))
        distinct = numbers[np.diff(numbers.view(np.int64), prepend=-1) != 0]
        runs += write_run(partition.folder, as_rows(numbering.to_keys(distinct)))
    return runs


def _write_pairs(
    numbering: Numbering, banding: Banding, limits: Round, partition: Partition
) -> list[RowFile]:
    """Propose pairs, lot by lot. A later lot needs only the two ends of each bucket so far."""
    from tokenloom.curation.dedup.kernels import propose

    runs, ends, lots = [], np.empty((0, partition.width), np.uint64), partition.lots()
    pairs = np.empty((partitions.LOT + limits.earliest + limits.latest, 2), np.uint64)
    for lot in lots:
        rows, starts = _by_bucket(np.concatenate([ends, lot.read()]) if len(ends) else lot.read())
        row = 0
        while row < len(rows):
            row, made = propose(rows, starts, row, *limits[:2], banding.farthest, pairs)
            pairs[:made, 0] = numbering.to_keys(pairs[:made, 0])
            runs += write_run(partition.folder, pairs[:made])
        if lot is not lots[-1]:
            # One row more than the windows shows that the bucket goes beyond them.
            places = np.arange(len(rows))
            is_last = starts.take(places + WINDOW + 1, mode="clip") != starts
            is_last[-WINDOW - 1 :] = True
            ends = rows[(places - starts < WINDOW) | is_last]
            ends[:, 1] &= ~np.uint64(1)
    return runs


def _by_bucket(rows: Rows) -> tuple[Rows, Indices]:
    """Bring equal keys together, in their order. Also return where each row's bucket starts."""
    places = np.arange(len(rows))
    order = np.sort(first_equals(rows) << 32 | places)
    members = order & 0xFFFFFFFF
    return rows.take(members, axis=0), np.maximum.accumulate(places * (order >> 32 == members))
