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
"""Documents that are packed together. Loader states depend on it."""
_CHUNK = 1 << 22


@dataclass(frozen=True)
class Rules:
    seq_len: int
    share_rows: bool
    overflow: str
    shift: int
    """How many more tokens than positions a document has."""
    together: int | None = None
    """How many documents are packed together, if fewer than a group."""


class Tally(Struct):
    """What a plan keeps and drops."""

    positions: int = 0
    longest: int = 0
    too_long: int = 0
    dropped: dict[str, tuple[int, int]] = {}
    """By reason: the documents affected, and the targets lost."""

    def drop(self, reason: str, documents: int, targets: int) -> None:
        if documents:
            before = self.dropped.get(reason, (0, 0))
            self.dropped[reason] = before[0] + int(documents), before[1] + int(targets)


class Group(NamedTuple):
    rows: Indices
    """Of each bin."""
    sizes: Indices
    """Pieces in each bin."""
    pieces: Indices
    """A start and a number of positions for each, bin after bin."""


def plan_groups(storage: Storage, rules: Rules, tally: Tally) -> Iterator[Group]:
    for first in range(0, storage.documents, GROUP):
        edges = storage.ends.offsets(first, min(first + GROUP, storage.documents))
        starts, lengths = _kept(storage, edges[:-1], np.diff(edges) - rules.shift, rules, tally)
        if "weights" in storage.columns and rules.shift:
            starts, lengths = _with_something_to_learn(storage, starts, lengths, rules, tally)
        tally.positions += int(lengths.sum())
        if rules.share_rows:
            step = rules.together or len(starts) or 1
            parts = [slice(at, at + step) for at in range(0, len(starts) or 1, step)]
            packed = [_shared(starts[part], lengths[part], rules.seq_len) for part in parts]
            yield Group(*map(np.concatenate, zip(*packed, strict=True))) if parts[1:] else packed[0]
        else:
            pieces = np.stack([starts, lengths], axis=1)
            yield Group(-(-lengths // rules.seq_len), np.ones_like(lengths), pieces)


def _kept(
    storage: Storage, starts: Indices, lengths: Indices, rules: Rules, tally: Tally
) -> tuple[Indices, Indices]:
    keep, long = lengths > 0, np.flatnonzero(lengths > rules.seq_len)
    tally.longest = max(tally.longest, int(lengths.max()))
    tally.too_long += len(long)
    tally.drop("nothing to predict", len(keep) - int(keep.sum()), 0)
    if rules.overflow == "drop":
        tally.drop(
            "too long", len(long), _targets(storage, starts[long], lengths[long], rules).sum()
        )
        keep[long] = False
    elif rules.overflow in ("truncate", "truncate_left"):
        left, excess = rules.overflow == "truncate_left", lengths[long] - rules.seq_len
        lost = _targets(storage, starts[long] + rules.seq_len * (not left), excess, rules)
        tally.drop("truncated", len(long), lost.sum())
        starts, lengths = starts.copy(), np.minimum(lengths, rules.seq_len)
        starts[long] += excess * left
    return (starts, lengths) if keep.all() else (starts[keep], lengths[keep])


def _targets(storage: Storage, starts: Indices, lengths: Indices, rules: Rules) -> Indices:
    """How many of each run's positions have a weight above 0."""
    if "weights" not in storage.columns or not rules.shift:
        return lengths
    counts, first = np.zeros_like(lengths), 0
    while first < len(starts):
        part = slice(first, int(np.searchsorted(starts, starts[first] + _CHUNK)))
        low, stops = starts[first], starts[part] + lengths[part]
        before = to_offsets(storage.columns["weights"].read(low + 1, stops[-1] + 1) != 0)
        counts[part], first = before[stops - low] - before[starts[part] - low], part.stop
    return counts


def _with_something_to_learn(
    storage: Storage, starts: Indices, lengths: Indices, rules: Rules, tally: Tally
) -> tuple[Indices, Indices]:
    """Cut into rows' lengths, without the pieces whose targets all have weight 0."""
    document, number = expand_runs(-(-lengths // rules.seq_len))
    starts = starts[document] + number * rules.seq_len
    lengths = np.minimum(lengths[document] - number * rules.seq_len, rules.seq_len)
    keep = _targets(storage, starts, lengths, rules) > 0
    tally.drop("nothing to learn", len(np.unique(document[~keep])), 0)
    return starts[keep], lengths[keep]


def _shared(starts: Indices, lengths: Indices, seq_len: int) -> Group:
    """A long document's full rows make one bin, and its end is packed with the rest.

    Bins come in the order of their first pieces in the data.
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
    return Group(-(-pieces[leads, 1] // seq_len), sizes, ordered)
