"""Planning rows of whole documents from their lengths, a group of documents at a time.

A plan is a list of bins. A bin's lead is a piece of a document that fills as many rows as it
needs, and its followers are short pieces that share its last row. So a plan grows with the
documents, however long they are.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
from msgspec import Struct

from tokenloom.core.arrays import Indices, expand_runs, to_offsets
from tokenloom.core.cpus import usable_cores
from tokenloom.core.progress import DelayedProgress
from tokenloom.core.threads import thread_map
from tokenloom.loading.packing.best_fit import best_fit, best_fit_in_parts
from tokenloom.loading.packing.leftovers import UsedRows, used_runs
from tokenloom.store.preferences import preference_form, sequence_edges
from tokenloom.store.storage import Storage

GROUP = 1 << 20
"""The number of documents that are packed together. Loader states depend on it."""
_WEIGHTED_LOT = 1 << 14
"""Reading weights is slow, so even one group's are shared among cores, this many documents each."""
_CHUNK = 1 << 22

T = TypeVar("T")


@dataclass(frozen=True)
class PlanRules:
    seq_len: int
    share_rows: bool
    overflow: str
    shift: int
    """How many more tokens than positions a document has."""
    together: int | None = None
    """How many documents are packed together, if fewer than a group."""
    extra: int = 0
    """The room that each piece after a row's first takes, besides its positions."""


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

    def add(self, other: "PackingTally") -> None:
        self.positions += other.positions
        self.longest = max(self.longest, other.longest)
        self.too_long += other.too_long
        for reason, (documents, targets) in other.dropped.items():
            self.drop(reason, documents, targets)


