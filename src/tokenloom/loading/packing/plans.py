"""Rows that follow a plan. Plans are files in the cache, so only the first loader pays for one.

A process holds about 1 kB for each group of documents, and at most 200 MB of the plans themselves.
"""

from collections.abc import Iterator, Sequence
from dataclasses import astuple
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices, expand_runs, to_offsets
from tokenloom.core.hashing import digest
from tokenloom.loading.corpus import Corpus
from tokenloom.loading.packing import layout, planning
from tokenloom.loading.packing.base import Rows, Spans
from tokenloom.loading.packing.bits import WORD
from tokenloom.loading.packing.layout import GroupLayout, Leads, StoredGroups
from tokenloom.loading.packing.leftovers import UsedRows
from tokenloom.loading.packing.planning import Bins, PackingTally, PlanRules
from tokenloom.store.column import Column
from tokenloom.store.derived import Derived, checksums_by_path, derive, extent_of
from tokenloom.store.folder import Folder
from tokenloom.store.storage import Storage
from tokenloom.store.writer import HashedFile

MAX_IN_MEMORY = 1 << 27
"""The bytes of plans that a process may keep, either decoded or as they are stored."""
_DECODED_PIECE_BYTES = 64
DECODED_AT_ONCE = 1 << 12
"""A bucketed window may ask for millions of rows, so sections are decoded in lots."""


class PlanIndex(Derived):
    tally: PackingTally
    groups: list[GroupLayout]


class PackingPlan:
    """One source's plan, from the cache or made now."""

    def __init__(self, storage: Storage, rules: PlanRules, used: Sequence[UsedRows] = ()) -> None:
        """The plan leaves out the positions of the rows in `used`."""
        left_out = [rows.key for rows in used]
        key = digest(storage.identity, astuple(rules), planning.GROUP, layout.VERSION, *left_out)
        make = partial(_write_plan, storage, rules, used)
        what = f"the packing plan of {storage.location}"
        path, index = derive("plans", key, PlanIndex, make, what)
        self.key, self.tally, self.groups = key, index.tally, index.groups
        self.words = Column([extent_of(path, index, "plan", WORD)])


def _write_plan(
    storage: Storage, rules: PlanRules, used: Sequence[UsedRows], folder: Folder
) -> PlanIndex:
    def encode(bins: Bins, documents: int) -> tuple[GroupLayout, NDArray[np.uint64]]:
        return layout.encode_group(bins, documents, rules.seq_len, rules.shift)

    tally, groups, file = PackingTally(), [], HashedFile(folder, "plan")
    try:
        with planning.plan_groups(storage, rules, tally, encode, used) as encoded:
            for group, words in encoded:
                groups.append(group)
                file.write(words)
        return PlanIndex(checksums_by_path({"plan": file.finish()}), tally, groups)
    finally:
        file.abandon()


class _Decoded(NamedTuple):
    leads: Leads
    follower_starts: Indices
    follower_lengths: Indices


