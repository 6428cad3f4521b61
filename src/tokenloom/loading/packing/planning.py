"""Planning rows of whole documents from their lengths, a group of documents at a time.

A plan is a list of bins. A bin is either several pieces that share a row, or one piece that fills
as many rows as it needs. So a plan grows with the documents, however long they are.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from tokenloom.core.arrays import Indices, expand_runs, to_offsets
from tokenloom.loading.packing.best_fit import best_fit
from tokenloom.store.storage import Storage

GROUP = 1 << 20
"""The number of documents that are packed together. Loader states depend on it."""
_CHUNK = 1 << 22


@dataclass(frozen=True)
class PlanRules:
    seq_len: int
    share_rows: bool
    overflow: str
    shift: int
    """How many more tokens than positions a document has."""
    together: int | None = None
    """How many documents are packed together, if fewer than a group."""


class PackingTally(Struct):
    """What a plan keeps and drops."""

    positions: int = 0
    longest: int = 0
    too_long: int = 0
    dropped: dict[str, tuple[int, int]] = {}
    """For each reason, the number of documents affected and of targets lost."""

    def drop(self, reason: str, documents: int, targets: int) -> None:
        if documents:
            before = self.dropped.get(reason, (0, 0))
            self.dropped[reason] = before[0] + int(documents), before[1] + int(targets)


class PlanGroup(NamedTuple):
    rows: Indices
    """The number of rows in each bin."""
    sizes: Indices
    """The number of pieces in each bin."""
    pieces: Indices
    """Each piece's start and number of positions, bin after bin."""


def plan_groups(storage: Storage, rules: PlanRules, tally: PackingTally) -> Iterator[PlanGroup]:
    for first in range(0, storage.documents, GROUP):
        edges = storage.ends.offsets(first, min(first + GROUP, storage.documents))
        starts, lengths = _apply_overflow(
            storage, edges[:-1], np.diff(edges) - rules.shift, rules, tally
        )
        if "weights" in storage.columns and rules.shift:
            starts, lengths = _supervised_pieces(storage, starts, lengths, rules, tally)
        tally.positions += int(lengths.sum())
        if rules.share_rows:
            step = rules.together or len(starts) or 1
            parts = [slice(at, at + step) for at in range(0, len(starts) or 1, step)]
            packed = [_pack_shared(starts[part], lengths[part], rules.seq_len) for part in parts]
            joined = map(np.concatenate, zip(*packed, strict=True))
            yield PlanGroup(*joined) if len(packed) > 1 else packed[0]
        else:
            pieces = np.stack([starts, lengths], axis=1)
            yield PlanGroup(-(-lengths // rules.seq_len), np.ones_like(lengths), pieces)


def _apply_overflow(
    storage: Storage, starts: Indices, lengths: Indices, rules: PlanRules, tally: PackingTally
) -> tuple[Indices, Indices]:
    keep, long = lengths > 0, np.flatnonzero(lengths > rules.seq_len)
    tally.longest = max(tally.longest, int(lengths.max()))
    tally.too_long += len(long)
    tally.drop("nothing to predict", len(keep) - int(keep.sum()), 0)
    if rules.overflow == "drop":
        lost = _count_targets(storage, starts[long], lengths[long], rules)
        tally.drop("too long", len(long), lost.sum())
        keep[long] = False
    elif rules.overflow in ("truncate", "truncate_left"):
        left, excess = rules.overflow == "truncate_left", lengths[long] - rules.seq_len
        lost = _count_targets(storage, starts[long] + (0 if left else rules.seq_len), excess, rules)
        tally.drop("truncated", len(long), lost.sum())
        starts, lengths = starts.copy(), np.minimum(lengths, rules.seq_len)
        if left:
            starts[long] += excess
    return (starts, lengths) if keep.all() else (starts[keep], lengths[keep])


def _count_targets(
    storage: Storage, starts: Indices, lengths: Indices, rules: PlanRules
) -> Indices:
    """Count the positions of each run whose target has a weight above 0."""
    if "weights" not in storage.columns or not rules.shift:
        return lengths
    counts, first = np.zeros_like(lengths), 0
    while first < len(starts):
        part = slice(first, int(np.searchsorted(starts, starts[first] + _CHUNK)))
        low, stops = starts[first], starts[part] + lengths[part]
        before = to_offsets(storage.columns["weights"].read(low + 1, stops[-1] + 1) != 0)
        counts[part], first = before[stops - low] - before[starts[part] - low], part.stop
    return counts


def _supervised_pieces(
    storage: Storage, starts: Indices, lengths: Indices, rules: PlanRules, tally: PackingTally
) -> tuple[Indices, Indices]:
    """Cut documents into pieces of a row, and drop those whose targets all have weight 0."""
    document, number = expand_runs(-(-lengths // rules.seq_len))
    starts = starts[document] + number * rules.seq_len
    lengths = np.minimum(lengths[document] - number * rules.seq_len, rules.seq_len)
    keep = _count_targets(storage, starts, lengths, rules) > 0
    tally.drop("nothing to learn", len(np.unique(document[~keep])), 0)
    return starts[keep], lengths[keep]


def _pack_shared(starts: Indices, lengths: Indices, seq_len: int) -> PlanGroup:
    """Pack documents into shared rows. Bins come in the order of their first pieces in the data.

    A long document's full rows make one bin, and its remainder is packed with the short documents.
    """
    rests = lengths % seq_len
    pieces = np.stack([starts, lengths - rests, starts + lengths - rests, rests], axis=1)
    pieces = pieces.reshape(-1, 2)[np.flatnonzero(pieces[:, 1::2])]
    short = np.flatnonzero(pieces[:, 1] < seq_len)
    bins, places = best_fit(pieces[short, 1], seq_len)

    leads = np.ones(len(pieces), bool)
    leads[short] = places == 0
    numbers = np.cumsum(leads) - 1
    renumbered = np.empty(len(short), np.int64)
    renumbered[bins[places == 0]] = numbers[short[places == 0]]
    numbers[short] = renumbered[bins]
    sizes = np.bincount(numbers)
    targets = to_offsets(sizes)[numbers]
    targets[short] += places
    ordered = np.empty_like(pieces)
    ordered[targets] = pieces
    return PlanGroup(-(-pieces[leads, 1] // seq_len), sizes, ordered)