class Bins(NamedTuple):
    """A group's bins, in the order of their leads in the data. Lengths count positions."""

    starts: Indices
    lengths: Indices
    followers: Indices
    """The number of followers in each bin."""
    follower_starts: Indices
    """The followers come bin after bin."""
    follower_lengths: Indices

    def row_offsets(self, seq_len: int) -> Indices:
        return to_offsets(-(-self.lengths // seq_len))


class _Kept(NamedTuple):
    """The runs of positions that are left of some documents."""

    starts: Indices
    lengths: Indices
    pieces: Indices
    """How many documents each run counts as, for `PlanRules.together`."""


@contextmanager
def plan_groups(
    storage: Storage,
    rules: PlanRules,
    tally: PackingTally,
    finish: Callable[[Bins, int], T],
    used: Sequence[UsedRows] = (),
) -> Iterator[Iterator[T]]:
    """Plan on all cores, and give `finish(bins, number of documents)` for each group in order.

    NumPy does the work without the GIL, so threads suffice, and unlike processes they can start
    anywhere. Each holds one group, which takes up to 250 MB.
    """
    everything = range(storage.documents)
    groups = [everything[first : first + GROUP] for first in everything[::GROUP]]
    weighted, cores = _is_weighted(storage, rules), usable_cores()
    lot = _WEIGHTED_LOT if weighted else GROUP
    lots = (
        (group[at : at + lot], runs)
        for number, group in enumerate(groups)
        for runs in [used_runs(used, number)]
        for at in range(0, len(group), lot)
    )
    selected = thread_map(lambda job: _select(storage, rules, *job), lots, cores)
    progress = DelayedProgress(f"Packing {storage.location}", storage.documents, "documents")

    def selected_groups() -> Iterator[tuple[list[_Kept], int]]:
        for group in groups:
            parts = []
            for at in range(0, len(group), lot):
                kept, own_tally = next(selected)
                parts.append(kept)
                tally.add(own_tally)
                if weighted:  # progress follows the slower of the two stages
                    progress.advance(min(lot, len(group) - at))
            yield parts, len(group)

    def finished_groups() -> Iterator[T]:
        for group, result in zip(groups, packed, strict=True):
            if not weighted:
                progress.advance(len(group))
            yield result

    packed = thread_map(lambda job: finish(_pack(job[0], rules), job[1]), selected_groups(), cores)
    with progress, closing(selected), closing(packed):
        yield finished_groups()


def _is_weighted(storage: Storage, rules: PlanRules) -> bool:
    return "weights" in storage.columns and rules.shift > 0


def _select(
    storage: Storage, rules: PlanRules, documents: range, used: tuple[Indices, Indices]
) -> tuple[_Kept, PackingTally]:
    edges, tally = storage.ends.offsets(documents.start, documents.stop), PackingTally()
    if preference_form(storage) == "pairs":
        sides = sequence_edges(storage, documents.start, edges)
        starts, lengths, _ = _select_pairs(storage, sides, rules, tally)
        starts, lengths = _unused(starts, lengths, edges, used, rules)
        return _Kept(starts, lengths, np.ones_like(starts)), tally
    lengths = np.diff(edges) - rules.shift
    starts, lengths = _apply_overflow(storage, edges[:-1], lengths, rules, tally)
    starts, lengths = _unused(starts, lengths, edges, used, rules)
    if _is_weighted(storage, rules):
        kept = _supervised_runs(storage, starts, lengths, rules, tally)
    else:
        kept = _Kept(starts, lengths, np.broadcast_to(1, len(starts)))
    tally.positions = int(kept.lengths.sum())
    return kept, tally


def _unused(
    starts: Indices,
    lengths: Indices,
    edges: Indices,
    used: tuple[Indices, Indices],
    rules: PlanRules,
) -> tuple[Indices, Indices]:
    """Take the used positions out of runs. A document that is never split is used whole or not."""
    own = slice(*np.searchsorted(used[0], edges[[0, -1]]))
    if not len(firsts := used[0][own]):
        return starts, lengths
    if rules.overflow != "split":
        documents, begun = (np.searchsorted(edges, at, "right") for at in (starts, firsts))
        keep = ~np.isin(documents, begun)
        return starts[keep], lengths[keep]
    stops = np.sort(np.concatenate([starts + lengths, firsts]))
    starts = np.sort(np.concatenate([starts, used[1][own]]))
    return starts[stops > starts], (stops - starts)[stops > starts]


def _select_pairs(storage: Storage, sides: Indices, rules: PlanRules, tally: PackingTally) -> _Kept:
    """Keep or drop each pair whole. Its run starts with it, and is as long as its longer side."""
    starts, whole = sides[:-1], np.diff(sides) - rules.shift
    longer = np.maximum(whole[::2], whole[1::2])
    is_long = longer > rules.seq_len
    tally.longest, tally.too_long = int(longer.max()), int(is_long.sum())

    lengths = np.minimum(whole, rules.seq_len)
    before = after = _count_targets(storage, starts, whole, rules).reshape(-1, 2)
    keep = np.ones_like(is_long)
    if rules.overflow not in ("truncate", "truncate_left"):
        tally.drop("too long", tally.too_long, before[is_long].sum())
        keep = ~is_long
    elif tally.too_long:
        moved = starts + whole - lengths if rules.overflow == "truncate_left" else starts
        after = _count_targets(storage, moved, lengths, rules).reshape(-1, 2)
    is_empty = keep & ~after.all(axis=1)
    tally.drop("a side has nothing to learn", is_empty.sum(), before[is_empty].sum())
    keep &= ~is_empty
    tally.drop("truncated", (keep & is_long).sum(), (before - after)[keep].sum())
    tally.positions = int(lengths.reshape(-1, 2)[keep].sum())
    kept = np.minimum(longer[keep], rules.seq_len)
    return _Kept(starts[::2][keep], kept, np.ones_like(kept))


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
    if not _is_weighted(storage, rules):
        return lengths
    counts, first = np.zeros_like(lengths), 0
    while first < len(starts):
        part = slice(first, int(np.searchsorted(starts, starts[first] + _CHUNK)))
        low, stops = starts[first], starts[part] + lengths[part]
        before = to_offsets(storage.columns["weights"].read(low + 1, stops[-1] + 1) != 0)
        counts[part], first = before[stops - low] - before[starts[part] - low], part.stop
    return counts


def _supervised_runs(
    storage: Storage, starts: Indices, lengths: Indices, rules: PlanRules, tally: PackingTally
) -> _Kept:
    """Cut documents into pieces of a row, drop those with only weights of 0, and join the rest."""
    document, number = expand_runs(-(-lengths // rules.seq_len))
    starts = starts[document] + number * rules.seq_len
    lengths = np.minimum(lengths[document] - number * rules.seq_len, rules.seq_len)
    keep = _count_targets(storage, starts, lengths, rules) > 0
    tally.drop("nothing to learn", len(np.unique(document[~keep])), 0)
    begins_run = (number == 0) | ~np.roll(keep, 1)
    firsts = np.flatnonzero(begins_run[keep])
    edges = np.append(firsts, np.count_nonzero(keep))
    return _Kept(starts[keep][firsts], np.diff(to_offsets(lengths[keep])[edges]), np.diff(edges))


def _pack(parts: Sequence[_Kept], rules: PlanRules) -> Bins:
    """Make bins. If rows are shared, what a run leaves after its full rows is packed best-fit."""
    starts, lengths, pieces = parts[0] if len(parts) == 1 else _joined(parts)
    if not rules.share_rows:
        return Bins(starts, lengths, np.zeros_like(starts), starts[:0], lengths[:0])
    rests = lengths % rules.seq_len
    short = np.flatnonzero(rests)
    rests = rests[short]
    sizes, capacity = rests + rules.extra, rules.seq_len + rules.extra
    if rules.together:
        part_numbers = (np.cumsum(pieces)[short] - 1) // rules.together
        bins, places = best_fit_in_parts(sizes, part_numbers, capacity)
    else:
        bins, places = best_fit(sizes, capacity)

    first, later = np.flatnonzero(places == 0), np.flatnonzero(places)
    lead_of_bin = np.empty_like(short)
    lead_of_bin[bins[first]] = short[first]
    hosts, guests = lead_of_bin[bins[later]], short[later]
    followers = np.bincount(hosts, minlength=len(starts))
    order = np.empty_like(later)
    order[to_offsets(followers)[hosts] + places[later] - 1] = later
    lengths = lengths.copy()
    lengths[guests] -= rests[later]
    leads = np.flatnonzero(lengths)
    rest_starts = (starts + lengths)[short[order]]
    return Bins(starts[leads], lengths[leads], followers[leads], rest_starts, rests[order])


def _joined(parts: Sequence[_Kept]) -> _Kept:
    return _Kept(*map(np.concatenate, zip(*parts, strict=True)))