class PlannedRows(Rows):
    """All sources' plans, joined end to end.

    Rows are decoded as they are asked for, so the first batch costs the same for any size of plan.
    Plans that stay in use are then decoded whole if they fit in memory so, or else loaded as they
    are. The largest are always read from their files.
    """

    def __init__(
        self, corpus: Corpus, plans: Sequence[PackingPlan | None], seq_len: int, shift: int
    ) -> None:
        self.token_bases, self._seq_len = corpus.token_bases, seq_len
        self.keys = [plan and plan.key for plan in plans]
        self.tallies = [plan.tally if plan else PackingTally() for plan in plans]
        self._words = words = Column.join([plan.words for plan in plans if plan])
        groups = [group for plan in plans if plan for group in plan.groups]
        self._stored = StoredGroups(words, groups, seq_len, shift)
        self._first_groups = to_offsets([len(plan.groups) if plan else 0 for plan in plans])
        self._row_bases = self._stored.first_rows[self._first_groups]
        self.counts = np.diff(self._row_bases)
        self._is_small = self._stored.pieces * _DECODED_PIECE_BYTES <= MAX_IN_MEMORY
        self._is_loaded = False
        if self._is_small:
            self._load()
        self._decoded: _Decoded | None = None
        self._look_ups = 0

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_decoded": None}

    def spans(self, sources: Indices, rows: Indices) -> Spans:
        rows = rows + self._row_bases[sources]
        leads = self._leads_of(rows)
        passed = (rows - leads.first_rows) * self._seq_len
        left = leads.lengths - passed
        starts, lengths = leads.starts + passed, np.minimum(left, self._seq_len)
        followers = np.where(left < self._seq_len, leads.followers, 0)
        if not followers.any():
            return Spans(np.arange(len(rows)), starts + self.token_bases[sources], lengths)
        row, place = expand_runs(followers + 1)
        starts, lengths, later = starts[row], lengths[row], np.flatnonzero(place)
        groups = self._stored.groups_of(rows)
        starts[later], lengths[later] = self._followers(groups, leads.first_followers, followers)
        return Spans(row, starts + self.token_bases[sources][row], lengths)

    def rows_of(self, source: int, document: int, start: int, stop: int) -> list[range]:
        group = self._first_groups[source] + document // planning.GROUP
        found: set[tuple[int, int]] = set()
        for leads in self._leads_in_turn(*self._stored.first_sections[group : group + 2]):
            firsts = leads.first_rows - self._row_bases[source]
            stops = firsts - (-leads.lengths // self._seq_len)
            ours = (start <= leads.starts) & (leads.starts < stop)
            found.update(zip(firsts[ours].tolist(), stops[ours].tolist(), strict=True))
            groups = np.full_like(firsts, group)
            starts, _ = self._followers(groups, leads.first_followers, leads.followers)
            shared = stops.repeat(leads.followers)[(start <= starts) & (starts < stop)]
            found.update((end - 1, end) for end in shared.tolist())
        return [range(*edges) for edges in sorted(found)]

    def rows_in_group(self, source: int, group: int) -> range:
        at = self._first_groups[source] + group
        return range(*(self._stored.first_rows[at : at + 2] - self._row_bases[source]).tolist())

    def _load(self) -> None:
        if not self._is_loaded and len(self._words) * WORD.itemsize <= MAX_IN_MEMORY:
            self._words.load()
            self._is_loaded = True

    def _leads_of(self, rows: Indices) -> Leads:
        self._look_ups += len(rows)
        if self._look_ups > self._stored.pieces // 256:
            self._load()
            if self._is_small and not self._decoded:
                self._decoded = self._decode_all()
        order = np.argsort(rows)  # sorted searches make better use of the CPU cache
        if self._decoded:
            leads = self._decoded.leads.of_rows(rows[order])
        else:
            lots = np.array_split(rows[order], len(rows) // DECODED_AT_ONCE + 1)
            stored = self._stored
            leads = Leads.join(stored.leads(stored.sections_of(lot)).of_rows(lot) for lot in lots)
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        return leads.take(places)

    def _followers(
        self, groups: Indices, firsts: Indices, counts: Indices
    ) -> tuple[Indices, Indices]:
        if not self._decoded:
            return self._stored.followers(groups, firsts, counts)
        run, place = expand_runs(counts)
        indices = (self._stored.follower_offsets[groups] + firsts)[run] + place
        return self._decoded.follower_starts[indices], self._decoded.follower_lengths[indices]

    def _leads_in_turn(self, first_section: int, stop: int) -> Iterator[Leads]:
        """Yield the leads of consecutive sections in small lots, without skipped stretches."""
        for low in range(first_section, stop, DECODED_AT_ONCE):
            leads = self._stored.leads(np.arange(low, min(low + DECODED_AT_ONCE, stop)))
            yield leads.take(np.flatnonzero(leads.lengths))

    def _decode_all(self) -> _Decoded:
        leads = Leads.join(self._leads_in_turn(0, self._stored.first_sections[-1]))
        counts = np.diff(self._stored.follower_offsets)
        followers = self._stored.followers(np.arange(len(counts)), np.zeros_like(counts), counts)
        return _Decoded(leads, *followers)
